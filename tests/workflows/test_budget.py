import asyncio
import contextlib
import threading

import pytest

from goalward import Agent, Completed, Failed, ModelError, Retry, Stuck
from support.messages import Ask, Report, one_action
from support.model_server import Raw, completion, delta, sse, writing

PRICES = {"gpt-4o-mini": {"input": 0, "output": 1000}}  # A token costs $0.001.


async def runaway(ctx):
    for number in range(100):
        with contextlib.suppress(ModelError):
            await ctx.llm.chat(f"again {number}")


async def once(ctx):
    return (await ctx.llm.chat("hi")).usage.cost_usd


async def test_runaway_action_cannot_overspend_whatever_it_catches(run, model):
    model.always = writing(40)
    outcome = await run(
        one_action(runaway, action={"supervision": Retry(5, 0)}), Ask(), budget_usd=0.1005, prices=PRICES
    )
    assert isinstance(outcome, Failed) and "raise budget_usd" in outcome.reason
    assert [request["max_tokens"] for request in model.requests] == [100, 60, 20]
    assert outcome.usage.cost_usd == 0.1  # A failed run reports its spend.


@pytest.mark.parametrize(("budget", "ending", "requests"), [(0.04, Completed, 1), (0.039, Failed, 1), (0, Failed, 0)])
async def test_both_sides_of_the_budget(run, model, budget, ending, requests):
    model.always = writing(40)
    outcome = await run(one_action(once), Ask(), budget_usd=budget, prices=PRICES)
    assert (type(outcome), len(model.requests)) == (ending, requests)


async def test_prompt_that_costs_more_than_the_budget_is_not_sent(run, model):
    async def long_prompt(ctx):
        return await ctx.llm.chat("word " * 100_000)

    assert isinstance(await run(one_action(long_prompt), Ask(), budget_usd=0.01), Failed)
    assert model.requests == []


async def test_unpriced_model_under_a_budget_is_refused_before_any_call(run, model):
    outcome = await run(one_action(once), Ask(), budget_usd=1, model="home-made")
    assert isinstance(outcome, Failed) and "home-made has no known price" in outcome.reason
    assert model.requests == []


async def test_replies_without_token_counts_still_use_up_the_budget(run, model):
    model.always = writing(40, usage=False)
    outcome = await run(one_action(runaway), Ask(), budget_usd=0.1, prices=PRICES)
    assert (type(outcome), outcome.usage.cost_usd, len(model.requests)) == (Failed, None, 3)


@pytest.mark.parametrize(("tokens", "ending"), [(10, Completed), (40, Failed)])
async def test_parallel_calls_share_the_budget(run, model, tokens, ending):
    async def fan_out(ctx):
        return len(await asyncio.gather(*(ctx.llm.chat(f"part {n}") for n in range(5))))

    model.always = writing(tokens)
    outcome = await run(one_action(fan_out), Ask(), budget_usd=0.1, prices=PRICES)
    assert type(outcome) is ending and outcome.usage.cost_usd <= 0.1


async def test_cost_is_kept_per_call_step_and_run_also_when_stuck(run, model):
    model.always = writing(7)
    agent = Agent("spender")

    async def spend_then_fail(ask, ctx):
        await ctx.llm.chat("one"), await ctx.llm.chat("two")
        raise ValueError

    for name in "ab":
        agent.action(name=name, inputs=[Ask], output=Report)(spend_then_fail)
    agent.goal("done", Report)
    outcome = await run(agent, Ask(), prices=PRICES)
    step = outcome.trace.steps[0]
    assert isinstance(outcome, Stuck)
    assert (step.calls[0].usage.cost_usd, step.usage.cost_usd, outcome.usage.cost_usd) == (0.007, 0.014, 0.028)


async def test_calls_whose_shares_are_too_small_take_turns_with_the_whole(run, model):
    model.always = Raw(completion("x", {"prompt_tokens": 10, "completion_tokens": 1}))
    agent = one_action(lambda ctx: asyncio.gather(*(ctx.llm.chat(f"{n} " + "word " * 200) for n in range(4))))
    outcome = await run(agent, Ask(), budget_usd=1, prices={"gpt-4o-mini": {"input": 1000, "output": 1000}})
    assert isinstance(outcome, Completed) and len(model.requests) == 4


@pytest.mark.parametrize("cut_by", ["the action's time-out", "the model's time-out"])
@pytest.mark.slow
async def test_reply_that_is_cut_off_is_charged_as_far_as_it_came(run, model, monkeypatch, cut_by):
    def stall():
        yield sse(delta(content="x" * 900))
        over.wait()

    over, by_action = threading.Event(), "action" in cut_by
    monkeypatch.setenv("AGENT_TIMEOUT", "60" if by_action else "5")
    model.say(Raw(stall()), "done")
    agent = one_action(lambda ctx: ctx.llm.chat("go"), action={"timeout": 8 if by_action else 60, "max_runs": 2})
    outcome = await run(agent, Ask(), budget_usd=1, prices={"gpt-4o-mini": {"input": 0, "output": 1000}})
    over.set()
    first, second = (request["max_tokens"] for request in model.requests)
    assert isinstance(outcome, Completed) and first == 1000 and 690 < second <= 700
