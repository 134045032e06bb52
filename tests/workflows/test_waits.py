"""Waits for messages, time-outs that the planner routes on, and sleeps."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel
from temporalio.api.sdk.v1 import WorkflowMetadata

from goalward import Agent, Completed, Expression, GoalwardError, Stuck, analysis, tool
from goalward.errors import DefinitionError, RunIsOver
from goalward.workflows.capacity import Capacity
from support.gates import Gated
from support.messages import Ask, Notes, Report, one_action
from support.waiting import executions, failed_checks, replay, request_of, reset, steps, until


class Payment(BaseModel):
    reference: str


class Late(BaseModel):
    pass


def billing(timeout=None, otherwise=None, broken=(), **options):
    agent = Agent("billing", **options)

    @agent.wait(Payment, timeout=timeout, otherwise=otherwise)
    def payment(ask: Ask) -> str:
        return f"Waiting for {ask.text} to be paid"

    @agent.action
    def thank(payment: Payment) -> Report:
        return Report(text=payment.reference if not broken else 1 / 0)

    if otherwise:
        agent.action(name="write_off", cost=5, inputs=[Late], output=Report)(lambda late: Report(text="lost"))
    agent.goal("done", Report)
    return agent


async def test_waiting_run_shows_what_for_until_when_and_how_to_end_the_wait(serving, processes):
    async with serving(agent := billing(timedelta(days=3), Late)) as client:
        run = await client.start(agent, Ask(text="invoice 7"))
        request = await request_of(run)
        details = (
            await run._handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
        ).current_details
        assert await run.activities() == []
        for answer in (run.approve(), run.answer({"reference": "p"}), run.deny()):
            with pytest.raises(GoalwardError, match="send it a Payment"):
                await answer
    until_when = f"until {request.deadline:%Y-%m-%d %H:%M:%S} UTC"
    assert timedelta(days=2.99) < request.deadline - datetime.now(UTC) <= timedelta(days=3)
    assert "temporal workflow signal --name Payment" in details and until_when in details.replace("\\", "")
    for command in (["runs", "--waiting"], ["trace", run.id]):
        shown = " ".join((await processes.goalward(*command)).stdout.replace("│", "").split())
        assert f"""goalward send {run.id} Payment '{{"reference": …}}'""" in shown and until_when in shown
    wrong = await processes.goalward("send", run.id, "Paymnet", "{}")
    assert wrong.returncode and 'Did you mean "Payment"' in wrong.stderr
    assert (await processes.goalward("send", run.id, "Payment", '{"reference": "p-1"}')).returncode == 0
    async with serving(agent) as client:
        outcome = await client.get_run(run.id).outcome()
        await replay(client, run)
        with pytest.raises(RunIsOver, match="already ended as completed"):
            await client.get_run(run.id).send(Payment(reference="p-2"))
    assert (outcome.result, steps(outcome), failed_checks(outcome.trace)) == ({"text": "p-1"}, ["payment", "thank"], [])


async def test_early_messages_are_kept_in_order_repeats_dropped_and_misfits_noted(serving, client, processes):
    agent = Agent("twice")

    @agent.wait(Payment)
    def first(ask: Ask) -> str:
        return "The first"

    agent.action(name="note", inputs=[Payment], output=Notes)(lambda payment: Notes(text=payment.reference))

    class Second(Payment):
        pass

    @agent.wait(Second)
    def second(notes: Notes) -> str:
        return "The second"

    agent.action(name="sum", inputs=[Notes, Second], output=Report)(lambda a, b: Report(text=a.text + b.reference))
    agent.goal("done", Report)
    run = await client.start(agent, Ask())

    async def signal(name, *inputs):
        inputs = [word for text in inputs for word in ("--input", text)]
        done = await processes.temporal("workflow", "signal", "--workflow-id", run.id, "--name", name, *inputs)
        assert done.returncode == 0, done.stderr

    await signal("Payment", '{"refrence": "typo"}', '"hook-1"')
    await signal("Paymnet", "{}")
    await signal("Payment", "{}", "[1]")
    await signal("Payment", '{"reference": "a"}', '"hook-1"')
    await run.send(Payment(reference="again"), id="hook-1")
    await run.send({"reference": "b" * 300_000}, type="Second")
    async with serving(agent):
        outcome = await run.outcome()
    assert outcome.result.text == "a" + "b" * 300_000
    reasons = [
        'Did you mean "reference"',
        'Did you mean "Payment"',
        "and then perhaps an id",
        None,
        "has come before",
        None,
    ]
    for sent, reason in zip(outcome.trace.messages, reasons, strict=True):
        assert reason in sent.dropped if reason else sent.dropped is None


@pytest.mark.slow
async def test_time_out_posts_otherwise_or_else_fails_the_step(run):
    outcome = await run(billing(0.05, Late), Ask())
    assert (outcome.result.text, outcome.trace.plans[1].reason) == ("lost", "payment returned Late, not Payment")
    outcome = await run(billing(0.05), Ask())
    assert isinstance(outcome, Stuck) and outcome.trace.steps[0].error == "no Payment came within 0.05 s"


async def test_question_takes_otherwise_too_and_a_denial_still_ends_the_run(serving):
    def asking(timeout):
        agent = Agent("asking")
        agent.question(Notes, timeout=timeout, otherwise=Late, name="ask")(lambda: "Notes?")
        agent.action(name="use", inputs=[Notes | Late], output=Report)(lambda got: Report(text=type(got).__name__))
        agent.goal("done", Report)
        return agent

    async with serving(agent := asking(0.05)) as client:
        assert (await (await client.start(agent)).outcome()).result.text == "Late"
    async with serving(agent := asking(600)) as client:
        await (run := await client.start(agent)).deny((await request_of(run)).id)
        assert "ask was denied" in (await run.outcome()).reason


@pytest.mark.parametrize("again", ["retry", "retry from 1", "reset"])
async def test_message_is_not_lost_when_the_run_is_done_again(serving, processes, again):
    async with serving(agent := billing(broken=(broken := [True]))) as client:
        run = await client.start(agent, Ask())
        await run.send(Payment(reference="p-1"), id="hook")
        assert isinstance(await run.outcome(), Stuck)
        broken.clear()
        if again == "reset":
            run = await reset(processes, client, run)
        else:
            run = await client.retry(run.id, from_step=1 if "from" in again else None)
        assert (await run.outcome()).result == {"text": "p-1"}


@pytest.mark.slow
async def test_wait_holds_up_no_other_step_and_outlives_continue_as_new(serving, monkeypatch):
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: True)
    gated = Gated(max_parallel=2)
    gated.agent.wait(Payment, timeout=600, otherwise=Late, name="payment")(lambda: "Pay")
    gated.types["Payment"] = Payment
    gated.step("a", "In -> A")
    gated.step("b", "A -> B")
    gated.agent.action(name="join", inputs=[Payment, gated.type("B")], output=Report)(
        lambda p, b: Report(text=p.reference)
    )
    gated.agent.goal("done", Report)
    async with serving(gated.agent) as client:
        run = await client.start(gated.agent, {})
        await gated.until("b ended")
        await run.send(Payment(reference="p-1"))
        outcome = await run.outcome()
        assert len(await executions(client, run)) >= 3
        await replay(client, run)
    assert (outcome.result.text, len(outcome.trace.requests), failed_checks(outcome.trace)) == ("p-1", 1, [])


async def test_parent_of_a_waiting_sub_run_holds_no_worker_and_cancels_it(serving):
    child = billing()
    async with serving(agent := one_action(lambda ctx: ctx.run(child, Ask()))) as client:
        run = await client.start(agent, Ask())

        async def is_set_aside():
            return (await run.trace()).status == "waiting" and not await run.activities()

        await until(is_set_aside)
        await run.cancel()
        assert (await run.outcome()).trace.steps[0].sub_runs[0].trace.status == "cancelled"


def test_analysis_covers_both_branches():
    agent = billing(60, Late)
    assert analysis.check(agent).passes(strict=True)
    assert str(analysis.route_without(agent, reaching="done", without="thank").route) == "payment → write_off"


@pytest.mark.parametrize(
    ("options", "says"),
    [({"otherwise": Late}, "add timeout="), ({"timeout": 1, "otherwise": Payment}, "needs no arguments")],
)
def test_otherwise_that_cannot_work_is_refused(options, says):
    with pytest.raises(DefinitionError, match=says):
        Agent("mistaken").wait(Notes, name="wait", **options)(lambda: "text")


noted = []


@tool
async def note(text: str, after: float = 0) -> None:
    await asyncio.sleep(after)
    noted.append((text, datetime.now(UTC)))


@pytest.mark.slow
async def test_sleep_holds_no_worker_outlives_a_restart_and_is_outside_the_time_out(serving):
    async def body(ctx):
        await ctx.call(note, text="before")
        await ctx.sleep(datetime.now(UTC) + timedelta(seconds=10))  # Another time whenever the body starts again.
        await ctx.call(note, text="after")

    noted.clear()
    async with serving(agent := one_action(body, action={"timeout": 8})) as client:
        run = await client.start(agent, Ask())

        async def sleeps():
            return (delay := (await run.trace()).delay) and not await run.activities() and delay

        assert (await until(sleeps)).startswith("work sleeps until 20")
    async with serving(agent) as client:
        outcome = await client.get_run(run.id).outcome()
        await replay(client, run)
    (_, before), (_, after) = noted
    assert isinstance(outcome, Completed) and after - before >= timedelta(seconds=10) and len(outcome.trace.delays) == 1


@pytest.mark.slow
async def test_gathered_sleeps_keep_their_own_lengths_when_the_body_starts_again(run):
    async def branch(ctx, name, first, seconds):
        await ctx.call(note, text=f"{name} began", after=first)
        await ctx.sleep(seconds)
        await ctx.call(note, text=f"{name} woke")

    noted.clear()
    await run(one_action(lambda ctx: asyncio.gather(branch(ctx, "long", 0.5, 4), branch(ctx, "short", 0, 1.5))), Ask())
    at = dict(noted)
    assert at["long woke"] - at["long began"] >= timedelta(seconds=4) and at["short woke"] < at["long woke"]


async def test_cancel_ends_a_sleep(serving):
    async with serving(agent := one_action(lambda ctx: ctx.sleep(timedelta(days=9)))) as client:
        run = await client.start(agent, Ask())

        async def sleeps():
            return (await run.trace()).delay

        await until(sleeps)
        await run.cancel()
        assert (await run.outcome()).status == "cancelled"


@pytest.mark.parametrize(
    ("duration", "says"),
    [(datetime(2030, 1, 1), "with a time zone"), ("1h", "takes seconds"), (float("nan"), "up to ten years")],
)
async def test_sleep_refuses_what_is_no_time(run, duration, says):
    assert says in (await run(one_action(lambda ctx: ctx.sleep(duration)), Ask())).reason


async def test_message_that_a_discarded_wait_took_goes_to_the_wait_that_counts(serving):
    gated = Gated("check")
    gated.step("check", "In -> Fine Bad", lambda _: "Bad")
    gated.step("fix", "Bad -> Fix")
    gated.step("accept", "Fix -> Fine")

    def payment(fix) -> str:
        return "Pay"

    payment.__annotations__["fix"] = gated.type("Fix") | None
    gated.agent.wait(Payment, cost=2)(payment)
    gated.agent.action(name="ship", inputs=[gated.type("Fine"), Payment], output=Report)(
        lambda _, p: Report(text=p.reference)
    )
    gated.agent.goal("done", Report)
    async with serving(gated.agent) as client:
        run = await client.start(gated.agent, {})
        await run.send(Payment(reference="p-1"))

        async def is_taken():
            return any(step.output for step in (await run.trace()).steps)

        await until(is_taken)
        gated.finish("check")
        outcome = await run.outcome()
    assert outcome.result.text == "p-1" and [s.action for s in outcome.trace.steps if s.discarded] == ["payment"]


@pytest.mark.slow
async def test_new_sleep_does_not_take_that_of_a_branch_that_is_slow_to_reach_its_own(run):
    async def twice(ctx):
        await ctx.call(note, text="began")
        await ctx.sleep(1)
        await ctx.sleep(4)
        await ctx.call(note, text="woke")

    async def slow(ctx):
        await asyncio.sleep(0.15)
        await ctx.sleep(2)

    noted.clear()
    await run(one_action(lambda ctx: asyncio.gather(twice(ctx), slow(ctx))), Ask())
    assert dict(noted)["woke"] - dict(noted)["began"] >= timedelta(seconds=5)


@pytest.mark.slow
async def test_sleep_two_sub_runs_down_holds_no_worker_above(serving):
    leaf = one_action(lambda ctx: ctx.sleep(3600), name="leaf")
    middle = one_action(lambda ctx: ctx.run(leaf, Ask()), name="above-leaf")
    async with serving(top := one_action(lambda ctx: ctx.run(middle, Ask()))) as client:
        run = await client.start(top, Ask())

        async def is_set_aside():
            return any(step.sub_runs for step in (await run.trace()).steps) and not await run.activities()

        await until(is_set_aside)
        await run.cancel()
        assert (await run.outcome()).status == "cancelled"


async def test_message_is_not_put_down_to_whoever_approved_before(serving):
    agent = Agent("approved-then-paid")
    agent.action(name="send", inputs=[Ask], output=Notes, approval=True)(lambda _: Notes())
    agent.wait(Payment, name="payment", requires=[Expression(Notes, "text == ''")])(lambda: "Pay")
    agent.goal("paid", Payment)
    async with serving(agent) as client:
        await request_of(run := await client.start(agent, Ask()))
        await run.approve(by="ana")
        await request_of(run)
        await run.send(Payment(reference="p-1"))
        assert [asked.answer.by for asked in (await run.outcome()).trace.requests] == ["ana", None]
