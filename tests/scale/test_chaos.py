"""Two workers and the server are killed at random while the model and the shop misbehave.

The seed fixes the faults and the order of the kills. It cannot fix where in a run each kill lands.
"""

import asyncio
import contextlib
import json
import secrets
import time
from collections import Counter, defaultdict
from random import Random

import pytest
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError
from temporalio.worker import Replayer

from goalward import Client, GoalwardError
from goalward.records.events import ModelCalled
from goalward.runtime import embedded
from goalward.runtime.worker import WORKFLOWS
from support.model_server import Raw, delta, sse, tool_call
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
    random, port = Random(seed), embedded.free_port()
    model.always = unreliable = UnreliableModel(seed)
    shop.faults.extend([502, *[None] * 9] * (len(orders) // 20 + 1))
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
    server = await asyncio.to_thread(embedded.server_command, port, processes.folder / "temporal.db", ui=False)
    worker = [processes.python, "-m", "goalward", "worker", processes.write(APP), "--task-queue", processes.queue]
    commands = {"server": server, "worker 1": worker, "worker 2": worker}
    alive = {name: processes.spawn(*command) for name, command in commands.items()}
    await alive["worker 1"].says("Serving")
    client, kills = await Client.connect(task_queue=processes.queue), Counter()

    async def start(order):
        with contextlib.suppress(RPCError):
            with contextlib.suppress(GoalwardError):  # An earlier try did get through.
                await client.start("chaos", {"order": order}, id=f"order-{order}")
            return True

    async def watch():
        """As Temporal UI does when someone has a run open."""
        while True:
            handle = client.connection.temporal.get_workflow_handle(f"order-{secrets.choice(orders)}")
            with contextlib.suppress(TemporalError):
                await handle.query("__temporal_workflow_metadata")
            await asyncio.sleep(0.2)

    watchers = [asyncio.create_task(watch()) for _ in range(size(2, 4))]
    waves = size(3, 10)
    victims = [name for _ in range(waves) for name in random.sample(list(commands), 3)]
    for wave, victim in enumerate(victims[:waves]):
        for order in orders[wave::waves]:
            await until(lambda order=order: start(order))
        enough = min(len(model.requests) + random.randint(3, 2 * len(orders) // waves), 3 * len(orders))
        await until(lambda enough=enough: len(model.requests) >= enough, 120)
        alive[victim].kill()
        kills[victim] += 1
        alive[victim] = processes.spawn(*commands[victim])

    outcomes = [await client.get_run(f"order-{order}").outcome() for order in orders]
    for watcher in watchers:
        watcher.cancel()
    assert [outcome.trace.reason for outcome in outcomes if outcome.trace.status != "completed"] == []
    replayer = Replayer(workflows=WORKFLOWS, data_converter=client.connection.temporal.data_converter)
    for order in orders:
        await replayer.replay_workflow(
            await client.connection.temporal.get_workflow_handle(f"order-{order}").fetch_history()
        )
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
    print(f"kills: {dict(kills)}")
    print(f"model: {3 * len(orders)} calls recorded, none repeated; {cut_off} cut off; {dict(unreliable.faults)}")
    print(f"ledger: {len(shop.ledger)} payments from {len(shop.keys)} requests")
    client.connection.store.close()
