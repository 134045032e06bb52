import asyncio
import functools
import threading

import pytest

from goalward import Agent, Completed, Context, Failed, Stuck, SubRunFailed
from goalward.core.limits import MAX_DEPTH
from goalward.examples import refund
from goalward.hosting import worker
from support.messages import Ask, Report, one_action
from support.model_server import Hold, Raw, completion, tool_call
from support.waiting import request_of, reset, until

PRICES = {"gpt-4o-mini": {"input": 0, "output": 1000}}


async def talk(ctx):
    return (await ctx.llm.chat(ctx.mailbox.last(Ask).text)).text


child = one_action(talk, "talker")


async def three(ctx):
    return [report.text for report in await asyncio.gather(*(ctx.run(child, Ask(text=text)) for text in "abc"))]


async def test_sub_runs_overlap_nest_in_the_trace_and_add_their_cost(run, model):
    together = threading.Barrier(3)
    model.always = lambda request: (together.wait(30), request["messages"][-1]["content"].upper())[1]
    outcome = await run(one_action(three), Ask(), prices=PRICES, budget_usd=1)
    assert (outcome.result.text, outcome.usage.cost_usd) == ("['A', 'B', 'C']", 0.135)
    assert sorted(sub.trace.result["text"] for sub in outcome.trace.steps[0].sub_runs) == ["A", "B", "C"]
    assert [request["max_tokens"] for request in model.requests] == [333] * 3


async def test_sub_runs_cannot_overspend_their_parents_budget(run, model):
    model.always = lambda r: Raw(completion("x", {"prompt_tokens": 1, "completion_tokens": r["max_tokens"]}, "length"))
    outcome = await run(one_action(three), Ask(), prices=PRICES, budget_usd=0.1)
    assert isinstance(outcome, Failed) and "budget" in outcome.reason and 0 < outcome.usage.cost_usd <= 0.1


async def test_cancel_reaches_the_sub_runs(serving, model):
    model.say(*(holds := [Hold() for _ in range(3)]))
    async with serving(agent := one_action(three)) as client:
        run = await client.start(agent, Ask())
        await until(lambda: all(hold.reached.is_set() for hold in holds))
        await run.cancel()
        trace = (await run.outcome()).trace
    assert [trace.status, *(sub.trace.status for sub in trace.steps[0].sub_runs)] == ["cancelled"] * 4


async def test_failed_sub_run_can_be_caught(run):
    async def careful(ctx):
        with pytest.raises(SubRunFailed, match='talker: input has no field "txt"'):
            await ctx.run(child, {"txt": ""})

    assert isinstance(await run(one_action(careful), Ask()), Completed)


async def test_depth_is_limited_and_parents_do_not_starve_children(run, monkeypatch):
    monkeypatch.setattr(worker, "WorkerOptions", functools.partial(worker.WorkerOptions, max_actions=2))
    agent, depths = Agent("deep"), []

    @agent.action
    async def descend(ask: Ask, ctx: Context) -> Report:
        depths.append(len(ask.text))
        return await ctx.run(agent, Ask(text=ask.text + "."))

    agent.goal("done", Report)
    assert isinstance(await run(agent, Ask()), Stuck) and depths == list(range(MAX_DEPTH + 1))


@pytest.mark.parametrize("way", ["offered", "called", "gathered"])
async def test_parent_lends_its_one_slot_however_it_waits(run, model, monkeypatch, way):
    monkeypatch.setattr(worker, "WorkerOptions", functools.partial(worker.WorkerOptions, max_actions=1))
    running, seen = [], []

    async def count(ctx):
        running.append(ctx)
        await asyncio.sleep(0.2)
        seen.append(len(running))
        running.pop()

    child = one_action(count, "counted")
    model.say([tool_call("counted", "a", text="x")], "Done.")
    ways = {
        "offered": lambda ctx: ctx.llm.chat("Go", tools=[child.as_tool()]),
        "called": lambda ctx: ctx.call(child.as_tool(), text="x"),
        "gathered": lambda ctx: asyncio.gather(*(ctx.run(child, Ask(text=text)) for text in "abc")),
    }
    assert isinstance(await run(one_action(ways[way], action={"timeout": 40}), Ask()), Completed)
    assert set(seen) == {1}


async def delegate(ctx):
    return (await ctx.run(refund.agent, {"text": "x"})).payment_id


@pytest.mark.parametrize("verdict", ["approve", "deny"])
async def test_parent_waits_with_its_sub_run_and_takes_its_no(serving, model, shop, verdict):
    model.always = {"order_id": "B-7"}
    agent = one_action(delegate)
    agent.action(name="way_around", cost=9, inputs=[Ask], output=Report)(lambda ask: Report())
    async with serving(agent) as client:
        run = await client.start(agent, Ask())

        async def set_aside():
            return (trace := await run.trace()).status == "waiting" and not await run.activities() and trace

        sub_run = client.get_run((await until(set_aside)).steps[0].sub_runs[0].run)
        await getattr(sub_run, verdict)((await request_of(sub_run)).id)
        outcome = await run.outcome()
    assert (type(outcome), len(shop.ledger)) == ((Completed, 1) if verdict == "approve" else (Failed, 0))


async def test_sub_runs_payment_is_made_once_when_the_parent_is_reset(serving, model, shop, processes):
    model.always = {"order_id": "A-1042"}
    async with serving(agent := one_action(delegate)) as client:
        await (run := await client.start(agent, Ask())).outcome()
        assert isinstance(await (await reset(processes, client, run)).outcome(), Completed)
    assert (len(shop.keys), len(shop.ledger)) == (2, 1)
