"""`ctx.once` gives its recorded value back, however the action starts again."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest

from goalward import tool
from goalward.replay import replay as replay_runs
from support.messages import Ask, Notes, one_action
from support.waiting import replay, reset

sent = []


@tool(side_effect=True)
def mail(text: str) -> None:
    sent.append(text)


@dataclass
class Stock:
    left: int
    since: date


async def test_once_gives_each_value_back_with_its_type(run):
    values = [
        datetime(2030, 3, 31, tzinfo=ZoneInfo("Europe/Paris")),
        datetime.now(UTC),
        uuid4(),
        Decimal("1.10"),
        b"\xff",
        float("inf"),
        {1: (None, {True})},
        Notes(text="x" * 300_000),
        [Stock(3, date.today())],
    ]
    reads, seen = [], []

    async def read(position):
        reads.append(position)
        return values[position]

    async def body(ctx):
        seen.append([await ctx.once(read, position) for position in range(len(values))])
        await ctx.sleep(1)

    assert (await run(one_action(body), Ask())).status == "completed"
    assert seen == [values, values] and reads == list(range(len(values)))
    assert [repr(value) for value in seen[1][:1] + seen[1][2:]] == [repr(value) for value in values[:1] + values[2:]]


async def test_once_in_a_loop_gives_no_item_another_s_value(run):
    orders, seen = iter(["abc", "cb"]), []

    async def body(ctx):
        for order in next(orders):
            seen.append((order, await ctx.once(lambda: order.upper())))  # noqa: B023
        await ctx.sleep(1)

    await run(one_action(body), Ask())

    assert seen[3:] == [("c", "C"), ("b", "B")]


@pytest.mark.parametrize(("function", "why"), [(object, "cannot be stored as JSON"), (42, "takes a function")])
async def test_once_refuses_what_it_cannot_keep(run, function, why):
    assert why in (await run(one_action(lambda ctx: ctx.once(function)), Ask())).reason


async def test_once_holds_over_a_retry_a_reset_and_a_replay(serving, processes):
    bugs = [ValueError("a bug")]
    sent.clear()

    async def body(ctx):
        await ctx.call(mail, text=str(await ctx.once(uuid4)))
        if bugs:
            raise bugs.pop()

    async with serving(agent := one_action(body)) as client:
        failed = await client.start(agent, Ask())
        assert (await failed.result()).status == "stuck"
        retried = await client.retry(failed.id)
        assert (await retried.result()).status == "completed"
        await (second := await client.start(agent, Ask())).result()
        assert [result.verdict for result in await replay_runs([agent], second.id, client=client)] == ["same"]
        assert (await (await reset(processes, client, second)).result()).status == "completed"
        await replay(client, retried, second)

    assert len(sent) == 2
