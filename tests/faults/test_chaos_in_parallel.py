"""Faults meet steps that overlap, a list with side effects, a sleep and a wait."""

import asyncio
import contextlib
from collections import Counter, defaultdict

import pytest
from temporalio.service import RPCError

from goalward.errors import RunIsOver
from support.storm import Storm
from support.waiting import failed_checks, until

APP = """
    import asyncio, random
    from pydantic import BaseModel
    from goalward import Agent, Context
    class Order(BaseModel): number: int
    class Line(BaseModel): order: int; position: int
    class Held(BaseModel): position: int
    class Quote(BaseModel): text: str
    class Payment(BaseModel): reference: str
    class Late(BaseModel): pass
    class Shipped(BaseModel): text: str
    def log(order, what, ctx):
        with open("effects", "a") as file: print(order, what, ctx.idempotency_key, file=file)
    agent = Agent("order", max_parallel=4)
    @agent.action
    async def quote(order: Order, ctx: Context) -> Quote:
        if order.number % 2: raise OSError("the live rates are down")
        await ctx.sleep(2)
        return Quote(text=(await ctx.llm.chat(f"quote {order.number}")).text)
    @agent.action(cost=3)
    def old_rates(order: Order) -> Quote: return Quote(text="old")
    @agent.action
    def split(order: Order) -> list[Line]: return [Line(order=order.number, position=n) for n in range(6)]
    def release(line: Line, ctx: Context) -> None: log(line.order, f"release-{line.position}", ctx)
    @agent.action(each=Line, at_once=3, side_effect=True, idempotent=True, undo=release)
    async def hold(line: Line, ctx: Context) -> Held:
        await asyncio.sleep(random.random())
        log(line.order, f"hold-{line.position}", ctx)
        return Held(position=line.position)
    def is_trusted(order: Order) -> bool: return order.number % 3 != 2
    def is_new(order: Order) -> bool: return not is_trusted(order)
    @agent.wait(Payment, timeout=3600, otherwise=Late, requires=[is_trusted])
    def payment(order: Order) -> str: return "Pay"
    @agent.wait(Payment, timeout=5, otherwise=Late, requires=[is_new])
    def short_payment(order: Order) -> str: return "Pay at once"
    @agent.action(side_effect=True, idempotent=True)
    def ship(order: Order, held: list[Held], quote: Quote, payment: Payment, ctx: Context) -> Shipped:
        log(order.number, "ship", ctx)
        return Shipped(text=f"{[one.position for one in held]} {quote.text} {payment.reference}")
    agent.goal("shipped", Shipped)
"""
FAULTS = ["kill worker", "kill server", "freeze worker", "stall link", "cut link"]
HOLDS, RELEASES = ([f"{what}-{position}" for position in range(6)] for what in ("hold", "release"))


async def pay(run, reference, after):
    """As a webhook does: it sends until it gets through, and then once more."""
    await asyncio.sleep(after)
    for _ in range(2):

        async def is_sent():
            with contextlib.suppress(RPCError):
                with contextlib.suppress(RunIsOver):
                    await run.send({"reference": reference}, type="Payment", id=reference)
                return True

        await until(is_sent, 300)


@pytest.mark.timeout(1800)
async def test_every_order_is_shipped_once_or_wholly_undone(model, processes, postgres_url, monkeypatch, size, request):
    seed, orders, waves = request.config.getoption("--seed"), range(size(9, 150)), size(3, 15)
    model.always, payers = "live", []
    async with Storm(processes, monkeypatch, [APP] * 2, seed, FAULTS, postgres_url) as storm:
        for wave in range(waves):
            for number in orders[wave * len(orders) // waves : (wave + 1) * len(orders) // waves]:
                await storm.start("order", {"number": number}, id := f"order-{number}")
                if number % 3 != 2:
                    paying = pay(storm.client.get_run(id), f"p-{number}", storm.random.uniform(0, 15))
                    payers.append(asyncio.create_task(paying))
            await asyncio.sleep(storm.random.uniform(0.5, 4))  # Where in its runs the fault lands.
            await storm.strike()
        await asyncio.gather(*payers)

        async def none_is_open():
            return not await storm.open_runs() or await asyncio.sleep(1)

        await until(none_is_open, 600)
        traces = [await storm.client.get_run(f"order-{number}").trace() for number in orders]
        await storm.replay_every_history()

    effects = defaultdict(list)
    for order, what, _ in {tuple(line.split()) for line in (processes.folder / "effects").read_text().splitlines()}:
        effects[int(order)].append(what)
    for number, trace in enumerate(traces):
        assert failed_checks(trace) == [] and set(Counter(effects[number]).values()) <= {1}, trace.run
        if number % 3 == 2:
            held = [what.replace("hold", "release") for what in effects[number] if what in HOLDS]
            assert (trace.status, sorted(set(effects[number]) - set(HOLDS))) == ("stuck", sorted(held)), trace.reason
        else:
            assert trace.result == {"text": f"{list(range(6))} {'old' if number % 2 else 'live'} p-{number}"}, (
                trace.reason
            )
            assert sorted(effects[number]) == [*HOLDS, "ship"], trace.run
    undone = sum(what in RELEASES for done in effects.values() for what in done)
    print(f"\nseed {seed}: {len(orders)} runs with parallel steps, lists and waits end right; {undone} items undone")
    print(f"every history replays; {dict(storm.strikes)}")
