"""A run that sets no budget stops at $10, and is otherwise left alone."""

import asyncio

import pytest

from goalward import Agent, Completed, Context, tool
from support.messages import Ask, one_action
from support.waiting import replay, sub_runs_of

PRICES = {"gpt-4o-mini": {"input": 100_000, "output": 0}}
"""A request costs $3."""


def asking(times):
    async def body(ctx):
        for number in range(times):
            await ctx.llm.chat(str(number))

    return body


async def test_loop_ends_and_a_retry_can_raise_it(serving, model, queue):
    model.always = "Hi"
    async with serving(agent := one_action(asking(6), queue, prices=PRICES)) as client:
        reason = (await (run := await client.start(agent, Ask())).result()).reason
        assert "the default budget is spent (budget $10.00, spent $12.00)" in reason and len(model.requests) == 4
        assert not any("max_tokens" in request for request in model.requests)
        assert (await (await client.retry(run.id, budget_usd=None)).result()).usage.cost_usd == 18


@pytest.mark.slow
async def test_sub_runs_share_it(run, model, queue):
    model.always, inner = "Hi", one_action(asking(3), f"{queue}-inner")

    async def body(ctx):
        for number in range(5):
            await ctx.run(inner, Ask(text=str(number)))

    assert "default budget" in (await run(one_action(body, queue, prices=PRICES), Ask())).reason
    assert len(model.requests) == 4
    assert isinstance(await run(one_action(body, f"{queue}-free", prices=PRICES, budget_usd=None), Ask()), Completed)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.slow
async def test_sub_runs_at_once_share_it_too(serving, model, queue, depth):
    """Each of the four could spend $9 and stay under the default by itself."""
    model.always, inner = "Hi", one_action(asking(30), f"{queue}-inner")

    async def through(ctx):
        await ctx.run(inner, Ask(text=ctx.run_id))

    below = inner if depth == 1 else one_action(through, f"{queue}-middle")

    async def body(ctx):
        await asyncio.gather(*(ctx.run(below, Ask(text=str(number))) for number in range(4)))

    async with serving(
        agent := one_action(body, queue, prices={"gpt-4o-mini": {"input": 10_000, "output": 0}})
    ) as client:
        result = await (run := await client.start(agent, Ask())).result()
        assert "default budget" in result.reason and 10 <= result.usage.cost_usd < 24
        await replay(client, run, *await sub_runs_of(client, run))
        assert (await (await client.retry(run.id, budget_usd=None)).result()).status == "completed"


@pytest.mark.parametrize("side_effect", [False, True])
async def test_tools_that_report_their_spend_are_stopped_too(run, queue, side_effect):
    async def body(ctx):
        for number in range(9):
            await ctx.call(buy if side_effect else search, number=number)

    outcome = await run(one_action(body, queue), Ask())
    assert "default budget" in outcome.reason and outcome.usage.cost_usd == 12


@tool
async def search(number: int, ctx: Context) -> None:
    await ctx.spend(4, "a search")


buy = tool(name="buy", side_effect=True)(search)


async def test_it_refuses_no_unpriced_model_and_none_leaves_an_agent_s_own_budget(run, model, queue):
    model.always = "Hi"
    assert isinstance(await run(one_action(asking(2), queue, model="unpriced"), Ask()), Completed)
    capped: Agent = one_action(asking(1), f"{queue}-capped", budget_usd=0)
    assert "budget" in (await run(capped, Ask(), budget_usd=None)).reason
