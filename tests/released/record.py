"""Records what this release stores and offers, in a folder named after its version.

Run it once for each release: pytest tests/released/record.py
"""

import asyncio
import gzip
import shutil
import sqlite3
from importlib.metadata import version
from pathlib import Path

import pytest
from planning.agents import agent_of, cover
from temporalio import client as temporal

from goalward import Agent, Client, Context, Escalate, NotApplied, Retry, tool
from goalward.client.devserver import embedded
from goalward.client.raw_history import raw_history
from goalward.evals import Variant, evaluate
from goalward.examples import assistant, review
from goalward.hosting.worker import Worker
from goalward.replay import replay
from goalward.store.run_entries import Entry
from support.agents import counting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, tool_call
from support.waiting import request_of, until

from . import long_lived, recoveries, steered
from .recoveries import ends
from .surface import surface


@tool
def look(word: str) -> str:
    return word.upper()


@tool(side_effect=True, approval=True)
def send(text: str) -> str:
    return "sent"


trip = Agent("trip")
sold_out = [True, True]


@trip.action(side_effect=True, undo=lambda: None, approval=True, approval_timeout=600)
def book(ask: Ask) -> Notes:
    return Notes(text="booked")


@trip.action(side_effect=True, supervision=Retry(2, 0))
def fly(notes: Notes) -> Report:
    if sold_out and sold_out.pop():
        raise NotApplied("sold out")
    return Report(text="flown")


form = Agent("form", planner=lambda task: ["which"], beliefs=lambda mailbox: {})


@form.question(Report)
def which(ask: Ask) -> str:
    return "Which?"


large = Agent("large")


@large.action
def make(ask: Ask) -> Notes:
    return Notes(text="x" * 300_000)


@large.action
def measure(notes: Notes, ctx: Context) -> Report:
    return Report(text=str(len(ctx.mailbox.last(Notes).text)))


for agent in (trip, form, large):
    agent.goal("done", Report)

talk = one_action(lambda ctx: ctx.llm.chat("go", tools=[look, send]), "talk", budget_usd=1)
fallback = one_action(lambda ctx: ctx.llm.create(Notes, "go"), "fallback", model=["gpt-4o", "gpt-4o-mini"])
parent = one_action(lambda ctx: asyncio.gather(ctx.run(form, Ask()), ctx.call(look, word="a")), "parent")
escalating = one_action(lambda ctx: 1 / 0, "escalating", supervision=Escalate())
hasty = one_action(lambda ctx: asyncio.sleep(0), "hasty", action={"approval": True, "approval_timeout": 0.1})
AGENTS = [trip, form, large, talk, fallback, parent, escalating, hasty, counting, review.agent, assistant.agent]


async def play(client, model):
    async def approved(run):
        await run.approve((await request_of(run)).id, by="tester")
        return run

    calls = [tool_call("look", "a", word="a"), tool_call("send", "b", text="hi"), tool_call("nothing", "c")]
    model.say(calls, [tool_call("send", "d", text="hi")], "done")
    await ends(await approved(await client.start(talk, {}, id="tools")), "completed")
    model.say(Raw({"error": "gone"}, 404), "not JSON", {"text": "fits"})
    await ends(await client.start(fallback, {}, id="fallback-model"), "completed")
    await ends(await client.start(talk, {}, id="budget", budget_usd=0), "failed")
    model.say({"choice": "retry"}, {"choice": "fail", "reason": "hopeless"})
    await ends(await client.start(escalating, {}, id="escalation"), "failed")
    model.say(hold := Hold())
    run = await client.start(talk, {}, id="cancel")
    await until(hold.reached.is_set)
    await run.cancel()
    await ends(run, "cancelled")

    await ends(await approved(await client.start(trip, {}, id="undo-then-retry")), "stuck")
    await ends(await approved(await client.retry("undo-then-retry")), "completed")
    run = await client.start(trip, {}, id="denial")
    await run.deny((await request_of(run)).id, by="tester", note="no")
    await ends(run, "failed")
    await ends(await client.start(hasty, {}, id="approval-time-out"), "failed")

    run = await client.start(parent, {}, id="sub-agent")
    (waiting,) = await until(lambda: client.runs(agent="form", state="waiting"))
    await client.get_run(waiting.run).answer({"text": "this"}, by="tester")
    await ends(run, "completed")

    await ends(await client.start(counting, {"target": 6}, id="continue-as-new"), "completed")
    await ends(await client.start(large, {}, id="large-message"), "completed")
    await ends(await client.start("review", {"text": "very good"}, id="replan"), "completed")
    await ends(await client.start("review", {"txet": ""}, id="bad-input"), "failed")
    await ends(await client.start("case", {}, id="sliced-search"), "completed")
    await ends(
        await client.start("assistant", {"task": "Calculate 17 × 23 and save it as score"}, id="fact"), "completed"
    )


@pytest.fixture
async def recorder(processes):
    """A client on a server of its own, which suggests continue-as-new early."""
    port = embedded.free_port()
    command = await asyncio.to_thread(embedded.server_command, port, processes.folder / "temporal.db", ui=False)
    processes.spawn(*command, "--dynamic-config-value", "limit.historyCount.suggestContinueAsNew=60")
    await until(lambda: embedded.answers(port))
    own = await temporal.Client.connect(f"127.0.0.1:{port}", identity="recorder")  # The default names the machine.
    return await Client.connect(temporal=own)


def new_file(name):
    path = Path(__file__).parent / version("goalward") / name
    assert not path.exists(), "A release's record never changes. Raise the version first."
    path.parent.mkdir(exist_ok=True)
    return path


def save(database, traces_file, traces):
    sqlite3.connect(".goalward/goalward.db").execute("VACUUM INTO ?", [str(new_file(database))])
    lines = "\n".join(trace.model_dump_json() for trace in traces)
    new_file(traces_file).write_bytes(gzip.compress(lines.encode()))


async def traces_of(client):
    return [await client.get_run(found.run).trace() for found in await client.runs(limit=100)]


async def test_record_features(model, recorder):
    async with Worker(recorder.connection, [*AGENTS, agent_of(cover(50, 20))], recorder.task_queue):
        await play(recorder, model)
        traces = await traces_of(recorder)
    save("goalward.db", "traces.jsonl.gz", traces)
    new_file("surface.txt").write_text("".join(f"{line}\n" for line in await asyncio.to_thread(surface)))


async def test_record_recoveries(model, recorder, processes, monkeypatch):
    connection = recorder.connection
    monkeypatch.setenv("TEMPORAL_ADDRESS", connection.address)
    async with Worker(connection, recoveries.AGENTS, recorder.task_queue):
        await recoveries.recover(recorder, model, processes)
        await recoveries.leave_open(recorder, model)
        await until(lambda: recorder.runs(agent="shopping", state="running"))  # The index lags.
        await save_with_open_runs(recorder, "recoveries.db", "recoveries.jsonl.gz")
        recoveries.may_finish.set()


async def test_record_long_lived_runs(model, recorder):
    async with Worker(recorder.connection, long_lived.AGENTS, recorder.task_queue):
        try:
            await (await recorder.start(long_lived.hasty, id="erased")).result()
            await recorder.erase("erased")
            for play_part in (long_lived.overlap, long_lived.wait, long_lived.converse):
                await play_part(recorder, model)
            results = await replay(long_lived.AGENTS, *long_lived.SAVED, client=recorder, save=new_file("saved"))
            assert [str(result) for result in results if result.verdict != "same"] == []
            await recorder.stats()
            await long_lived.leave_open(recorder, model)
            await until(lambda: has_two_open_turns(recorder))  # The index lags.
            await save_with_open_runs(recorder, "long_lived.db", "long_lived.jsonl.gz")
        finally:
            long_lived.may_finish.set()


async def test_record_steered_runs(model, recorder):
    async with Worker(recorder.connection, steered.AGENTS, recorder.task_queue):
        for play_part in (steered.loop, steered.guard, steered.schedule, steered.leave_open):
            await play_part(recorder, model)
        await until(lambda: recorder.runs(agent="reader", state="cancelled"))  # The index lags.
        await recorder.stats()
        await save_with_open_runs(recorder, "steered.db", "steered.jsonl.gz")


async def test_record_an_evaluation(model, temporal):
    model.always, cases = "Paid.", [{"id": "one", "input": "Pay.", "expected": {"text": "Paid."}}]
    report = await evaluate(steered.cashier, cases, variants={"old": Variant(), "new": Variant({"max_turns": 1})})
    new_file("baseline.json").write_text(report.model_dump_json())
    shutil.copytree(".goalward/reports", new_file("reports"))


async def has_two_open_turns(client):
    return sum(run.state in ("running", "waiting") for run in await client.runs(agent="chatting")) == 2


async def save_with_open_runs(client, database, traces_file):
    """The archiver takes no open execution and no conversation's workflow, so they are added here."""
    connection, traces = client.connection, await traces_of(client)
    async for listed in connection.temporal.list_workflows():
        events = [event async for event in raw_history(connection, listed.id, listed.run_id)]
        started, last = (events[at].event_time.ToMicroseconds() / 1e6 for at in (0, -1))
        state = "failed" if listed.close_time else "running"
        entry = Entry(listed.run_id, listed.id, listed.workflow_type, state, None, started, last)
        await connection.archive.add([(entry, events)])
    save(database, traces_file, traces)
