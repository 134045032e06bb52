"""Two workers and the server are killed at random while the model and the shop misbehave."""

import json
import time
from collections import Counter, defaultdict
from random import Random

import pytest

from goalward.records.events import ModelCalled
from support.model_server import Raw, delta, sse, tool_call
from support.storm import Storm
from support.waiting import failed_checks, until

APP = """
    import os, httpx2
    from pydantic import BaseModel
    from goalward import Agent, Context, tool
    class Ask(BaseModel): order: int
    class Bill(BaseModel): order: int; amount: int
    class Paid(BaseModel): payment_id: str; amount: int
    class Receipt(BaseModel): text: str; payment_id: str
    @tool
    def price(order: int) -> int: return order * 3
    agent = Agent("chaos")
    @agent.action
    async def bill(ask: Ask, ctx: Context) -> Bill:
        return await ctx.llm.create(Bill, f"bill {ask.order}", tools=[price])
    @agent.action(side_effect=True)
    def pay(bill: Bill, ctx: Context) -> Paid:
        order, key = {"id": bill.order, "amount": bill.amount}, {"Idempotency-Key": ctx.idempotency_key}
        return Paid(**httpx2.post(os.environ["SHOP_URL"], json=order, headers=key).raise_for_status().json())
    @agent.action
    async def thank(paid: Paid, ctx: Context) -> Receipt:
        return Receipt(text=(await ctx.llm.chat(f"thank {paid.amount // 3}")).text, payment_id=paid.payment_id)
    agent.goal("done", Receipt)
"""
FAULTS = {
    "429": Raw({"error": {"message": "slow down"}}, 429, {"Retry-After": "0.2"}),
    "500": Raw({"error": {"message": "oops"}}, 500),
    "cut reply": Raw(sse(delta(content='{"ord')), headers={"Content-Type": "text/event-stream"}),
}


class UnreliableModel:
    def __init__(self, seed):
        self.seed, self.arrivals, self.faults = seed, defaultdict(list), Counter()

    def __call__(self, request):
        messages = [message for message in request["messages"] if message["role"] != "system"]
        verb, order = messages[0]["content"].split()[:2]
        key = (verb, int(order), len(messages) // 2 + 1)
        self.arrivals[key].append(time.time())
        random = Random(f"{self.seed} {key} {len(self.arrivals[key])}")
        time.sleep(random.uniform(0, 0.3))  # So that kills find calls under way.
        if len(self.arrivals[key]) <= 3 and random.random() < 0.2:  # A fourth fault would rightly fail the run.
            self.faults[fault := random.choice(list(FAULTS))] += 1
            return FAULTS[fault]
        if verb == "thank":
            return f"thanks {order}"
        if messages[-1]["role"] == "tool":
            return {"order": int(order), "amount": json.loads(messages[-1]["content"])}
        return [tool_call("price", "c", order=int(order))]


@pytest.mark.timeout(1200)
async def test_every_run_ends_right_and_nothing_is_paid_twice(model, shop, processes, monkeypatch, size, request):
    seed, orders = request.config.getoption("--seed"), range(size(24, 200))
    model.always = unreliable = UnreliableModel(seed)
    shop.faults.extend([502, *[None] * 9] * (len(orders) // 20 + 1))
    async with Storm(processes, monkeypatch, APP, seed) as storm:
        waves = size(3, 10)
        for wave in range(waves):
            for order in orders[wave::waves]:
                await storm.start("chaos", {"order": order}, f"order-{order}")
            enough = min(len(model.requests) + storm.random.randint(3, 2 * len(orders) // waves), 3 * len(orders))
            await until(lambda enough=enough: len(model.requests) >= enough, 120)
            storm.strike()
        outcomes = [await storm.client.get_run(f"order-{order}").outcome() for order in orders]
        await storm.replay_every_history()

    assert [outcome.trace.reason for outcome in outcomes if outcome.trace.status != "completed"] == []
    payments = {payment["order"]: payment for payment in shop.ledger.values()}
    assert len(shop.ledger) == len(payments) == len(orders)
    for order, outcome in enumerate(outcomes):
        assert outcome.result == {"text": f"thanks {order}", "payment_id": payments[order]["payment_id"]}
        assert payments[order]["amount"] == order * 3 and failed_checks(outcome.trace) == []
        calls = [(s.action, call) for s in outcome.trace.steps for call in s.calls if isinstance(call, ModelCalled)]
        assert [(action, call.turn) for action, call in calls] == [("bill", 1), ("bill", 2), ("thank", 1)]
        for action, call in calls:
            assert max(unreliable.arrivals[action, order, call.turn]) < call.at.timestamp()
    cut_off = len(model.requests) - 3 * len(orders) - unreliable.faults.total()
    print(f"\nseed {seed}: {len(orders)} runs right, every history replays, every trace passes its checks")
    print(f"kills: {dict(storm.kills)}")
    print(f"model: {3 * len(orders)} calls recorded, none repeated; {cut_off} cut off; {dict(unreliable.faults)}")
    print(f"ledger: {len(shop.ledger)} payments from {len(shop.keys)} requests")
