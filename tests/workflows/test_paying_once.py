"""The less obvious ways to pay twice, or to lose track of a payment."""

import asyncio
import itertools

import pytest
from temporalio.converter import PayloadCodec

from goalward import Agent, Completed, Context, Failed, NotApplied, Retry, tool
from goalward.examples import refund
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import request_of, reset, steps, until

ledger, faults = [], []


@pytest.fixture(autouse=True)
def empty_books():
    ledger.clear()
    faults.clear()


def fail_if_due():
    if faults and (fault := faults.pop(0)):
        raise fault


@tool(side_effect=True)
def card(amount: int) -> str:
    fail_if_due()
    ledger.append("card")
    return "paid"


@tool(side_effect=True, approval=True)
def wire(amount: int, memo: str = "") -> str:
    ledger.append("wire")
    return "paid"


async def set_aside(run):
    request = await request_of(run)

    async def idle():
        return not await run.activities()

    await until(idle)
    return request


@pytest.mark.parametrize("then_fail", [False, True])
async def test_body_that_runs_again_does_not_return_to_a_way_that_it_gave_up(serving, then_fail):
    faults.extend([NotApplied("busy"), OSError() if then_fail else None])

    async def pay(ctx):
        try:
            await ctx.call(card, amount=5)
        except NotApplied:
            await ctx.call(wire, amount=5)
        fail_if_due()

    async with serving(agent := one_action(pay, supervision=Retry(2, 0))) as client:
        run = await client.start(agent, Ask())
        await run.approve((await set_aside(run)).id)
        assert isinstance(await run.outcome(), Completed)
    assert ledger == ["wire"]


@pytest.mark.slow
async def test_retried_action_tries_its_failed_tool_again(run):
    faults.append(NotApplied("busy"))
    outcome = await run(one_action(lambda ctx: ctx.call(card, amount=5), supervision=Retry(2, 0)), Ask())
    assert (type(outcome), ledger) == (Completed, ["card"])


async def test_equal_calls_that_wait_for_a_declined_one_pay_once(run, model):
    faults.append(NotApplied("busy"))
    model.say([tool_call("card", name, amount=5) for name in "abc"], "done")
    outcome = await run(one_action(lambda ctx: ctx.llm.chat("pay", tools=[card])), Ask())
    assert (type(outcome), ledger) == (Completed, ["card"])


def two_ways():
    agent = Agent("two-ways")

    @agent.action(side_effect=True, supervision=Retry(1, 0))
    def by_card(ask: Ask) -> Report:
        return Report(text=card(5))

    @agent.action(side_effect=True, supervision=Retry(1, 0), cost=2)
    def by_bank(ask: Ask, ctx: Context) -> Report:
        ledger.append(ctx.idempotency_key)
        fail_if_due()
        return Report()

    agent.goal("paid", Report)
    return agent


@pytest.mark.parametrize("not_applied", [False, True])
async def test_retry_settles_an_unknown_outcome_unless_a_person_vouches(serving, not_applied):
    faults.extend([NotApplied("busy"), OSError("502"), NotApplied("speaks for this attempt alone")])
    async with serving(agent := two_ways()) as client:
        await (run := await client.start(agent, Ask())).outcome()
        assert "by_bank is unknown" in (await (await client.retry(run.id)).outcome()).reason
        outcome = await (await client.retry(run.id, not_applied=not_applied)).outcome()
    assert steps(outcome) == ["by_card" if not_applied else "by_bank"]
    assert ledger == [ledger[0], ledger[0], "card" if not_applied else ledger[0]]


@pytest.mark.slow
async def test_payment_whose_result_cannot_be_recorded_is_not_planned_around(serving):
    class Unlucky(PayloadCodec):
        async def encode(self, payloads):
            if any(b'"text":"paid"' in payload.data for payload in payloads):
                raise OSError("the key service is down")
            return list(payloads)

        async def decode(self, payloads):
            return list(payloads)

    async with serving(agent := two_ways(), codec=Unlucky()) as client:
        outcome = await (await client.start(agent, Ask())).outcome()
    assert "by_card is unknown" in outcome.reason and set(ledger) == {"card"}


@tool(side_effect=True)
def reserve(city: str, ctx: Context) -> str:
    ledger.append(ctx.idempotency_key)
    return city


def is_booked(notes: Notes) -> bool:
    return True


@pytest.mark.parametrize("how", ["retry", "reset"])
async def test_undone_step_books_again_through_its_tool_before_anything_is_charged(serving, processes, how):
    agent = Agent("trip")

    @agent.action(side_effect=True, undo=lambda: ledger.append("cancel"))
    async def book(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=await ctx.call(reserve, city="Oslo"))

    @agent.action(side_effect=True, requires=[is_booked])
    def charge(notes: Notes) -> Report:
        return Report(text=card(5))

    agent.goal("done", Report)
    faults.append(NotApplied("busy"))
    async with serving(agent) as client:
        await (run := await client.start(agent, Ask())).outcome()
        again = await (client.retry(run.id) if how == "retry" else reset(processes, client, run, "charge"))
        assert steps(await again.outcome()) == ["book!", "book", "charge"][how == "retry" :]
    first, cancel, second, charged = ledger
    assert (cancel, charged) == ("cancel", "card") and first != second


async def test_sub_run_with_a_key_pays_once_however_its_input_is_worded(serving, model, shop):
    model.always, wordings = {"order_id": "A-1042"}, itertools.count()
    faults.append(OSError("a bug"))

    async def delegate(ctx):
        await ctx.run(refund.agent, {"text": f"wording {next(wordings)}"}, key="A-1042")
        fail_if_due()

    async with serving(agent := one_action(delegate)) as client:
        first = await (run := await client.start(agent, Ask())).outcome()
        assert isinstance(await (await client.retry(run.id, from_step=1)).outcome(), Completed)
        assert (await run.trace()).steps[0].sub_runs == first.trace.steps[0].sub_runs
    assert (len(shop.keys), len(shop.ledger)) == (2, 1)


booking = Agent("held-booking")


@booking.action(side_effect=True, undo=lambda: ledger.append("cancel"))
def hold(ask: Ask, ctx: Context) -> Notes:
    ledger.append(ctx.idempotency_key)
    return Notes()


@booking.action(approval=True)
def confirm(notes: Notes) -> Report:
    return Report()


booking.goal("done", Report)


async def waiting_sub_run(client, run):
    async def started():
        return [sub.run for step in (await run.trace()).steps for sub in step.sub_runs]

    sub_run = client.get_run((await until(started))[0])
    return sub_run, await request_of(sub_run)


async def test_reset_stops_the_open_sub_run_before_it_starts_another(serving, processes):
    async with serving(agent := one_action(lambda ctx: ctx.run(booking, Ask()))) as client:
        await waiting_sub_run(client, run := await client.start(agent, Ask()))
        sub_run, request = await waiting_sub_run(client, run := await reset(processes, client, run))
        await sub_run.approve(request.id)
        assert isinstance(await run.outcome(), Completed)
    first, cancel, second = ledger
    assert cancel == "cancel" and first != second


async def test_terminated_sub_run_is_not_planned_around(serving):
    agent = one_action(lambda ctx: ctx.run(booking, Ask()))
    agent.action(name="way_around", cost=9, inputs=[Ask], output=Report)(lambda ask: Report())
    async with serving(agent) as client:
        sub_run, _ = await waiting_sub_run(client, run := await client.start(agent, Ask()))
        await client.connection.temporal.get_workflow_handle(sub_run.id).terminate()
        outcome = await run.outcome()
    assert (type(outcome), steps(outcome)) == (Failed, ["work!"])


@pytest.mark.parametrize("ending", ["budget", "cancelled"])
async def test_other_ending_does_not_hide_an_effect_that_may_have_happened(serving, model, ending):
    def pay_then(ctx):
        ledger.append(ctx.idempotency_key)
        return ctx.llm.chat("receipt") if ending == "budget" else ctx.call(wire, amount=1)

    async with serving(agent := one_action(pay_then, action={"side_effect": True})) as client:
        run = await client.start(agent, Ask(), budget_usd=0)
        if ending == "cancelled":
            await set_aside(run)
            await run.cancel()
        reason = (await run.outcome()).reason
    assert ending in reason and f"idempotency key {ledger[0]}" in reason


async def test_long_argument_does_not_push_the_amount_out_of_an_approval(serving):
    async with serving(agent := one_action(lambda ctx: ctx.call(wire, memo="x" * 9000, amount=987654))) as client:
        request = await request_of(run := await client.start(agent, Ask()))
        await run.deny(request.id)
        await run.outcome()
    assert '"amount": 987654' in request.text and "8,000 more characters not shown" in request.text


@pytest.mark.slow
async def test_approvals_in_a_loop_take_a_linear_number_of_updates_and_signals(serving):
    async def pay_all(ctx):
        for amount in range(8):
            await ctx.call(wire, amount=amount)

    async with serving(agent := one_action(pay_all)) as client:
        run = await client.start(agent, Ask())
        for _ in range(8):
            await run.approve((await set_aside(run)).id)
        await run.outcome()
        history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
    updates = sum(event.HasField("workflow_execution_update_accepted_event_attributes") for event in history.events)
    signals = sum(event.HasField("workflow_execution_signaled_event_attributes") for event in history.events)
    assert len(ledger) == updates == 8 and signals <= 4 * 8


async def test_cron_workflow_is_refused_since_its_firings_would_share_keys(serving, queue):
    async with serving(agent := one_action(lambda ctx: asyncio.sleep(0))) as client:
        temporal = client.connection.temporal
        first = await temporal.start_workflow(agent.name, {}, id=queue, task_queue=queue, cron_schedule="@every 1s")
        outcome = await client.get_run(f"{queue}@{first.result_run_id}").outcome()
        await temporal.get_workflow_handle(queue).terminate()
    assert "use a Temporal Schedule" in outcome.reason
