"""Whatever a run has used, unchanged code replays it as the same, and a change within it is found."""

import asyncio
import random
import shutil
import threading
from pathlib import Path

import pytest
from conversations.kit import say, talker
from pydantic import BaseModel
from released import record

from goalward import Agent, Attachment, Client, Context, Escalate, Fail, NotApplied, Retry, ToolError, tool
from support.codecs import Salting
from support.files import png
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, tool_call
from support.waiting import request_of, reset, until

from .checks import first, ran, varied


class Part(BaseModel):
    text: str


class Finding(BaseModel):
    text: str


class Payment(BaseModel):
    amount: int


class Late(BaseModel):
    pass


@tool
def look(word: str) -> str:
    ran.append("look")
    if word == "bad":
        raise ToolError("no such word")
    return word * 100_000 if word == "long" else f"{word} {random.random()}"


def research(name, ask="About", fails=(), **options):
    agent = Agent(name, max_parallel=4, **options)

    @agent.action
    def split(question: Ask) -> list[Part]:
        return [Part(text=word) for word in question.text.split()]

    @agent.action(each=Part, at_once=3, tolerate=1)
    async def study(part: Part, ctx: Context) -> Finding:
        await asyncio.sleep(random.random() / 10)
        reply = await ctx.llm.chat(f"{ask if part.text == 'c' else 'About'} {part.text}")
        await ctx.call(look, word=part.text)
        return Finding(text=reply.text)

    @agent.action
    async def background(question: Ask, ctx: Context) -> Notes:
        replies = await asyncio.gather(ctx.llm.chat("One"), ctx.llm.chat("Other"))
        return Notes(text=" ".join(reply.text for reply in replies))

    @agent.action
    def merge(findings: list[Finding], notes: Notes) -> Report:
        return Report(text=f"{findings} {notes}")

    agent.goal("done", Report)
    return agent


@pytest.mark.slow
async def test_parallel_steps_and_lists(serving, model, same, queue):
    model.always = varied
    async with serving(agent := research(queue)) as client:
        whole, failed = [await client.start(agent, Ask(text=text)) for text in ("a b a c bad d", "a bad bad b d e f g")]
        assert [(await run.result()).status for run in (whole, failed)] == ["completed", "stuck"]
    await same(agent, client, whole, failed)
    step, difference = await first(research(queue, ask="On"), client, whole)
    assert step == "study" and difference.startswith("item 4: the prompt has changed") and "+ On c" in difference


@pytest.mark.slow
async def test_item_that_starts_only_in_the_replay_of_a_failed_list(serving, model, same, queue):
    def listing(first_to_end, tolerate=0):
        agent, has_ended = Agent(queue), threading.Event()

        @agent.action(each=Part, at_once=2, tolerate=tolerate)
        async def study(part: Part, ctx: Context) -> Finding:
            if part.text in ("a", "bad") and part.text != first_to_end:
                await until(has_ended.is_set)
                await asyncio.sleep(1)  # Long enough for the run to take the other's ending in.
            try:
                return Finding(text=str(1 / 0) if part.text == "bad" else (await ctx.llm.chat(part.text)).text)
            finally:
                has_ended.set()

        agent.goal("done", list[Finding])
        return agent

    model.always = varied
    async with serving(agent := listing("bad")) as client:
        run = await client.start(agent, [Part(text=text) for text in ("a", "bad", "c")])
        assert len((await run.outcome()).trace.steps[0].items) == 2
    await same(listing("a"), client, run)
    assert (await first(listing("a", tolerate=1), client, run))[0] == "study"


async def test_step_that_another_one_s_failure_interrupted(serving, model, same, queue):
    agent, hold = Agent(queue, max_parallel=2, supervision=Fail()), Hold()

    @agent.action
    async def slow(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat("Think")).text)

    @agent.action
    async def broken(ask: Ask) -> Part:
        await until(hold.reached.is_set)
        raise ValueError("broken")

    @agent.action
    def merge(notes: Notes, part: Part) -> Report: ...

    agent.goal("done", Report)
    model.say(hold)
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        assert (await run.result()).status == "failed"
    await same(agent, client, run)


def invoice(name, paid=Payment):
    agent = Agent(name)

    @agent.question(Notes, timeout=600)
    def which(ask: Ask) -> str:
        return "Which address?"

    @agent.wait(paid, timeout=0.5 if name.endswith("late") else 600, otherwise=Late)
    def payment(notes: Notes) -> str:
        return "Waiting to be paid"

    @agent.action(inputs=[paid])
    async def thank(payment, ctx: Context) -> Report:
        await ctx.sleep(1)
        return Report(text=f"thanks for {payment.amount}")

    @agent.action(cost=5)
    def remind(late: Late) -> Report:
        return Report(text="reminded")

    agent.goal("done", Report)
    return agent


@pytest.mark.slow
async def test_questions_waits_and_sleeps(serving, same, queue):
    agents = [invoice(queue), invoice(f"{queue}-late")]
    async with serving(*agents) as client:
        early, awaited, late = [await client.start(agents[n], Ask()) for n in (0, 0, 1)]
        await early.send(Payment(amount=1), id="p")
        for run in (early, awaited, late):
            await run.answer(Notes(text="x" * 300_000), (await request_of(run)).id)
        await request_of(awaited)
        await awaited.send({"amount": 2}, type="Payment")
        texts = [(await run.result()).result["text"] for run in (early, awaited, late)]
    assert texts == ["thanks for 1", "thanks for 2", "reminded"]
    await same(agents, client, early, awaited, late)
    stricter = type("Payment", (BaseModel,), {"__annotations__": {"amount": int, "currency": str}})
    step, difference = await first(invoice(queue, stricter), client, awaited)
    assert step == "payment" and "the recorded Payment no longer fits" in difference


@pytest.mark.slow
async def test_turns_with_a_summary_under_a_codec(serving, model, same, queue):
    model.always = lambda request: f"{random.random()} " * 30
    options = {"tools": [look], "max_history_tokens": 200}
    async with serving(agent := talker(queue, **options), codec=Salting()) as client:
        chat = client.conversation(agent, "a b")
        model.say([tool_call("look", "a", word="a"), tool_call("nothing", "b"), tool_call("look", "c", word="bad")])
        traces = [(await say(chat, f"turn {n}")).trace for n in range(4)]
    assert any(getattr(call, "purpose", None) == "summary" for trace in traces for call in trace.steps[0].calls)
    assert len(await same(agent, client, conversation=chat)) == 4
    await same(talker(queue, system="Be brief.", **options), client, conversation=f"{queue}/a%20b", ignore="kind|brief")


class Scan(BaseModel):
    image: Attachment


@pytest.mark.slow
async def test_large_values_and_attachments_under_a_codec_also_from_a_file(serving, model, same, queue):
    def build(note="See"):
        agent = Agent(queue)

        @agent.action
        async def read(scan: Scan, ctx: Context) -> Notes:
            long = await ctx.call(look, word="long")
            return Notes(text=long + (await ctx.llm.chat([f"{note} {long}", scan.image])).text)

        @agent.action(side_effect=True)
        def file(notes: Notes) -> Report:
            ran.append("file")
            return Report(text=notes.text * 2)

        agent.goal("done", Report)
        return agent

    model.say("y" * 300_000)
    async with serving(agent := build(), codec=Salting()) as client:
        run = await client.start(agent, Scan(image=Attachment(png(), "image/png")))
        assert (await run.result()).status == "completed"
    await same(agent, client, run, save="saved")
    await same(build("Look at"), None, Path("saved"), ignore="See|Look at")
    step, difference = await first(build("Look at"), None, Path("saved"))
    assert step == "read" and "+ Look at longlong" in difference and len(difference) < 2000


async def test_undo_retry_reset_cancel_and_terminate(serving, model, same, processes, queue):
    agent, sold_out = Agent(queue), [True]

    @agent.action(side_effect=True, undo=lambda: ran.append("undo"))
    async def book(ask: Ask, ctx: Context) -> Notes:
        ran.append("book")
        return Notes(text=await ctx.call(look, word="room"))

    @agent.action
    async def write(notes: Notes, ctx: Context) -> Part:
        return Part(text=(await ctx.llm.chat(notes.text)).text)

    @agent.action(side_effect=True)
    def fly(part: Part) -> Report:
        ran.append("fly")
        if sold_out and sold_out.pop():
            raise NotApplied("sold out")
        return Report(text=part.text)

    agent.goal("done", Report)
    model.always = varied
    async with serving(agent) as client:
        stuck = (await (run := await client.start(agent, Ask())).outcome()).trace
        assert (stuck.status, (await (await client.retry(run.id)).result()).status) == ("stuck", "completed")
        await (was_reset := await client.start(agent, Ask())).result()
        await (await reset(processes, client, was_reset, "write")).result()
        cut_short = []
        for end in ("cancel", "terminate"):
            model.say(hold := Hold())
            cut_short.append(await client.start(agent, Ask()))
            await until(hold.reached.is_set)
            await getattr(client.connection.temporal.get_workflow_handle(cut_short[-1].id), end)()
            await cut_short[-1].result()
    await same(agent, client, f"{run.id}@{stuck.execution}", run.id, was_reset.id, *cut_short)


@pytest.mark.slow
async def test_failed_calls_fallbacks_outages_and_escalation(serving, model, same, queue):
    async def body(ctx):
        await ctx.call(look, word="a")
        return await ctx.llm.create(Notes, "Go")

    agents = [
        one_action(body, f"{queue}-fallback", model=["gpt-4o", "gpt-4o-mini"]),
        one_action(body, f"{queue}-outage", patience=60),
        one_action(lambda ctx: ctx.call(look, word="bad"), f"{queue}-retry", supervision=Retry(2, 0.1)),
        one_action(lambda ctx: ctx.call(look, word="bad"), f"{queue}-escalate", supervision=Escalate()),
        one_action(body, f"{queue}-budget", budget_usd=0),
    ]
    model.say(Raw({"error": "gone"}, 404), "not JSON", {"text": "fits"})
    model.say(*[Raw({"error": "busy"}, 503, {"Retry-After": "0"})] * 4, {"text": "late"})
    model.say({"choice": "retry"}, {"choice": "fail", "reason": "hopeless"})
    async with serving(*agents) as client:
        outcomes = [await (await client.start(agent, Ask())).outcome() for agent in agents]
    assert [one.trace.status for one in outcomes] == ["completed", "completed", "stuck", "failed", "failed"]
    await same(agents, client, *(one.trace.run for one in outcomes))


async def test_facts_are_read_as_they_were_and_never_changed(serving, model, same, queue):
    async def body(ctx):
        own = ctx.memory.scope("ada")
        visits = await own.update(ctx.tags["counter"], lambda visits: visits + 1, default=0)
        await own.save("seen", True)
        return await ctx.llm.chat(f"{await ctx.memory.recall('motto')} {visits}")

    teach = one_action(lambda ctx: ctx.memory.save("motto", ctx.tags["motto"]), queue)
    model.always = varied
    async with serving(teach) as client:
        await (await client.start(teach, Ask(), tags={"motto": "Be kind"})).result()
    async with serving(agent := one_action(body, queue)) as client:
        await (run := await client.start(agent, Ask(), tags={"counter": "visits"})).result()
    before = await client.facts()
    await same(agent, client, run, save="saved")
    assert await client.facts() == before
    async with serving(teach) as client:
        await (await client.start(teach, Ask(), tags={"motto": "Be quick"})).result()
    await same(agent, None, Path("saved"))
    assert "saved since it began, and so went without: visits, motto" in (await first(agent, client, run))[1]


@pytest.mark.slow
async def test_runs_that_the_first_release_archived(temporal, model, same):
    Path(".goalward").mkdir()
    shutil.copy(Path(record.__file__).parent / "0.1.0" / "goalward.db", ".goalward/goalward.db")
    client = await Client.connect()
    names = ["tools", "fallback-model", "budget", "escalation", "cancel", "undo-then-retry", "denial"]
    names += ["approval-time-out", "sub-agent", "continue-as-new", "large-message", "replan", "bad-input", "fact"]
    reply_repr = r"usage=Usage\(.*"  # That agent reports `str(reply)`, and replies have more fields today.
    await same(record.AGENTS, client, *names, ignore=reply_repr)
    changed = one_action(lambda ctx: ctx.llm.chat("stop", tools=[record.look, record.send]), "talk", budget_usd=1)
    assert "- go\n+ stop" in (await first(changed, client, "tools"))[1]
    await same(changed, client, "tools", ignore=[reply_repr, r"\b(go|stop)\b"])
    client.connection.store.close()


@pytest.mark.slow
async def test_compacted_turns_of_a_declared_agent_and_a_stopped_one(serving, model, queue, same):
    agent = Agent(queue, system="Talk.", max_history_tokens=300)
    model.always = "word " * 80
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        runs = [await chat.send(f"Turn {n}") for n in range(4)]
        outcomes = [await run.outcome() for run in runs]
        assert any(one.trace.steps[0].compactions for one in outcomes)
        model.say(held := Hold())
        runs.append(await client.start(agent, "Go"))
        await until(held.reached.is_set)
        await runs[-1].stop()
        await runs[-1].result()
        await same([agent], client, *(run.id for run in runs))
