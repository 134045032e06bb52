"""Plans whose steps overlap. Gates, not clocks, show what runs at once."""

import asyncio

import pytest
from temporalio import workflow

from goalward import Agent, Completed, Context, Fail, Failed, Retry, Stuck, tool
from goalward.workflows.capacity import Capacity
from support.gates import Gated, fails
from support.messages import Ask, Notes, Report
from support.model_server import writing
from support.waiting import executions, failed_checks, open_requests, replay, request_of, reset, steps, until


async def ending(client, run):
    outcome = await run.outcome()
    assert failed_checks(outcome.trace) == []
    await replay(client, run)
    return outcome


async def settled(run, completed):
    """Wait until the run has seen these actions end, and so has had its chance to start others."""

    async def has_seen():
        trace = await run.trace()
        return set(completed.split()) <= {step.action for step in trace.steps if step.status != "running"}

    await until(has_seen)
    await run._handle.query("__temporal_workflow_metadata")
    return [step.action for step in (await run.trace()).steps]


def diamond(held, **options):
    gated = Gated(held, **options)
    gated.step("a", "In -> A")
    gated.step("b", "In -> B")
    gated.step("after_b", "B -> C")
    gated.step("join", "A C -> Out")
    return gated


async def test_step_starts_when_its_inputs_exist_and_not_in_waves(serving):
    gated = diamond("a")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("after_b ended")
        assert "a ended" not in gated.log
        gated.finish("a")
        outcome = await ending(client, run)
    assert outcome.result.text == "join(a(),after_b(b()))" and set(gated.runs.values()) == {1}


@pytest.mark.parametrize(("limit", "at_once"), [(1, 1), (2, 2), (8, 4)])
async def test_no_more_run_at_once_than_max_parallel(serving, limit, at_once):
    gated = Gated("a b c d")
    for name in "abcd":
        gated.step(name, f"In -> {name.upper()}")
    gated.step("join", "A B C D -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {}, max_parallel=limit)
        await until(lambda: len(gated.log) >= at_once)
        assert await settled(run, "") == list("abcd"[:at_once])
        gated.finish(*"abcd")
        assert isinstance(await ending(client, run), Completed)


async def test_optional_input_orders_two_steps(serving):
    gated = Gated("a")
    gated.step("a", "In -> A")
    gated.step("b", "In A? -> B")
    gated.step("c", "In -> C")
    gated.step("join", "A B C -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        assert await settled(run, "c") == ["a", "c"]
        gated.finish("a")
        assert (await ending(client, run)).result.text == "join(a(),b(,a()),c())"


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


async def test_fallback_starts_while_the_others_go_on_and_their_outputs_are_kept(serving):
    gated = Gated("a")
    gated.step("a", "In -> A")
    gated.step("c", "In -> C")
    gated.step("b", "C -> B", fails)
    gated.step("other_b", "In -> B", cost=5)
    gated.step("join", "A B C -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("other_b ended")
        gated.finish("a")
        outcome = await ending(client, run)
    assert set(gated.runs.values()) == {1} and steps(outcome) == ["a", "c", "b!", "other_b", "join"]
    assert outcome.trace.plans[1].reason == "b failed: OSError: down"


async def test_step_that_a_branch_makes_needless_does_not_change_the_result(serving):
    gated = Gated("check")
    gated.step("check", "In -> Fine Bad", lambda _: "Bad")
    gated.step("draft", "In -> Draft")
    gated.step("send", "Fine Draft -> Out")
    gated.step("refuse", "Bad -> Out", cost=3)
    gated.step("apologise", "Bad Draft -> Out", cost=2.5)  # Cheaper than refuse only if the draft counted as free.
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await settled(run, "draft")
        gated.finish("check")
        outcome = await ending(client, run)
    assert outcome.result.text == "refuse(check())"
    assert [(s.action, s.discarded) for s in outcome.trace.steps if s.discarded] == [
        ("draft", "the goal was reached without it")
    ]


async def test_branch_of_a_later_step_is_followed_before_an_earlier_step_ends(serving):
    gated = Gated("a")
    gated.step("a", "In -> A")
    gated.step("b", "In -> B Odd", lambda _: "Odd")
    gated.step("mend", "Odd -> B")
    gated.step("join", "A B -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("mend ended")
        gated.finish("a")
        outcome = await ending(client, run)
    assert [(p.actions, getattr(p, "reason", None)) for p in outcome.trace.plans[1:]] == [
        (("a", "mend", "join"), "b returned Odd, not B")
    ]
    assert set(gated.runs.values()) == {1}


async def test_question_that_is_no_longer_needed_is_withdrawn(serving):
    gated = Gated("check refuse")
    gated.step("check", "In -> Fine Bad", lambda _: "Bad")

    @gated.agent.question(Notes)
    def ask() -> str:
        return "Any notes?"

    gated.types["Notes"] = Notes
    gated.step("send", "Fine Notes -> Out")
    gated.step("refuse", "Bad -> Out", cost=9)
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await request_of(run)
        gated.finish("check")
        await gated.until("refuse started")
        assert await open_requests(run) == []
        gated.finish("refuse")
        outcome = await ending(client, run)
    assert (outcome.result.text, outcome.trace.requests[0].answer.verdict) == ("refuse(check())", "withdrawn")


async def test_waiting_steps_hold_no_slot_and_are_answered_in_any_order(serving):
    gated = Gated(max_parallel=2)
    for name in "abc":
        gated.step(name, f"In -> {name.upper()}", approval=True)
    gated.step("d", "In -> D")
    gated.step("join", "A B C D -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("d ended")
        for request in reversed(await open_requests(run)):
            await run.approve(request.id)
            await gated.until(f"{request.name} ended")
        assert isinstance(await ending(client, run), Completed)
    assert [entry[0] for entry in gated.log[::2]] == list("dcbaj")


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


async def test_mailbox_shows_what_has_been_posted_ahead_of_its_turn(serving):
    gated = Gated("a")
    gated.types["Notes"] = Notes
    gated.step("a", "In -> A")
    gated.step("b", "In -> Notes")

    @gated.agent.action
    def read(notes: Notes, ctx: Context) -> Report:
        gated.finish("a")
        return Report(text=ctx.mailbox.last(Notes).text)

    gated.types["Report"] = Report
    gated.step("join", "A Report -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        assert (await ending(client, await client.start(agent, {}))).result.text == "join(a(),b())"


async def test_steps_share_one_budget(serving, model):
    prices = {"gpt-4o-mini": {"input": 0, "output": 1000}}
    agent, model.always = Agent("spending", max_parallel=8, budget_usd=0.5, prices=prices), writing(20)
    outputs = [Gated().type(f"Part{n}") for n in range(6)]
    for output in outputs:

        def body(output=output):
            async def spend(ask: Ask, ctx: Context):
                for _ in range(50):
                    await ctx.llm.chat("more")
                return output()

            return spend

        agent.action(name=f"make {output.__name__}", inputs=[Ask], output=output)(body())
    agent.action(name="join", inputs=outputs, output=Report)(lambda *_: Report())
    agent.goal("done", Report)
    async with serving(agent) as client:
        outcome = await ending(client, await client.start(agent, Ask()))
    assert isinstance(outcome, Failed) and "budget" in outcome.reason
    assert 0 < outcome.usage.cost_usd <= 0.5 and len({step.number for step in outcome.trace.steps if step.calls}) > 1


async def test_steps_that_ended_early_are_carried_into_the_next_execution(serving, monkeypatch):
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: True)
    gated = Gated("a")
    gated.step("first", "In -> First")
    gated.step("a", "First -> A")
    gated.step("b", "In -> B")
    gated.step("after_b", "B -> C")
    gated.step("join", "A C -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("after_b ended")
        gated.finish("a")
        outcome = await ending(client, run)
        assert len(await executions(client, run)) >= 3
    assert outcome.result.text == "join(a(first()),after_b(b()))" and set(gated.runs.values()) == {1}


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
