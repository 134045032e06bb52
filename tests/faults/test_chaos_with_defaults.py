"""Faults meet side effects that say nothing of repeats: a mail that takes no key, and a payment that reads its key."""

import asyncio
from collections import Counter, defaultdict

import pytest

from support.storm import Storm
from support.waiting import failed_checks, until

APP = """
    import asyncio, random
    from uuid import uuid4
    from pydantic import BaseModel
    from goalward import Agent, Context, tool
    class Order(BaseModel): number: int
    class Done(BaseModel): reference: str
    async def log(*words):
        await asyncio.sleep(random.random())
        with open("effects", "a") as file: print(*words, file=file)
        await asyncio.sleep(random.random())
    @tool(side_effect=True)
    async def mail(number: int, reference: str) -> None: await log(number, "mail", reference, "-")
    @tool(side_effect=True)
    async def pay(number: int, reference: str, ctx: Context) -> None:
        await log(number, "pay", reference, ctx.idempotency_key)
    agent = Agent("order")
    @agent.action
    async def settle(order: Order, ctx: Context) -> Done:
        reference = (await ctx.once(uuid4)).hex
        await ctx.call(pay, number=order.number, reference=reference)
        await ctx.sleep(1)
        for _ in range(2): await ctx.call(mail, number=order.number, reference=reference)
        return Done(reference=reference)
    agent.goal("done", Done)
"""
FAULTS = ["kill worker", "kill server", "freeze worker", "stall link", "cut link"]


@pytest.mark.timeout(1800)
async def test_nothing_is_sent_twice_and_each_doubt_is_named(processes, postgres_url, monkeypatch, size, request):
    seed, orders, waves = request.config.getoption("--seed"), range(size(9, 150)), size(3, 15)
    async with Storm(processes, monkeypatch, [APP] * 2, seed, FAULTS, postgres_url) as storm:
        for wave in range(waves):
            for number in orders[wave * len(orders) // waves : (wave + 1) * len(orders) // waves]:
                await storm.start("order", {"number": number}, f"order-{number}")
            await asyncio.sleep(storm.random.uniform(0.5, 5))  # Where in its runs the fault lands.
            await storm.strike()

        async def none_is_open():
            return not await storm.open_runs() or await asyncio.sleep(1)

        await until(none_is_open, 600)
        traces = [await storm.client.get_run(f"order-{number}").trace() for number in orders]
        await storm.replay_every_history()

    effects, endings = defaultdict(list), Counter()
    for number, *effect in map(str.split, (processes.folder / "effects").read_text().splitlines()):
        effects[int(number)].append(tuple(effect))
    for number, trace in enumerate(traces):
        payments = {effect for effect in effects[number] if effect[0] == "pay"}  # The bank honours keys.
        mails = [effect for effect in effects[number] if effect[0] == "mail"]
        assert failed_checks(trace) == [] and len({reference for _, reference, _ in effects[number]}) <= 1, trace.run
        if trace.status == "completed":
            assert (len(payments), len(mails), mails[0][1]) == (1, 2, trace.result["reference"]), trace.run
            endings["completed"] += 1
        else:
            calls = [call.tool for call in trace.steps[0].calls if call.ran]
            assert f"the outcome of the tool {calls[-1]} is unknown" in trace.reason
            assert len(payments) <= 1 and len(mails) <= calls.count("mail"), trace.run
            endings[f"{calls[-1]} in doubt"] += 1
    print(f"\nseed {seed}: {len(orders)} runs with default side effects repeat none; {dict(endings)}")
