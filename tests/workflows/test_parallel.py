"""Plans whose steps overlap. Gates, not clocks, show what runs at once."""

import pytest

from goalward import Agent, Completed, Context, Failed
from goalward.workflows.capacity import Capacity
from support.gates import Gated, fails
from support.messages import Ask, Notes, Report
from support.model_server import writing
from support.parallel_runs import diamond, ending, settled
from support.waiting import executions, open_requests, request_of, steps, until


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


@pytest.mark.slow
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


@pytest.mark.slow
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
