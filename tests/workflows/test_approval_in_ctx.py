"""What code is told of its approval, and approval predicates that take `ctx`."""

import asyncio

import pytest

from goalward import Agent, Context, DefinitionError, tool
from goalward.replay import replay
from support.messages import Ask, Notes, Report, one_action
from support.waiting import request_of, until


@tool(side_effect=True, approval=lambda usd: usd > 100)
def refund(usd: int, ctx: Context) -> str:
    return f"{usd} by {ctx.approval and (ctx.approval.by, ctx.approval.note)}"


@pytest.mark.slow
async def test_each_has_its_own_approval_after_a_restart_and_in_a_replay(serving, queue):
    seen = []

    async def body(ctx):
        seen.append(ctx.approval)
        return [await ctx.call(refund, usd=5), await ctx.call(refund, usd=500), ctx.approval.at.isoformat()]

    agent = one_action(body, queue, action={"approval": True})
    async with serving(agent) as client:
        first = await request_of(run := await client.start(agent, Ask()))
        given = await run.approve(first.id, by="Ada", note="fine")
        second = await request_of(run)
    async with serving(agent) as client:
        await client.get_run(run.id).approve(second.id, by="Bo", edit={"usd": 200})
        outcome = await client.get_run(run.id, agent).outcome()
        (replayed,) = await replay(agent, run.id, client=client)
    assert outcome.result.text == str(["5 by None", "200 by ('Bo', None)", given.at.isoformat()])
    assert len(seen) >= 3 and {(one.by, one.note, one.at) for one in seen} == {("Ada", "fine", given.at)}
    assert replayed.verdict == "same", str(replayed)


async def test_each_item_of_a_list_has_its_own_and_a_predicate_reads_the_tags(serving, queue):
    agent, seen = Agent(queue), {}
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=text) for text in ("new", "known")])

    @agent.action(each=Ask, approval=lambda ctx, ask: ask.text != ctx.tags["payee"])
    def pay(ask: Ask, ctx: Context) -> Notes:
        seen[ask.text] = ctx.approval and ctx.approval.by
        return Notes()

    agent.action(name="tell", inputs=[list[Notes]], output=Report)(lambda _: Report(text=""))
    agent.goal("paid", Report)
    async with serving(agent) as client:
        await request_of(run := await client.start(agent, tags={"payee": "known"}))
        await run.approve(by="Ada")
        assert ((await run.outcome()).status, seen) == ("completed", {"new": "Ada", "known": None})


async def test_a_predicate_may_take_ctx_alone(run, queue):
    def is_on_trial(ctx: Context) -> bool:
        return "trial" in ctx.tags

    async def body(ctx):
        return ctx.approval

    agent = one_action(body, queue, action={"approval": is_on_trial, "approval_timeout": 0.01})
    assert (await run(agent, Ask())).result.text == "None"
    assert (await run(agent, Ask(), tags={"trial": ""})).status == "failed"


async def test_calls_at_once_cannot_all_slip_under_a_total(serving, queue):
    paid = []

    @tool(side_effect=True, approval=lambda usd, ctx: usd + sum(c.arguments["usd"] for c in ctx.calls("pay")) > 100)
    def pay(usd: int, ctx: Context) -> None:
        paid.append(ctx.approval is not None)

    async def body(ctx):
        await asyncio.gather(ctx.call(pay, usd=60), ctx.call(pay, usd=61))

    async with serving(agent := one_action(body, queue)) as client:
        await request_of(run := await client.start(agent, Ask()))
        assert await until(lambda: paid) == [False]
        await run.approve()
        assert ((await run.outcome()).status, paid) == ("completed", [False, True])


async def test_an_actions_predicate_cannot_count_calls(run, queue):
    agent = one_action(None, queue, action={"approval": lambda ctx: len(ctx.calls(refund)) > 3})
    outcome = await run(agent, Ask())
    assert outcome.status == "failed" and "cannot use ctx.calls" in outcome.reason


async def test_an_argument_named_ctx_stays_the_argument(run, queue):
    @tool(side_effect=True, approval=lambda ctx: ctx == "prod", approval_timeout=0.01)
    def deploy(ctx: str) -> None: ...

    async def body(ctx):
        await ctx.call(deploy, ctx="prod")

    assert (await run(one_action(body, queue), Ask())).status == "failed"


async def test_a_call_does_not_wait_for_the_one_that_it_is_inside(run, queue):
    @tool(side_effect=True, approval=lambda ctx: len(ctx.calls("checkout")) > 3)
    def charge() -> str:
        return "Charged."

    @tool(side_effect=True)
    async def checkout(ctx: Context) -> str:
        return await ctx.call(charge)

    assert (await run(one_action(lambda ctx: ctx.call(checkout), queue), Ask())).result.text == "Charged."


def test_a_condition_of_the_plan_still_cannot_take_ctx(queue):
    def is_big(ask: Ask, ctx: Context) -> bool:
        return True

    with pytest.raises(DefinitionError, match="and nothing else"):
        one_action(None, queue, action={"approval": is_big, "requires": [is_big]}).blueprint()
