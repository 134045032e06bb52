"""A subclass's fields and a time's zone arrive whole, or the place is named."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr

from goalward import Agent, Context, ToolError, tool
from goalward.authoring.serialization.list_types import list_of
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from support.messages import Ask, one_action

BERLIN = datetime(2026, 3, 28, 9, tzinfo=ZoneInfo("Europe/Berlin"))


class Payment(BaseModel):
    amount: int = 1


class Card(Payment):
    last_digits: str = "4242"


class Cash(Payment):
    """It adds no field."""


class Order(BaseModel):
    paid: Payment = Payment()
    earlier: dict[str, list[Payment]] = {}
    either: Card | Payment = Card()


@pytest.mark.parametrize(
    ("order", "place"), [(Order(paid=Card()), "paid"), (Order(earlier={"may": [Payment(), Card()]}), "earlier.may.1")]
)
def test_subclass_that_would_lose_a_field_is_refused(order, place):
    with pytest.raises(
        Invalid, match=f"Order has at {place} a Card where a Payment is declared, and would lose last_d"
    ):
        message_type(Order).encode(order)


def test_subclass_that_loses_nothing_is_taken():
    kind = message_type(Order)
    assert kind.decode(kind.encode(Order(paid=Cash(), either=Card())).data) == Order(either=Card())


class Login(BaseModel):
    password: SecretStr | None = None
    iban: str = Field("", exclude=True)


@tool
def give(what: str) -> Login | Order | Payment:
    made = {"secret": Login(password="hunter2"), "hidden": Login(iban="DE1"), "inner": Order(paid=Card())}
    return made[what]


@tool
def pay(order: Order) -> Payment:
    return Card()


@tool
def order() -> Order:
    return Order(paid=Card())


async def test_ctx_call_loses_and_masks_nothing(run):
    async def body(ctx):
        said = []
        calls = [(give, {"what": "secret"}), (give, {"what": "hidden"}), (order, {})]
        for one, arguments in [*calls, (pay, {"order": Order(paid=Card())}), (pay, {"order": Order()})]:
            with pytest.raises(ToolError) as error:
                await ctx.call(one, **arguments)
            said.append(str(error.value))
        return "\n".join(said)

    said = (await run(one_action(body), Ask())).result.text.split("\n")
    wanted = ["at password", '"iban" has exclude=True', "at paid a Card", '"order" has at paid', "result is a Card"]
    assert [words in text for words, text in zip(wanted, said, strict=True)] == [True] * 5, said


class Span(NamedTuple):
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Trip:
    legs: dict[str, list[Span]]
    days: frozenset[datetime]


def test_each_time_keeps_its_own_zone_in_any_container():
    paris, fixed = BERLIN.astimezone(ZoneInfo("Europe/Paris")), BERLIN.astimezone(timezone(timedelta(hours=1)))
    kind = message_type(list_of(Trip))
    data = kind.encode([Trip({"out": [Span(fixed, paris)]}, frozenset([BERLIN]))]).data
    (trip,) = kind.decode(data)
    zones = [getattr(at.tzinfo, "key", None) for at in (*trip.legs["out"][0], *trip.days)]
    assert zones == [None, "Europe/Paris", "Europe/Berlin"] and data[0]["days"] == ["2026-03-28T09:00:00+01:00"]
    assert "$zones" not in kind.encode([Trip({}, frozenset([BERLIN.astimezone(UTC)]))]).data[0]
    with pytest.raises(Invalid, match="zone would be lost"):
        message_type(RootModel[datetime]).encode(RootModel[datetime](BERLIN))


class Slot(BaseModel):
    at: datetime


class Later(Slot):
    pass


class Plan(BaseModel):
    at: datetime


class Moved(BaseModel):
    at: datetime


async def test_zone_survives_an_input_a_list_a_sub_run_and_a_result(run, queue):
    inner, agent = Agent(f"{queue}-inner"), Agent(queue)

    @inner.action
    def move(slot: Slot) -> Moved:
        return Moved(at=slot.at)

    @agent.action
    def split(plan: Plan) -> list[Slot]:
        return [Slot(at=plan.at)]

    @agent.action(each=Slot)
    async def move_each(slot: Slot, ctx: Context) -> Moved:
        return await ctx.run(inner, slot)

    @agent.action
    def next_day(moved: list[Moved]) -> Later:
        return Later(at=moved[0].at + timedelta(days=1))

    inner.goal("moved", Moved)
    agent.goal("done", Later)
    at = (await run(agent, Plan(at=BERLIN))).result.at
    assert (at.isoformat(), at.tzinfo.key) == ("2026-03-29T09:00:00+02:00", "Europe/Berlin")
