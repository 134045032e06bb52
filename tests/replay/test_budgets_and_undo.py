"""A smaller budget or a removed undo is a difference, though no prompt and no plan has changed."""

import pytest

from goalward import Agent, Context, tool
from support.messages import Ask, Notes, Report, one_action

from .checks import first, ran


@tool
def pricey(ctx: Context) -> None:
    ran.append("pricey")
    ctx.spend(1.5, "OCR")


@pytest.mark.parametrize("side_effect", [False, True])
async def test_own_spend_counts_against_the_budget_of_then_and_of_today(serving, same, queue, side_effect):
    async def body(ctx):
        await ctx.call(pricey)
        ctx.spend(1, "postage")

    def agent(budget):
        return one_action(body, queue, {"side_effect": side_effect}, budget_usd=budget)

    async with serving(agent(5)) as client:
        runs = [await client.start(queue, Ask(), **options) for options in ({}, {"budget_usd": 1})]
        assert [(await run.result()).status for run in runs] == ["completed", "failed"]
    await same(agent(5), client, *runs)
    assert "budget" in (await first(agent(2), client, runs[0]))[1]


async def test_budget_that_the_recorded_replies_would_not_fit_is_a_difference(serving, same, model, queue):
    def agent(budget):
        return one_action(lambda ctx: ctx.llm.chat("Hi"), queue, budget_usd=budget)

    model.say("Hello")
    async with serving(agent(1)) as client:
        await (run := await client.start(queue, Ask())).result()
    await same(agent(0.5), client, run)
    assert "its budget is now $0.0000001, and the run costs" in (await first(agent(1e-7), client, run))[1]


async def test_undo_that_is_gone_is_a_difference(serving, same, queue):
    def booking(**undo):
        agent = Agent(queue)
        agent.action(name="book", inputs=[], output=Notes, side_effect=True, **undo)(lambda: Notes())
        agent.action(name="tell", inputs=[Notes], output=Report)(lambda _: 1 / 0)
        agent.goal("told", Report)
        return agent

    async with serving(agent := booking(undo=lambda: None)) as client:
        await (run := await client.start(agent)).result()
    await same(agent, client, run)
    assert await first(booking(), client, run) == ("book", "it is no longer undone")
