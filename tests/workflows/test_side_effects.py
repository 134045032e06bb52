"""Side effects, their undos, and carrying on after a fix."""

import asyncio
import threading

import httpx2
import pytest
from pydantic import BaseModel

from goalward import Agent, Completed, Context, Escalate, Failed, GoalwardError, NotApplied, Retry, Stuck, tool
from goalward.examples import refund
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import failed_checks, reset, steps, until


class Flight(BaseModel):
    key: str


class Hotel(BaseModel):
    key: str


@tool(side_effect=True)
def pay(order: str, amount: float, ctx: Context, note: str = "") -> str:
    body, key = {"id": order, "amount": amount}, {"Idempotency-Key": ctx.idempotency_key}
    return httpx2.post(f"{refund.SHOP}/refunds", json=body, headers=key).raise_for_status().json()["payment_id"]


async def chat_and_pay(ctx):
    return (await ctx.llm.chat("refund it", tools=[pay])).text


async def test_model_that_repeats_a_side_effect_pays_once(run, model, shop):
    same = [tool_call("pay", "1", order="A", amount=40), tool_call("pay", "2", amount=40.0, order="A", note="")]
    model.say(same, [tool_call("pay", "3", order="A", amount="40"), tool_call("pay", "4", order="B", amount=40)], "ok")
    await run(one_action(chat_and_pay), Ask())
    results = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert ([text.rpartition("\n")[2] for text in results], len(shop.keys)) == (["pay-1"] * 3 + ["pay-2"], 2)
    assert sum(text.startswith("Not run again: pay") for text in results) == 2


@pytest.mark.slow
async def test_tool_with_an_unknown_outcome_fails_the_run_before_the_model_can_try_again(run, model, shop):
    shop.faults.extend([502] * 3)
    model.always = [tool_call("pay", order="A", amount=40)]
    outcome = await run(one_action(chat_and_pay), Ask())
    assert isinstance(outcome, Failed) and "the outcome of the tool pay is unknown" in outcome.reason
    assert (len(model.requests), len(shop.ledger)) == (1, 1)


def two_ways(error, **options):
    agent, tries = Agent("two-ways"), []

    @agent.action(side_effect=True, idempotent=True, **options)
    async def card(ask: Ask) -> Report:
        tries.append("card")
        raise await asyncio.Event().wait() if error is None else error

    agent.action(name="bank", cost=2, inputs=[Ask], output=Report)(lambda ask: tries.append("bank") or Report())
    agent.goal("paid", Report)
    return agent, tries


@pytest.mark.parametrize(
    ("error", "options", "expected"),
    [
        (NotApplied("declined"), {}, ["card", "bank"]),
        (NotApplied("declined"), {"supervision": Retry(2, 0)}, ["card", "card", "bank"]),
        (OSError(), {"supervision": Retry(2, 0)}, ["card", "card"]),
        (None, {"supervision": Retry(2, 0), "timeout": 0.5}, ["card", "card"]),
        (OSError(), {"supervision": Escalate()}, ["card"] * 3),
    ],
)
async def test_only_not_applied_is_planned_around(run, model, error, options, expected):
    agent, tries = two_ways(error, **options)
    outcome = await run(agent, Ask())
    assert (tries, type(outcome), model.requests) == (expected, Completed if "bank" in expected else Failed, [])


class Trip:
    """Think (a model call), book a flight, book a hotel, then confirm, which fails until it is fixed."""

    def __init__(self, undo=True):
        self.agent, self.log, self.keys, self.broken = Agent("trip"), [], [], {"confirm"}
        self.gate = threading.Event()
        self.gate.set()

        def do(name, ctx):
            self.log.append(name)
            if name in self.broken:
                raise GoalwardError(f"{name} is broken")
            self.keys.append(ctx.idempotency_key)
            return ctx.idempotency_key

        def cancel_flight(flight: Flight, notes: Notes, ctx: Context):
            assert flight.key in self.keys and notes.text == "idea"
            do("cancel flight", ctx)

        async def cancel_hotel(ctx: Context):
            do("cancel hotel", ctx)

        @self.agent.action
        async def think(ask: Ask, ctx: Context) -> Notes:
            return Notes(text=(await ctx.llm.chat("think")).text)

        @self.agent.action(side_effect=True, undo=cancel_flight if undo else None)
        def flight(notes: Notes, ctx: Context) -> Flight:
            return Flight(key=do("flight", ctx))

        @self.agent.action(side_effect=True, undo=cancel_hotel if undo else None)
        def hotel(flight: Flight, ctx: Context) -> Hotel:
            key = do("hotel", ctx)
            self.gate.wait(60)
            return Hotel(key=key)

        @self.agent.action
        def confirm(hotel: Hotel, ctx: Context) -> Report:
            return Report(text=do("confirm", ctx))

        self.agent.goal("booked", Report)


@pytest.fixture
def thinking(model):
    model.always = "idea"
    return model


@pytest.mark.parametrize(("supervision", "ending"), [("replan", Stuck), ("fail", Failed)])
async def test_side_effects_are_undone_in_reverse_order(run, thinking, supervision, ending):
    trip = Trip()
    outcome = await run(trip.agent, Ask(), supervision=supervision)
    assert type(outcome) is ending and trip.log[3:] == ["cancel hotel", "cancel flight"]
    assert [step.status for step in outcome.trace.steps] == ["completed", "undone", "undone", "failed"]
    assert len(set(trip.keys)) == 4


async def test_undo_that_fails_is_reported_and_stops_no_other(run, thinking):
    trip = Trip()
    trip.broken.add("cancel hotel")
    outcome = await run(trip.agent, Ask())
    assert "undoing hotel failed (cancel hotel is broken)" in outcome.reason and trip.log[-1] == "cancel flight"


async def test_cancel_lets_a_running_side_effect_finish_and_then_undoes_it(serving, thinking):
    trip = Trip()
    trip.gate.clear()
    async with serving(trip.agent) as client:
        run = await client.start(trip.agent, Ask())
        await until(lambda: "hotel" in trip.log)
        await run.cancel()
        trip.gate.set()
        assert (await run.outcome()).trace.status == "cancelled"
    assert trip.log == ["flight", "hotel", "cancel hotel", "cancel flight"]


async def test_cancel_during_a_last_effect_that_has_no_undo_comes_too_late(serving):
    agent, log, may_finish = Agent("too-late"), [], threading.Event()
    agent.goal("done", Report)

    @agent.action(side_effect=True, undo=lambda: log.append("release"))
    def reserve(ask: Ask) -> Notes:
        return Notes()

    @agent.action(side_effect=True)
    def pay(notes: Notes) -> Report:
        log.append("pay")
        may_finish.wait(60)
        return Report(text="paid")

    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await until(lambda: log)
        await run.cancel()
        may_finish.set()
        outcome = await run.outcome()
    assert (outcome.status, outcome.result, log) == ("completed", Report(text="paid"), ["pay"])


async def test_undo_goes_on_with_another_worker(serving, thinking):
    trip = Trip()
    trip.gate.clear()
    async with serving(trip.agent) as client:
        run = await client.start(trip.agent, Ask())
        await until(lambda: "hotel" in trip.log)
    await run.cancel()
    trip.gate.set()
    async with serving(trip.agent):
        await run.outcome()
    assert trip.log[-2:] == ["cancel hotel", "cancel flight"]


async def failed_trip(client, trip):
    await (run := await client.start(trip.agent, Ask())).outcome()
    trip.broken.clear()
    trip.log.clear()
    return run


async def test_retry_keeps_what_stands(serving, thinking, processes):
    trip = Trip(undo=False)
    async with serving(trip.agent) as client:
        run = await failed_trip(client, trip)
        assert "done and not undone: flight, hotel" in (await run.outcome()).reason
        with pytest.raises(GoalwardError, match="hotel, is a side effect that stands; retry from step 4"):
            await client.retry(run.id, from_step=2)
        assert (await processes.goalward("retry", run.id)).returncode == 0
        trace = await client.get_run(run.id).trace()
        assert (await client.get_run(trace.retry_of).trace()).status == "stuck"
        with pytest.raises(GoalwardError, match="is completed"):
            await client.retry(run.id)
    assert (trip.log, len(thinking.requests), trace.usage.input_tokens) == (["confirm"], 1, 30)
    assert [step.kept for step in trace.steps] == [True, True, True, False]
    assert failed_checks(trace) == []


@pytest.mark.parametrize("how", ["retry", "retry from 1", "reset before confirm", "reset before flight"])
async def test_undone_effects_are_done_again_under_new_keys(serving, thinking, processes, how):
    trip = Trip()
    async with serving(trip.agent) as client:
        run = await failed_trip(client, trip)
        if how.startswith("retry"):
            again = await client.retry(run.id, from_step=1 if "from" in how else None)
        else:
            again = await reset(processes, client, run, how.split()[-1])
        outcome = await again.outcome()
    assert isinstance(outcome, Completed) and trip.log == ["flight", "hotel", "confirm"]
    assert len(set(trip.keys)) == len(trip.keys) == 7
    assert len(thinking.requests) == (2 if "from" in how else 1)
    assert failed_checks(outcome.trace) == []


async def test_retry_after_an_unknown_outcome_uses_the_same_key(serving, model, shop):
    model.always = {"order_id": "A-1042"}
    shop.faults.extend([502] * 2)
    async with serving(refund.agent) as client:
        run = await client.start(refund.agent, {"text": "x"}, supervision=Retry(1))
        for _ in range(2):
            assert isinstance(await run.outcome(), Failed)
            run = await client.retry(run.id)
        outcome = await run.outcome()
    assert (steps(outcome), len(shop.keys), len(shop.ledger)) == (["read_claim", "look_up_order", "pay"], 3, 1)
