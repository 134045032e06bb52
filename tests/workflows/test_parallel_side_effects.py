"""Side effects and their keys among steps that overlap, also after a retry or a reset."""

import asyncio

import pytest
from temporalio import workflow

from goalward import Agent, Completed, Context, Fail, Retry, Stuck, tool
from goalward.workflows.capacity import Capacity
from support.gates import Gated, fails
from support.messages import Ask, Notes, Report
from support.parallel_runs import ending, settled
from support.waiting import executions, request_of, reset, until


@pytest.mark.parametrize("undo", [None, lambda: None])
async def test_side_effect_starts_early_only_if_it_can_be_undone(serving, undo):
    gated = Gated("a")
    gated.step("a", "In -> A")
    gated.step("pay", "In -> Paid", side_effect=True, undo=undo)
    gated.step("c", "In -> C")
    gated.step("join", "A Paid C -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        assert ("pay" in await settled(run, "c")) == bool(undo)
        gated.finish("a")
        assert isinstance(await ending(client, run), Completed) and gated.runs["pay"] == 1


@pytest.mark.parametrize("how", ["stuck", "fail", "cancel", "deny"])
async def test_run_that_ends_lets_side_effects_finish_and_then_undoes_them(serving, how):
    gated = Gated("flight hotel slow" + " bad" * (how != "deny"))
    for name in ("flight", "hotel"):

        def undo(name=name):
            return lambda: gated.log.append(f"{name} undone")

        gated.step(name, f"In -> {name.title()}", side_effect=True, undo=undo())
    gated.step("slow", "In -> Slow")
    gated.step("bad", "In -> Bad", fails, supervision=Fail() if how == "fail" else None, approval=how == "deny")
    gated.step("join", "Flight Hotel Slow Bad -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("flight started", "hotel started", "slow started")
        if how == "deny":
            await run.deny((await request_of(run)).id)
        elif how == "cancel":
            await run.cancel()
        else:
            gated.finish("bad")
        await settled(run, "slow")
        assert (await run.trace()).is_open
        gated.finish("hotel", "flight")
        outcome = await ending(client, run)
    assert gated.log[-2:] == ["hotel undone", "flight undone"] and "not undone" not in outcome.reason
    assert outcome.status == {"stuck": "stuck", "cancel": "cancelled"}.get(how, "failed")


async def test_every_unknown_outcome_is_named_and_a_retry_settles_each_with_its_key(serving):
    agent, keys, broken = Agent("doubts", max_parallel=4), [], [True]

    def effect(name, output):
        async def body(ask: Ask, ctx: Context):
            keys.append((name, ctx.idempotency_key))
            while len({name for name, _ in keys}) < 2:
                await asyncio.sleep(0.01)
            if broken:
                raise OSError("502")
            return output()

        options = {"side_effect": True, "undo": lambda: None, "supervision": Retry(1)}
        agent.action(name=name, inputs=[Ask], output=output, **options)(body)

    flight, hotel = Gated().type("Flight"), Gated().type("Hotel")
    effect("flight", flight), effect("hotel", hotel)
    agent.action(name="join", inputs=[flight, hotel], output=Report)(lambda *_: Report())
    agent.goal("done", Report)
    async with serving(agent) as client:
        outcome = await ending(client, run := await client.start(agent, Ask()))
        assert "outcome of flight is unknown" in outcome.reason and "outcome of hotel is unknown" in outcome.reason
        broken.clear()
        assert isinstance(await ending(client, await client.retry(run.id)), Completed)
    assert len(keys) == 4 and len(set(keys)) == 2


async def test_retry_keeps_the_steps_that_ended_ahead_of_their_turn(serving):
    gated, broken = Gated("a"), [True]
    gated.step("a", "In -> A", lambda _: broken and fails())
    gated.step("b", "In -> B")
    gated.step("after_b", "B -> C")
    gated.step("join", "A C -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await settled(run, "after_b")
        gated.finish("a")
        assert isinstance(await ending(client, run), Stuck)
        broken.clear()
        assert isinstance(await ending(client, await client.retry(run.id)), Completed)
    assert gated.runs == {"a": 2, "b": 1, "after_b": 1, "join": 1}


async def test_reset_does_not_repeat_side_effects_that_overlapped(serving, processes):
    agent, keys = Agent("reset", max_parallel=4), []
    outputs = [Gated().type(name) for name in ("Flight", "Hotel")]
    for output in outputs:

        def book(ask: Ask, ctx: Context, output=output):
            keys.append(ctx.idempotency_key)
            return output()

        agent.action(name=f"book {output.__name__}", inputs=[Ask], output=output, side_effect=True, undo=lambda: None)(
            lambda ask, ctx, book=book: book(ask, ctx)
        )
    agent.action(name="join", inputs=outputs, output=Report)(lambda *_: Report())
    agent.goal("done", Report)
    async with serving(agent) as client:
        await (run := await client.start(agent, Ask())).outcome()
        assert isinstance(await ending(client, await reset(processes, client, run)), Completed)
    assert len(keys) == 4 and len(set(keys)) == 2


paid = []


@tool(side_effect=True)
def pay() -> str:
    paid.append("paid")
    return "paid"


payer = Agent("payer")
payer.goal("done", Notes)


@payer.action
async def call_pay(ask: Ask, ctx: Context) -> Notes:
    return Notes(text=await ctx.call(pay))


@pytest.mark.parametrize("earlier_fails", [False, True])
@pytest.mark.parametrize("through", ["tool", "sub-run"])
async def test_side_effect_inside_an_ordinary_step_waits_for_the_earlier_steps(serving, through, earlier_fails):
    gated = Gated("a")
    paid.clear()
    gated.step("a", "In -> A", fails if earlier_fails else None)

    @gated.agent.action(timeout=8)
    async def b(ctx: Context) -> Notes:
        return Notes(text=await ctx.call(pay)) if through == "tool" else await ctx.run(payer, Ask())

    gated.types["Notes"] = Notes
    gated.step("join", "A Notes -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("a started")

        async def is_set_aside():
            return len((await run.trace()).steps) == 2 and [one.name for one in await run.activities()] == ["a"]

        await until(is_set_aside)
        assert paid == []
        gated.finish("a")
        outcome = await ending(client, run)
    assert (type(outcome), paid) == ((Stuck, []) if earlier_fails else (Completed, ["paid"]))


async def test_sub_run_that_waits_for_an_earlier_step_leaves_it_some_budget(serving, model):
    agent, model.always = Agent("sharing", max_parallel=2, budget_usd=1), "word"
    first = Gated().type("First")
    paid.clear()

    @agent.action(approval=True, output=first)
    async def think(ask: Ask, ctx: Context):
        return first(text=(await ctx.llm.chat("think")).text)

    @agent.action
    async def delegate(ask: Ask, ctx: Context) -> Notes:
        return await ctx.run(payer, ask)

    agent.action(name="join", inputs=[first, Notes], output=Report)(lambda *_: Report())
    agent.goal("done", Report)
    async with serving(agent) as client:
        run = await client.start(agent, Ask())

        async def sub_run_waits():
            return any(sub.trace and sub.trace.delay for step in (await run.trace()).steps for sub in step.sub_runs)

        await until(sub_run_waits)
        await run.approve()
        assert isinstance(await ending(client, run), Completed) and paid == ["paid"]


async def test_lists_whose_items_wait_for_an_earlier_step_leave_it_a_slot(serving):
    gated = Gated(max_parallel=2)
    gated.step("a", "In -> A", approval=True)
    gated.agent.action(name="split", inputs=[gated.type("In")], output=list[Ask])(lambda _: [Ask()])
    for output in (Notes, Report):

        def paying(output=output):
            async def body(ask: Ask, ctx: Context):
                gated.log.append(output.__name__)
                return output(text=await ctx.call(pay))

            return body

        gated.agent.action(name=f"each {output.__name__}", each=Ask, output=output)(paying())
    takes = [gated.type("A"), list[Notes], list[Report]]
    gated.agent.action(name="join", inputs=takes, output=gated.type("Out"))(lambda *_: gated.type("Out")())
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("Notes", "Report")
        await run.approve()
        assert isinstance(await ending(client, run), Completed)


async def test_fallback_with_a_side_effect_still_waits_for_the_check_in_front(serving):
    gated = Gated("check")
    gated.step("buy", "In -> Goods", side_effect=True, cost=2)
    gated.step("check", "In -> Fine Fraud", lambda _: "Fraud")
    gated.step("from_stock", "In -> Goods", fails)
    gated.step("ship", "Fine Goods -> Out")
    gated.step("reject", "Fraud -> Out", cost=9)
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        assert await settled(run, "from_stock") == ["check", "from_stock"]
        gated.finish("check")
        outcome = await ending(client, run)
    assert outcome.trace.plans[1].actions == ("check", "buy", "ship")
    assert outcome.result.text == "reject(check())" and not gated.runs["buy"]


async def test_side_effect_after_a_branch_that_was_taken_early_leaves_the_result_alone(serving):
    gated = Gated("a")
    gated.step("a", "In -> A")
    gated.step("b", "In -> R Odd", lambda _: "Odd")
    gated.step("c", "Odd -> C")
    gated.step("reserve", "C -> R", side_effect=True, undo=lambda: None)
    gated.step("join", "A R C? -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await settled(run, "c")
        gated.finish("a")
        assert (await ending(client, run)).result.text == "join(a(),reserve(c(b())),c(b()))"


async def test_step_that_replaces_a_discarded_one_has_the_key_that_a_retry_would_give_it(serving):
    gated, keys, broken = Gated("check"), [], [True]
    gated.step("check", "In -> Fine Bad", lambda _: "Bad")
    gated.step("fix", "Bad -> Fix")
    gated.step("accept", "Fix -> Fine")

    def settle(given, fix, ctx: Context):
        keys.append(ctx.idempotency_key)
        return Notes() if not (fix and broken) else fails()

    gated.types["Notes"] = Notes
    gated.agent.action(cost=2, inputs=[gated.type("In"), gated.type("Fix") | None], output=Notes)(settle)
    gated.step("join", "Fine Notes -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await settled(run, "settle")
        gated.finish("check")
        assert isinstance(await ending(client, run), Stuck)
        broken.clear()
        assert isinstance(await ending(client, await client.retry(run.id)), Completed)
    assert len(keys) == 3 and len(set(keys)) == 1


middle = Agent("middle")
middle.goal("done", Notes)


@middle.action
async def pass_on(ask: Ask, ctx: Context) -> Notes:
    return await ctx.run(payer, ask)


@pytest.mark.parametrize("through", ["tool", "sub-runs"])
@pytest.mark.slow
async def test_step_that_waits_for_its_turn_does_not_keep_a_long_list_from_going_on(
    serving, model, monkeypatch, through
):
    agent, model.always, is_long = Agent("long", max_parallel=4), "word", set()
    paid.clear()
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: workflow.info().run_id in is_long)
    monkeypatch.setattr(Capacity, "used", lambda self: 0.5)
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=str(n)) for n in range(4)])

    @agent.action(each=Ask, at_once=1)
    async def work(ask: Ask) -> Report:
        while not is_long:
            await asyncio.sleep(0.01)
        return Report()

    @agent.action
    async def later(ctx: Context) -> Notes:
        await ctx.llm.chat("think")
        return Notes(text=await ctx.call(pay)) if through == "tool" else await ctx.run(middle, Ask())

    agent.action(name="join", inputs=[list[Report], Notes], output=Report)(lambda *_: Report())
    agent.goal("done", Report)
    async with serving(agent) as client:
        run = await client.start(agent)

        async def is_set_aside():
            return model.requests and [one.name for one in await run.activities()] == ["work"]

        await until(is_set_aside)
        is_long.add((await run.trace()).execution)
        outcome = await run.outcome()
        assert len(await executions(client, run)) == 2
    assert isinstance(outcome, Completed) and (paid, len(model.requests)) == (["paid"], 1)
    assert [step.action for step in outcome.trace.steps if step.discarded] == ["later"]
