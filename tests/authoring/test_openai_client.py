"""`ctx.openai()`, alone and under the three agents of the manual."""

from pathlib import Path

import openai
import pytest
from docs.pages import ROOT, blocks_of
from pydantic import BaseModel

from goalward import Agent, Context, Retry
from goalward.core.limits import MODEL_ATTEMPTS
from support.model_server import Hold, Raw, completion, tool_call
from support.waiting import failed_checks, until

FOREIGN = ["plain", "with_pydantic_ai", "with_openai_agents"]
HELLO = [{"role": "user", "content": "Hello"}]
REFUND = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {"type": "string"}}}}


@pytest.fixture
def app(processes, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    blocks = blocks_of(ROOT / "docs" / "existing-agents.md")
    return processes.write("\n".join(block.text for block in blocks if block.file), "durable.py")


def refunding(order):
    return [tool_call("refund", f"call-{order}", order=order)]


async def test_foreign_agents_repeat_only_the_request_in_flight_and_keep_to_a_budget(model, processes, client, app):
    holds = {name: Hold() for name in FOREIGN}

    def answer(request):
        name, done = request["messages"][0]["content"], sum(one["role"] == "tool" for one in request["messages"])
        if done == 2 and name in holds and not holds[name].reached.is_set():
            return holds[name]
        return "Done." if done == 3 and name in holds else refunding(f"{name}-{done}")

    model.always, worker = answer, await processes.worker(app)
    runs = [await client.start(name, {"text": name}) for name in FOREIGN]
    await until(lambda: all(hold.reached.is_set() for hold in holds.values()))
    worker.kill()
    await processes.worker(app)
    for name, run in zip(FOREIGN, runs, strict=True):
        assert (await run.result()).result == {"text": "Done."}
        sent = [len(one["messages"]) for one in model.requests if one["messages"][0]["content"] == name]
        assert sent == [1, 3, 5, 5, 7]
        trace = await run.trace()
        assert (trace.usage.input_tokens, failed_checks(trace)) == (4 * 30, []) and trace.usage.cost_usd > 0
    assert sorted(Path("ledger.txt").read_text().split()) == sorted(f"{name}-{n}" for name in FOREIGN for n in range(3))

    for name in FOREIGN:
        run = await client.start(name, {"text": f"endless-{name}"}, budget_usd=0.0002)
        result, trace = await run.result(), await run.trace()
        assert result.status != "completed" and "budget" in result.reason
        assert 0 < trace.usage.cost_usd <= 0.0002


class Done(BaseModel):
    pass


class City(BaseModel):
    name: str


@pytest.fixture
def using(run):
    """`await using(function)`: what that returns, when an action gives it the client."""

    async def use(function):
        agent, results = Agent("user"), []
        agent.goal("done", Done)

        @agent.action
        async def call(ctx: Context) -> Done:
            results.append(await function(ctx.openai()))
            return Done()

        outcome = await run(agent)
        assert outcome.trace.status == "completed", outcome.trace.reason
        return results[-1]

    return use


async def test_streams_and_parsed_replies_are_read_by_the_packages_own_helpers(using, model):
    model.say("Hi there", refunding("A"), {"name": "Oslo"}, "Hi there", refunding("B"), "Paid.", {"name": "Rome"})

    async def ask(client):
        chat, responses, said = client.chat.completions, client.responses, []
        for tools in (openai.omit, [{"type": "function", "function": REFUND}]):
            options = {"tools": tools, "stream": True, "stream_options": {"include_usage": True}}
            said.append([one async for one in await chat.create(model="default", messages=HELLO, **options)])
        assert (said[0][0].choices[0].delta.content, said[0][-1].usage.total_tokens) == ("Hi there", 75)
        assert said[1][0].choices[0].delta.tool_calls[0].function.arguments == '{"order": "A"}'
        parsed = await chat.parse(model="gpt-4o", messages=HELLO, response_format=City, temperature=0.5)
        assert parsed.choices[0].message.parsed == City(name="Oslo")

        async with responses.stream(model="default", input="Hello", instructions="Be brief.") as stream:
            assert [one.delta async for one in stream if one.type == "response.output_text.delta"] == ["Hi there"]
        async with responses.stream(model="default", input="Pay", tools=[{"type": "function", **REFUND}]) as stream:
            first = await stream.get_final_response()
        output = [{"type": "function_call_output", "call_id": first.output[0].call_id, "output": "ok"}]
        assert (
            await responses.create(model="default", input=output, previous_response_id=first.id)
        ).output_text == "Paid."
        return (await responses.parse(model="default", input="Where?", text_format=City)).output_parsed

    assert await using(ask) == City(name="Rome")
    assert (model.requests[2]["model"], model.requests[2]["temperature"]) == ("gpt-4o", 0.5)
    assert [one["role"] for one in model.requests[5]["messages"]] == ["user", "assistant", "tool"]


async def test_errors_are_the_packages_own_and_other_endpoints_are_refused(using, model):
    model.say(model.error(400, "Bad temperature"), Raw(completion("Cut", finish="length")))

    async def ask(client):
        chat = client.chat.completions
        with pytest.raises(openai.BadRequestError, match="Bad temperature"):
            await chat.create(model="default", messages=HELLO)
        assert (await chat.create(model="default", messages=HELLO, max_tokens=1)).choices[0].finish_reason == "length"
        for call in (client.embeddings.create(model="m", input="x"), client.responses.retrieve("r")):
            with pytest.raises(openai.NotFoundError, match="makes chat completions and responses"):
                await call
        for call in (
            chat.create(model="default", messages=HELLO, n=2),
            chat.create(model="default", messages=[]),
            chat.create(model="default", messages=[{"content": "Who?"}]),
            client.responses.create(model="default", input="x", tools=[{"type": "web_search"}]),
            client.responses.create(model="default", input="x", previous_response_id="resp_other"),
        ):
            with pytest.raises(openai.BadRequestError):
                await call

    await using(ask)
    assert len(model.requests) == 2


@pytest.mark.slow
async def test_outage_is_outwaited_as_for_any_model_call(serving, model):
    agent = Agent("patient")
    agent.goal("done", City)

    @agent.action(supervision=Retry(1))
    async def ask(ctx: Context) -> City:
        return City(name=(await ctx.openai().responses.create(model="default", input="Where?")).output_text)

    model.say(*[model.error(503, "Down")] * MODEL_ATTEMPTS, "Oslo")
    async with serving(agent) as client:
        client.is_attended = False
        assert (await (await client.start(agent)).result()).result == {"name": "Oslo"}
