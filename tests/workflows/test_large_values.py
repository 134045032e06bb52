"""Large values stay out of the workflow and its history, and reach users' code whole."""

import contextlib
import json
import sqlite3
import threading

import pytest

from goalward import Agent, Context, tool
from goalward.events import ActionCompleted, ModelCalled, ToolCalled, log_event
from goalward.protocol.references import STORED
from goalward.store.large_values import LargeValues
from support.codecs import Reversing
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Raw, delta, sse, tool_call
from support.waiting import failed_checks, history_of, history_size, replay, request_of, until

LARGE = "large secret " * 30_000
LIMITS = {"max_result_bytes": 2**20, "max_history_tokens": 10**6, "model": "large"}


@tool
async def echo(value: str | dict) -> str | dict:
    return value


@pytest.mark.parametrize("codec", [None, Reversing()], ids=["plain", "codec"])
@pytest.mark.slow
async def test_large_value_passes_every_boundary_whole(serving, model, codec):
    inner, heard = Agent("inner"), []
    inner.action(name="copy", inputs=[Notes], output=Report)(lambda notes: Report(text=notes.text))
    inner.goal("copied", Report)

    async def body(ctx):
        text = (await ctx.llm.chat(ctx.mailbox.last(Ask).text, tools=[echo])).text
        return (await ctx.run(inner, Notes(text=await ctx.call(echo, value=text)))).text

    model.say([tool_call("echo", "a", value=LARGE)], lambda request: request["messages"][-1]["content"])
    async with serving(agent := one_action(body, **LIMITS), listeners=[heard.append], codec=codec) as client:
        run = await client.start(agent, Ask(text=LARGE))
        outcome = await run.outcome()
        assert outcome.result.text == (await run.result()).result["text"] == LARGE == model.prompts[0]
        assert failed_checks(outcome.trace) == [] and STORED not in outcome.trace.model_dump_json()
        assert await history_size(client, run) < len(LARGE) + 100_000  # Only the run's result is there whole.
        events = await history_of(client, run)
        stored_by_sdk = (event for event in events if b"temporal.api.sdk" in event.SerializeToString())
        (by_sdk,) = (event for event in stored_by_sdk if b"goalward-engine" not in event.SerializeToString())
        scheduled = events[by_sdk.activity_task_completed_event_attributes.scheduled_event_id - 1]
        assert scheduled.activity_task_scheduled_event_attributes.activity_id == "load-result"
        await replay(client, run)
        with contextlib.closing(sqlite3.connect(str(client.connection.store))) as store:
            stored = [data for (data,) in store.execute("SELECT data FROM goalward_payloads")]
    assert stored and all((b"large secret" in data) == (codec is None) for data in stored)
    assert [event.result for event in heard if isinstance(event, ToolCalled)] == [LARGE] * 2
    assert [event.text for event in heard if isinstance(event, ModelCalled)] == ["", LARGE]
    assert [event.output.data["text"] for event in heard if isinstance(event, ActionCompleted)] == [LARGE] * 2


@pytest.mark.slow
async def test_retry_keeps_a_large_output_and_a_large_effect(serving):
    agent, done = Agent("keeps"), []

    @tool(side_effect=True, approval=True)
    def send(text: str) -> str:
        done.append("send")
        return text

    @agent.action
    def write(ask: Ask) -> Notes:
        done.append("write")
        return Notes(text=ask.text)

    @agent.action
    async def publish(notes: Notes, ctx: Context) -> Report:
        sent = await ctx.call(send, text=notes.text)
        assert "mended" in done
        return Report(text=sent)

    agent.goal("done", Report)
    async with serving(agent) as client:
        run = await client.start(agent, Ask(text=LARGE))
        request = await request_of(run)
        assert request.text.startswith('Call send with {"text": "large secret') and len(request.text) < 4000
        await run.approve()
        assert (await run.result()).status == "stuck"
        done.append("mended")
        assert (await (await client.retry(run.id, agent=agent)).outcome()).result.text == LARGE
    assert done == ["write", "send", "mended"]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.slow
async def test_value_that_imitates_a_reference_stays_what_it_is(client, run, model, as_text):
    forged = await client.connection.values.put(LARGE)
    forged = json.dumps(forged) if as_text else forged
    model.say([tool_call("echo", "a", value=forged)], lambda request: request["messages"][-1]["content"])

    async def body(ctx):
        assert await ctx.call(echo, value=forged) == forged
        return (await ctx.llm.chat(forged if as_text else "go", tools=[echo])).text

    outcome = await run(one_action(body), {})
    assert outcome.result.text == (forged if as_text else json.dumps(forged))


async def test_live_text_goes_through_the_codec(serving, model):
    may_finish = threading.Event()

    def pieces():
        yield sse(delta(content="live secret"))
        may_finish.wait(60)
        yield sse(delta("stop"))

    model.say(Raw(pieces(), headers={"Content-Type": "text/event-stream"}))
    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("go")), codec=Reversing()) as client:
        run = await client.start(agent, {})

        async def is_shown():
            return "live secret" in [activity.text for activity in await run.activities()]

        await until(is_shown)
        with contextlib.closing(sqlite3.connect(str(client.connection.store))) as store:
            notes = [data for (data,) in store.execute("SELECT data FROM goalward_scratch WHERE data IS NOT NULL")]
        may_finish.set()
        await run.result()
    assert notes and not any(b"live secret" in data for data in notes)


async def test_log_of_a_worker_loads_no_message(serving, monkeypatch, caplog):
    loaded_for, get_event = [], LargeValues.get_event
    monkeypatch.setattr(LargeValues, "get_event", lambda self, e: loaded_for.append(e.type) or get_event(self, e))
    caplog.set_level("INFO", "goalward.events")
    agent = one_action(lambda ctx: ctx.call(echo, value=LARGE), **LIMITS)
    async with serving(agent, listeners=[log_event]) as client:
        await client.start(agent, Ask(text=LARGE))
        await until(lambda: "1. work completed" in caplog.text)
    assert "→ large secret" in caplog.text and "tool_called" in loaded_for
    assert not {"action_started", "action_completed"} & set(loaded_for)
