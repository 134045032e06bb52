"""A hundred calls or sub-agents at once, also while their worker is stopped."""

import asyncio
import signal
from collections import Counter

import pytest

from support.model_server import Hold
from support.waiting import failed_checks, replay, sub_runs_of, until

APP = """
    import asyncio
    from pydantic import BaseModel
    from goalward import *
    class Ask(BaseModel): number: int
    class Notes(BaseModel): text: str
    class Report(BaseModel): text: str
    calls, team, member = agents = [Agent(name, supervision=Fail()) for name in ("calls", "team", "member")]
    @calls.action
    async def ask_all(ask: Ask, ctx: Context) -> Report:
        replies = await asyncio.gather(*(ctx.llm.chat(str(n)) for n in range(ask.number)))
        return Report(text=" ".join(reply.text for reply in replies))
    @team.action
    async def delegate(ask: Ask, ctx: Context) -> Report:
        reports = await asyncio.gather(*(ctx.run(member, Ask(number=n)) for n in range(ask.number)))
        return Report(text=" ".join(report.text for report in reports))
    @member.action
    async def think(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat(str(ask.number))).text)
    @member.action(approval=True)
    def publish(notes: Notes) -> Report: return Report(text=notes.text)
    for agent in agents: agent.goal("done", Report)
"""
ALL = {"text": " ".join(map(str, range(100)))}


def echo(request):
    return request["messages"][0]["content"]


@pytest.fixture(autouse=True)
def long_drain(own_folder, monkeypatch):
    monkeypatch.setenv("GOALWARD_DRAIN_SECONDS", "600")


async def hundred_under_way(client, model, processes, agent):
    model.say(*[lambda request: Hold(echo(request))] * 100)
    model.always = echo
    worker = await processes.worker(processes.write(APP))
    run = await client.start(agent, {"number": 100})
    await until(lambda: len(model.holds) == 100, 200)
    return worker, run


def release(holds):
    for hold in holds:
        hold.released.set()


async def ends_right(client, run):
    outcome = await run.outcome()
    assert (outcome.result, failed_checks(outcome.trace)) == (ALL, [])
    await replay(client, run)
    return outcome


async def approve_once_all_wait(client, run):
    async def all_wait():
        waiting = {one.run for one in await client.runs(agent="member", state="waiting", limit=300)}
        return waiting >= {member.id for member in members} or await asyncio.sleep(1)

    members = await sub_runs_of(client, run)
    assert len(members) == 100
    await until(all_wait, 200)
    for first in range(0, 100, 10):
        await asyncio.gather(*(member.approve() for member in members[first : first + 10]))


async def test_hundred_model_calls_are_under_way_at_once(client, model, processes):
    _, run = await hundred_under_way(client, model, processes, "calls")
    release(model.holds)
    await ends_right(client, run)
    assert len(model.requests) == 100


@pytest.mark.parametrize("agent", ["calls", "team"])
async def test_sigterm_repeats_only_the_calls_that_outlast_the_drain(client, model, processes, agent):
    worker, run = await hundred_under_way(client, model, processes, agent)
    worker.send_signal(signal.SIGTERM)
    await worker.says("Stopping")
    finished, cut_off = model.holds[:60], model.holds[60:]
    release(finished)

    async def sixty_are_recorded():
        trace = await run.trace()
        traces = [trace, *(sub.trace for step in trace.steps for sub in step.sub_runs if sub.trace)]
        return sum(len(step.calls) for one in traces for step in one.steps) == 60 or await asyncio.sleep(1)

    await until(sixty_are_recorded, 200)
    worker.send_signal(signal.SIGTERM)  # The second one ends the drain.
    assert await worker.ends() == 0 and "Traceback" not in worker.output
    await processes.worker("app.py")
    if agent == "team":
        await approve_once_all_wait(client, run)
    outcome = await ends_right(client, run)
    assert Counter(model.prompts) == {h.reply: 1 for h in finished} | {h.reply: 2 for h in cut_off}
    assert outcome.usage.input_tokens == 100 * 30


async def test_hundred_sub_agents_wait_at_once_and_outlive_their_worker(client, model, processes):
    worker, run = await hundred_under_way(client, model, processes, "team")
    release(model.holds)

    async def holds_no_slot():
        return (await run.trace()).status == "waiting" and not await run.activities()

    await until(holds_no_slot, 200)
    worker.send_signal(signal.SIGTERM)
    assert await worker.ends() == 0
    await processes.worker("app.py")
    await approve_once_all_wait(client, run)
    await ends_right(client, run)
    assert len(model.requests) == 100
