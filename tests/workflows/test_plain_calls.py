"""A plain Python call gets past no tool's approval or rule."""

import asyncio
import functools

import pytest

from goalward import tool
from support.messages import Ask, one_action
from support.waiting import request_of

paid = []


@tool(side_effect=True, approval=True)
def pay(amount: int) -> str:
    paid.append(amount)
    return "paid"


@tool(requires=lambda amount: amount < 100)
async def tip(amount: int) -> str:
    paid.append(amount)
    return "tipped"


@tool
def pay_for_me() -> str:
    return pay(5000)


WAYS = {
    "plainly": lambda ctx: asyncio.sleep(0, pay(5000)),
    "awaited": lambda ctx: tip(5000),
    "in a thread": lambda ctx: asyncio.to_thread(functools.partial(pay, 5000)),
    "by another tool": lambda ctx: ctx.call(pay_for_me),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
async def test_plain_call_inside_a_run_raises(run, way):
    paid.clear()
    outcome = await run(one_action(WAYS[way], supervision="fail"), Ask())
    assert "await ctx.call(" in outcome.reason and paid == []


async def test_unit_test_and_ctx_call_still_reach_it(serving):
    assert (pay(1), await tip(500)) == ("paid", "tipped")
    async with serving(agent := one_action(lambda ctx: ctx.call(pay, amount=2))) as client:
        await request_of(run := await client.start(agent, Ask()))
        await run.approve()
        assert (await run.outcome()).result.text == "paid"
