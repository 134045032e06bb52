"""`live=True`: changed prompts go to the model, within one budget, and still no side effect runs."""

import pytest

from goalward import Context, tool
from goalward.replay import replay
from support.messages import Ask, one_action
from support.model_server import Raw, tool_call, writing

from .shop import Ticket, clerk, ran, shop


@pytest.fixture
async def recorded(serving, model, queue):
    model.always = clerk
    async with serving(agent := shop(queue)) as client:
        runs = [await client.start(agent, Ticket(text="Any lamps?", amount=amount)) for amount in (0, 200)]
        for run in runs:
            await run.result()
    ran.clear()
    model.requests.clear()
    return client, runs


async def test_changed_prompt_is_sent_and_old_stands_against_new(recorded, model, queue):
    client, runs = recorded
    model.say(
        Raw({"error": "busy"}, 503),
        [tool_call("stock", "a", item="lamp"), tool_call("stock", "b", item="desk")],
        "Yes.",
    )

    async def shorter(old, new):
        return len(new.result["text"]) < len(old.result["text"])

    asked, paid = await replay(
        shop(queue, prompt="Be brief."), *runs, client=client, live=True, budget_usd=1, judge=shorter
    )
    assert (asked.verdict, asked.step, asked.score, paid.verdict, paid.score) == ("different", "answer", 1, "same", 0)
    assert (asked.old.result, asked.new.result) == ({"text": "We have 7."}, {"text": "Yes."})
    assert asked.old.steps == asked.new.steps == ("sort", "answer") and paid.paid_usd == 0
    assert asked.paid_usd == pytest.approx(asked.new.cost_usd) and asked.paid_usd > 0
    assert ran == ["stock"], "only the call that has no recording runs"
    assert len(model.requests) == 3 and model.requests[-1]["messages"][0]["content"] == "Be brief."


async def test_side_effect_with_no_recording_stops_it(recorded, queue):
    client, (_, run) = recorded
    (result,) = await replay(shop(queue, fee=1), run, client=client, live=True, budget_usd=1)
    assert (result.step, result.new.status, ran) == ("full_check", "stopped", [])
    assert result.new.reason == "pay has a side effect, and the recording has no output for these inputs"


async def test_side_effect_tool_runs_in_no_case(serving, model, queue):
    @tool(side_effect=True, key=["order"])
    def refund(order: str, reason: str) -> str:
        ran.append("refund")
        return "refunded"

    def build(prompt):
        return one_action(lambda ctx: ctx.llm.chat(prompt, tools=[refund]), queue)

    model.say([tool_call("refund", "a", order="1", reason="broken")], "Done.")
    async with serving(agent := build("Go")) as client:
        await (run := await client.start(agent, Ask())).result()
    ran.clear()
    model.say([tool_call("refund", "a", order="1", reason="it broke")], "Refunded.")
    (reworded,) = await replay(build("Begin"), run, client=client, live=True, budget_usd=1)
    model.say([tool_call("refund", "a", order="2", reason="broken")])
    (other,) = await replay(build("Begin"), run, client=client, live=True, budget_usd=1)
    assert (reworded.new.status, other.new.status, ran) == ("completed", "stopped", [])
    assert other.new.reason == "refund has a side effect, and the recording has no such call"


@pytest.mark.slow
async def test_one_budget_holds_for_all_runs_together(serving, model, queue):
    prices = {"gpt-4o-mini": {"input": 0, "output": 1000}}

    def build(prompt):
        return one_action(lambda ctx: ctx.llm.chat(prompt), queue, prices=prices)

    model.always = writing(100)  # Ten cents.
    async with serving(agent := build("Go")) as client:
        runs = [await client.start(agent, Ask()) for _ in range(10)]
        for run in runs:
            await run.result()
    results = await replay(build("Begin"), *runs, client=client, live=True, budget_usd=0.95)
    endings = [result.new.reason or result.new.status for result in results]
    assert set(endings) == {"completed", "the replay's budget is spent"} and endings.count("completed") == 9
    assert 0.9 <= sum(result.paid_usd for result in results) <= 0.95 + 1e-9


async def test_judge_that_fails_is_an_error_and_not_a_score(recorded, queue):
    client, (run, _) = recorded
    (result,) = await replay(shop(queue), run, client=client, live=True, budget_usd=1, judge=lambda old, new: "good")
    assert (result.verdict, result.score) == ("error", None) and "must return a number" in result.difference


@tool
def paid_search(word: str, ctx: Context) -> str:
    ctx.spend(0.25, "search")
    return word


async def test_what_live_tools_spend_is_paid_from_the_replay_s_budget(serving, queue):
    def searching(words):
        async def body(ctx):
            return [await ctx.call(paid_search, word=word) for word in words]

        return one_action(body, queue)

    async with serving(agent := searching("a")) as client:
        await (run := await client.start(agent, Ask())).result()
    (whole,) = await replay(searching("abc"), run, client=client, live=True, budget_usd=1)
    (cut,) = await replay(searching("abcde"), run, client=client, live=True, budget_usd=0.5)
    assert (whole.paid_usd, whole.new.cost_usd, cut.paid_usd, cut.new.status) == (0.5, 0.75, 0.5, "stopped")
