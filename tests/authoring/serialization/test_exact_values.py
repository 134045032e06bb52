"""Digits and time zones, which plain JSON would lose, arrive whole."""

from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, TypeAdapter

from goalward import Completed, tool
from goalward.authoring.context.structured import shape_of
from goalward.authoring.serialization.validation import parse_json, validate
from goalward.replay import replay
from support.messages import Ask, one_action
from support.model_server import tool_call
from support.waiting import request_of

LONG = ["0.123456789012345678", "12345678901234567.89", "900719925474099.31"]
BEFORE_SUMMER_TIME = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))


class Transfer(BaseModel):
    amount: Decimal
    rate: float


@pytest.mark.parametrize("number", [*LONG, "19.9", "1e-7"])
def test_json_number_reaches_a_decimal_with_all_its_digits(number):
    text, wanted = f'{{"amount": {number}, "rate": {number}}}', Transfer(amount=Decimal(number), rate=float(number))
    assert validate(TypeAdapter(Transfer), parse_json(text, "input"), "input") == wanted
    assert shape_of(Transfer).read(text) == wanted


@tool(side_effect=True)
def send(amount: Decimal) -> str:
    return f"sent {amount}"


async def test_so_does_a_number_that_a_model_gives_to_a_tool(run, model, queue):
    call = tool_call("send", "c")
    call["function"]["arguments"] = f'{{"amount": {LONG[0]}}}'
    model.say([call], "Done")

    async def body(ctx):
        await ctx.llm.chat("Send it", tools=[send])

    await run(one_action(body, queue), Ask())
    assert model.requests[-1]["messages"][-1]["content"] == f"sent {LONG[0]}"


@tool
def next_day(at: datetime, also: list[datetime]) -> list[datetime]:
    return [one + timedelta(days=1) for one in (at, *also)]


book_next_day = tool(name="book_next_day", side_effect=True)(next_day)


@pytest.mark.parametrize("called", [next_day, book_next_day])
async def test_time_keeps_its_zone_to_a_tool_and_back(run, queue, called):
    seen = []

    async def body(ctx):
        seen.extend(await ctx.call(called, at=BEFORE_SUMMER_TIME, also=[BEFORE_SUMMER_TIME]))
        (call,) = ctx.calls(called)
        seen.extend([call.result[0], call.arguments["at"] + timedelta(days=1)])

    assert isinstance(await run(one_action(body, queue), Ask()), Completed)
    assert [(one.isoformat(), one.tzinfo.key) for one in seen] == [("2027-03-28T09:00:00+02:00", "Europe/Berlin")] * 4


approved_next_day = tool(name="approved_next_day", side_effect=True, approval=True)(next_day)


async def test_zone_outlives_an_approver_s_edit_and_the_run_replays(serving, queue):
    seen = []

    async def body(ctx):
        seen[:] = await ctx.call(approved_next_day, at=BEFORE_SUMMER_TIME, also=[])

    async with serving(agent := one_action(body, queue)) as client:
        await request_of(run := await client.start(agent, Ask()))
        await run.approve(edit={"at": "2027-03-27T10:00:00+01:00"})
        assert (await run.result()).status == "completed"
        assert [one.isoformat() for one in seen] == ["2027-03-28T10:00:00+02:00"]
        assert [result.verdict for result in await replay(agent, run, client=client)] == ["same"]
