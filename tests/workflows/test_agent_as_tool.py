"""`agent.as_tool()`."""

import pytest

from goalward import Agent, Context, DefinitionError, Fail
from support.messages import Ask, Report, one_action
from support.model_server import Raw, tool_call
from support.waiting import failed_checks, replay, request_of, sub_runs_of, until


def expert(name, ran, **action):
    agent = Agent(name, description="Knows lamps.", supervision=Fail())

    @agent.action(**action)
    async def advise(ask: Ask, ctx: Context) -> Report:
        ran.append((ask.text, dict(ctx.tags)))
        await ctx.spend(0.25, "advice")
        assert ask.text != "fail"
        return Report(text=f"about {ask.text}")

    agent.goal("advised", Report)
    return agent


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


async def test_model_calls_a_sub_agent_and_equal_calls_share_one_run(serving, model, queue):
    inner = expert(f"{queue}.lamps", ran := [], side_effect=True)
    name, free = f"{queue}_lamps", {"gpt-4o-mini": {"input": 0, "output": 0}}
    calls = [tool_call(name, id, text=text) for id, text in zip("abcd", ("bulb", "bulb", "fail", 7), strict=True)]
    model.say(calls[:2] + calls[3:], Raw({"error": "down"}, 400), "Done.")
    agent = one_action(lambda ctx: ctx.llm.chat("Go", tools=[inner.as_tool()]), queue, supervision=Fail())
    async with serving(agent) as client:
        run = await client.start(agent, Ask(), tags={"tenant": "t-1"}, budget_usd=1, prices=free)
        failed = await run.outcome()
        await replay(client, run)
        outcome = await (await client.retry(run.id)).outcome()
    (offered,) = model.requests[0]["tools"]
    assert (
        offered["function"]["description"] == "Knows lamps."
        and "text" in offered["function"]["parameters"]["properties"]
    )
    assert results(model)[:2] == ['{"text": "about bulb"}'] * 2 and "valid string" in results(model)[2]
    assert ran == [("bulb", {"tenant": "t-1"})] and outcome.usage.cost_usd == 0.25 and len(model.requests) == 3
    assert failed_checks(failed.trace) == failed_checks(outcome.trace) == []


async def test_sub_agent_s_failure_is_told_and_its_approval_holds_the_call(serving, model, queue):
    inner = expert(f"{queue}-inner", [], approval=lambda ask: ask.text == "big").as_tool(name="expert")
    model.say([tool_call("expert", "a", text="fail")], [tool_call("expert", "b", text="big")], "Done.")
    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("Go", tools=[inner]), queue)) as client:
        run = await client.start(agent, Ask())

        async def second():
            return (await sub_runs_of(client, run))[1:]

        (waiting,) = await until(second)
        await request_of(waiting)
        await waiting.approve()
        assert failed_checks((await run.outcome()).trace) == []
    assert "AssertionError" in results(model)[0] and results(model)[1] == '{"text": "about big"}'


async def test_input_that_is_no_object_is_one_argument(run, model, queue):
    inner = Agent(f"{queue}-inner")
    inner.action(name="count", inputs=[list[Ask]], output=Report)(lambda asks: Report(text=str(len(asks))))
    inner.goal("counted", Report)
    model.say([tool_call("count", "a", input=[{}, {}])], "Two.")
    await run(one_action(lambda ctx: ctx.llm.chat("Go", tools=[inner.as_tool(name="count")])), Ask())
    assert results(model) == ['{"text": "2"}']


async def test_mistakes_name_their_mend(run, model, queue):
    inner = expert(f"{queue}-inner", [])
    with pytest.raises(DefinitionError, match='no option "budget"'):
        inner.as_tool(budget=1)
    assert "as_tool()" in (await run(one_action(lambda ctx: ctx.llm.chat("Go", tools=[inner])), Ask())).reason
