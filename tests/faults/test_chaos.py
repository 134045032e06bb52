"""Paying runs meet every fault, on two workers with old and new code. The outside systems' own ledgers judge them."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from random import Random

import pytest

from goalward.protocol.events import ModelCalled
from support.model_server import USAGE, ModelServer, Raw, delta, sse, tool_call
from support.storm import Storm
from support.waiting import failed_checks, until

OLD_APP = """
    import os, httpx2
    from pydantic import BaseModel
    from goalward import Agent, Context, NotApplied, tool
    class Ask(BaseModel): order: int
    class Room(BaseModel): order: int; key: str
    class Bill(BaseModel): order: int; amount: int
    class Paid(BaseModel): payment_id: str; note: str
    http = httpx2.Client(timeout=60)
    def hotel(what, order, key):
        with open("hotel", "a") as file: print(order, what, key, file=file)
    @tool
    def price(order: int) -> int: return order * 3
    agent = Agent("chaos")
    def release(room: Room) -> None: hotel("release", room.order, room.key)
    @agent.action(side_effect=True, idempotent=True, undo=release)
    def book(ask: Ask, ctx: Context) -> Room:
        if ask.order < 0: os._exit(1)
        hotel("book", ask.order, ctx.idempotency_key)
        return Room(order=ask.order, key=ctx.idempotency_key)
    @agent.action
    async def bill(room: Room, ctx: Context) -> Bill:
        if room.order % 10 == 3: raise ValueError("no such customer")
        return await ctx.llm.create(Bill, f"bill {room.order}", tools=[price])
    @agent.action(side_effect=True, idempotent=True)
    def pay(bill: Bill, ctx: Context) -> Paid:
        order, key = {"id": bill.order, "amount": bill.amount}, {"Idempotency-Key": ctx.idempotency_key}
        paid = http.post(os.environ["SHOP_URL"], json=order, headers=key).raise_for_status().json()
        return Paid(payment_id=paid["payment_id"], note="x" * 300_000 * (bill.order % 20 == 7))
    agent.goal("done", Paid)
"""
NEW_APP = (
    OLD_APP.replace("class Ask(BaseModel): order: int", "class Ask(BaseModel): order: int; private: bool = False")
    + """
    from goalward.models import OpenAIModel
    OpenAIModel("gpt-4o-mini", name="private", base_url=os.environ["PRIVATE_URL"], api_key="worker-2")
"""
)
FAULTS = ["kill worker", "kill server", "freeze worker", "stall link", "cut link", "model outage", "store outage"]
BAD_REPLIES = {
    "429": Raw({"error": {"message": "slow down"}}, 429, {"Retry-After": "0.2"}),
    "500": Raw({"error": {"message": "oops"}}, 500),
    "cut reply": Raw(sse(delta(content='{"ord')), headers={"Content-Type": "text/event-stream"}),
}


def is_private(order):
    return order % 10 == 5


def is_undone(order):
    return order % 10 == 3


class Provider:
    """An unreliable model, and its ledger: who was billed for each order and turn, and from when to when."""

    def __init__(self, server, storm, seed):
        self.billed, self.faults = defaultdict(list), Counter()
        self._server, self._storm, self._seed, self._asked = server, storm, seed, Counter()
        server.always = self

    def __call__(self, request):
        messages, began = [message for message in request["messages"] if message["role"] != "system"], time.time()
        order = int(messages[0]["content"].split()[1])
        call = (order, len(messages) // 2 + 1)
        self._asked[call] += 1
        random = Random(f"{self._seed} {call} {self._asked[call]}")
        if self._storm.is_model_down or random.random() < 0.15:
            self.faults[fault := "503" if self._storm.is_model_down else random.choice(list(BAD_REPLIES))] += 1
            return BAD_REPLIES.get(fault) or Raw({"error": {"message": "down"}}, 503)
        time.sleep(random.uniform(0, 2))  # So that faults find calls under way.
        self.billed[call].append((self._server.asking.headers["Authorization"].split()[1], began, time.time()))
        if messages[-1]["role"] == "tool":
            return {"order": order, "amount": json.loads(messages[-1]["content"])}
        return [tool_call("price", "c", order=order)]


async def start_all(storm, orders, at_once):
    for order in orders:
        while order % 5 == 0 and await storm.open_runs() >= at_once:
            await asyncio.sleep(0.3)
        extra, options = ({"private": True}, {"model": "private"}) if is_private(order) else ({}, {})
        await storm.start("chaos", {"order": order, **extra}, f"order-{order}", **options)
        if order == len(orders) // 10:
            await storm.start("chaos", {"order": -1}, "poison")


@pytest.mark.timeout(3600)
async def test_every_run_ends_right(model, shop, processes, postgres_url, monkeypatch, size, request):
    seed, orders, began = request.config.getoption("--seed"), range(size(40, 1000)), time.monotonic()
    shop.faults.extend([502, *[None] * 9] * (len(orders) // 20))
    shop.spares_repeats = True  # A third 502 for one payment would rightly fail its run.
    with ModelServer() as private_server:
        monkeypatch.setenv("PRIVATE_URL", private_server.url)
        async with Storm(processes, monkeypatch, [OLD_APP, NEW_APP], seed, FAULTS, postgres_url) as storm:
            public, private = Provider(model, storm, seed), Provider(private_server, storm, seed)
            starting = asyncio.create_task(start_all(storm, orders, size(10, 60)))
            while not starting.done() or len(storm.strikes) < len(FAULTS):
                # A worker is told from a dead one by the store, so one fault is over before the next begins.
                await asyncio.sleep(storm.random.uniform(*size((1, 3), (10, 20))))
                await storm.strike()
            await starting

            async def none_is_open():
                return not await storm.open_runs() or await asyncio.sleep(1)

            await until(none_is_open, 600)
            traces = [await storm.client.get_run(f"order-{order}").trace() for order in orders]
            poison = await storm.client.get_run("poison").trace()
            await storm.replay_every_history()

    wrong = [(t.run, t.reason) for o, t in enumerate(traces) if t.status != ("stuck" if is_undone(o) else "completed")]
    assert wrong == [] and "its worker died or stalled" in poison.reason
    assert [trace.run for trace in traces if failed_checks(trace)] == []

    payments = {payment["order"]: payment for payment in shop.ledger.values()}
    assert len(shop.ledger) == len(payments) and set(payments) == {order for order in orders if not is_undone(order)}
    for order, payment in payments.items():
        assert (traces[order].result["payment_id"], payment["amount"]) == (payment["payment_id"], order * 3)

    rooms = defaultdict(set)
    for order, what, key in map(str.split, (processes.folder / "hotel").read_text().splitlines()):
        (rooms[int(order)].add if what == "book" else rooms[int(order)].discard)(key)
    assert [order for order in orders if len(rooms[order]) != (0 if is_undone(order) else 1)] == []

    assert all(is_private(order) for order, _ in private.billed) and not any(is_private(o) for o, _ in public.billed)
    billed = public.billed | private.billed
    whole = {call: [one for one in replies if not storm.was_cut_off(*one)] for call, replies in billed.items()}
    assert {call: replies for call, replies in whole.items() if len(replies) > 1} == {}
    for order, trace in enumerate(traces):
        calls = [c for step in trace.steps for c in step.calls if isinstance(c, ModelCalled) and c.ran and not c.error]
        assert [call.turn for call in calls] == ([] if is_undone(order) else [1, 2])
    replies, reported = sum(map(len, billed.values())), sum(trace.usage.input_tokens for trace in traces)
    assert reported == len(billed) * USAGE["prompt_tokens"]

    undone, deaths = len(orders) - len(payments), sum(map(len, storm.lapses.values())) - storm.strikes["freeze worker"]
    print(
        f"\nseed {seed}: {len(orders)} runs right in {time.monotonic() - began:.0f} s, none open, every history replays"
    )
    print(f"faults: {dict(storm.strikes)}; {deaths} workers died, with the poison run's; it failed alone")
    print(
        f"model: {replies} replies billed, {len(billed)} reported, {replies - len(billed)} cut off by a kill or freeze"
    )
    print(
        f"       bad replies: {dict(public.faults + private.faults)}; {sum(bool(t.delays) for t in traces)} runs waited"
    )
    print(f"shop: {len(payments)} payments from {len(shop.keys)} requests; hotel: {undone} rooms undone, none stands")
