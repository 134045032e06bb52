"""`ctx.spend`: counted once, in the trace and in the budget."""

import asyncio

import pytest

from goalward import Agent, Context, Fail, Failed, Retry, tool
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import replay, request_of, reset


@tool
def search(query: str, ctx: Context) -> str:
    """A search that costs a cent."""
    ctx.spend(0.01, "search API")
    return "found"


@tool(approval=True)
def confirm() -> str:
    """Ask a person."""
    return "yes"


def spent(outcome):
    return [(one.usd, one.what) for step in outcome.trace.steps_and_items for one in step.spent]


async def test_actions_and_tools_report_spend_with_or_without_await(serving, model):
    async def body(ctx):
        await ctx.spend(0.25, "OCR")
        ctx.spend(0.25, "OCR")
        await ctx.llm.chat("Go", tools=[search])
        ctx.spend(1, "last")

    model.say([tool_call("search", "a", query="x"), tool_call("search", "b", query="y")], "Done")
    async with serving(agent := one_action(body)) as client:
        run = await client.start(agent, Ask(), prices={"gpt-4o-mini": {"input": 0, "output": 0}})
        outcome = await run.outcome()
        assert spent(outcome) == [(0.25, "OCR")] * 2 + [(0.01, "search API")] * 2 + [(1, "last")]
        assert outcome.usage.cost_usd == outcome.trace.steps[0].usage.cost_usd == 1.52
        assert (await run.result()).usage.cost_usd == 1.52 and outcome.trace.messages == ()
        await replay(client, run)


async def test_body_that_runs_again_after_a_wait_a_failure_or_a_retry_is_counted_once(serving, queue):
    runs = []

    async def body(ctx):
        runs.append(ctx.spend(0.5, "OCR"))
        await ctx.call(search, query="x")
        await ctx.call(confirm)
        assert is_mended

    is_mended = False
    async with serving(agent := one_action(body, queue, supervision=Retry(2, backoff=0.01))) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        await run.approve()
        failed = await run.outcome()
        assert failed.usage.cost_usd == 0.51 and len(runs) >= 2 and "$0.51" in failed.trace.cost_summary
        is_mended = True
        outcome = await (await client.retry(run.id)).outcome()
    assert (outcome.usage.cost_usd, spent(outcome), outcome.trace.status) == (0.51, [], "completed")


async def test_reset_counts_a_report_that_it_carries_over_once(serving, queue, processes):
    async def body(ctx):
        await ctx.spend(0.5, "OCR")

    async with serving(agent := one_action(body, queue)) as client:
        run = await client.start(agent, Ask())
        await run.outcome()
        assert (await (await reset(processes, client, run)).outcome()).usage.cost_usd == 0.5


async def test_model_gets_only_what_is_left(run, model):
    async def body(ctx):
        ctx.spend(0.05, "OCR")
        await ctx.llm.chat("Go")

    outcome = await run(one_action(body), Ask(), budget_usd=0.05)
    assert isinstance(outcome, Failed) and "spent $0.05" in outcome.reason and model.requests == []


async def test_spend_past_the_budget_ends_the_run(run):
    async def body(ctx):
        while True:
            await ctx.call(search, query="more")

    outcome = await run(one_action(body), Ask(), budget_usd=0.03)
    assert "search API went over the budget" in outcome.reason and outcome.usage.cost_usd == 0.04


async def test_items_and_sub_runs_add_up(run, queue):
    agent, inner = Agent(queue), one_action(lambda ctx: ctx.spend(0.125, "inner"), f"{queue}-inner")
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(), Ask(), Ask()])

    @agent.action(each=Ask)
    async def read(ask: Ask, ctx: Context) -> Notes:
        await asyncio.gather(ctx.spend(1, "page"), ctx.run(inner, ask))
        return Notes()

    agent.action(name="merge", inputs=[list[Notes]], output=Report)(lambda notes: Report())
    agent.goal("done", Report)
    outcome = await run(agent)
    assert (outcome.usage.cost_usd, spent(outcome)) == (3.375, [(1, "page")] * 3)


@pytest.mark.parametrize("given", [(-1, "x"), (float("nan"), "x"), ("OCR", 1), (True, "x"), (1, ""), (1, None)])
async def test_what_is_no_amount_or_purpose_is_refused(run, given):
    outcome = await run(one_action(lambda ctx: ctx.spend(*given), supervision=Fail()), Ask())
    assert "ctx.spend takes" in outcome.reason and outcome.usage.cost_usd == 0


async def test_side_effect_that_goes_over_the_budget_finishes_and_is_undone(run):
    undone = []

    async def body(ctx):
        await ctx.spend(2, "postage")

    agent = one_action(body, action={"side_effect": True, "undo": lambda: undone.append(True)})
    outcome = await run(agent, Ask(), budget_usd=1)
    assert "postage went over the budget" in outcome.reason and undone == [True]


async def test_tool_loop_stops_once_its_tools_have_gone_over_the_budget(run, model):
    model.always = lambda request: [tool_call("search", f"c{len(model.requests)}", query=str(len(model.requests)))]
    free = {"gpt-4o-mini": {"input": 0, "output": 0}}
    outcome = await run(
        one_action(lambda ctx: ctx.llm.chat("Go", tools=[search])), Ask(), budget_usd=0.015, prices=free
    )
    assert "went over the budget" in outcome.reason and outcome.usage.cost_usd == 0.02


async def test_tool_that_fails_and_is_retried_has_paid_each_time(run):
    @tool(retry=Retry(3, backoff=0.01))
    def flaky(ctx: Context) -> str:
        ctx.spend(1, "search API")
        raise OSError("bad reply")

    assert (await run(one_action(lambda ctx: ctx.call(flaky), supervision=Fail()), Ask())).usage.cost_usd == 3
