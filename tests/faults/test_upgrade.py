"""Runs that a real 0.1.0 worker began, finished by today's."""

import os
from collections import defaultdict

import pytest

from support.model_server import Hold, tool_call
from support.releases import FIRST_RELEASE, install
from support.waiting import (
    attributes,
    executions,
    failed_checks,
    replay,
    request_of,
    reset,
    sub_runs_of,
    until,
)

APP = """
    import os, httpx2
    from decimal import Decimal
    from pydantic import BaseModel
    from goalward import *
    class Ask(BaseModel): name: str
    class Room(BaseModel): name: str
    class Pile(BaseModel): name: str; count: int; weight: str = "x" * 200_000
    class Report(BaseModel): text: str
    def log(name, what, ctx):
        with open("effects", "a") as file: print(name, what, ctx.idempotency_key, file=file)
    @tool(side_effect=True)
    def tip(name: str, amount: Decimal, ctx: Context) -> str:
        log(name, "tip", ctx)
        return "tipped"
    looping, paying, trip, parent, greeting, piling = agents = [
        Agent(name, input=Ask) for name in ("looping", "paying", "trip", "parent", "greeting", "piling")
    ]
    @looping.action
    async def talk(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat(ask.name, tools=[tip])).text)
    @paying.action(side_effect=True, supervision=Retry(2, 0))
    async def pay(ask: Ask, ctx: Context) -> Report:
        await ctx.call(tip, name=ask.name, amount="1.50")
        log(ask.name, "pay", ctx)
        order, key = {"id": 1, "amount": 5}, {"Idempotency-Key": ctx.idempotency_key}
        async with httpx2.AsyncClient(timeout=60) as http:
            (await http.post(os.environ["SHOP_URL"], json=order, headers=key)).raise_for_status()
        return Report(text="paid")
    def book(ask: Ask, ctx: Context) -> Room:
        log(ask.name, "book", ctx)
        return Room(name=ask.name)
    def release(room: Room, ctx: Context) -> None: log(room.name, "release", ctx)
    trip.action(side_effect=True, undo=release)(book)
    @trip.action(side_effect=True, approval=True)
    def fly(room: Room, ctx: Context) -> Report:
        log(room.name, "fly", ctx)
        return Report(text="flown")
    @greeting.action
    def greet(ask: Ask) -> Report: return Report(text=ask.name * 100_000)
    @parent.action
    async def delegate(ask: Ask, ctx: Context) -> Report:
        flown = await ctx.run(trip, ask)
        return Report(text=f"{flown.text} {len((await ctx.run(greeting, Ask(name='hello'))).text)}")
    @piling.action(approval=True)
    def begin(ask: Ask) -> Pile: return Pile(name=ask.name, count=0)
    @piling.action(side_effect=True, max_runs=20)
    async def add(pile: Pile, ctx: Context) -> Pile:
        await ctx.call(tip, name=pile.name, amount=1)
        log(pile.name, "add", ctx)
        return Pile(name=pile.name, count=pile.count + 1)
    def is_high(pile: Pile) -> bool: return pile.count >= 10
    piling.goal("high", Pile, requires=[is_high])
    for agent in agents[:-1]: agent.goal("done", Report)
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return install(FIRST_RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture
async def upgrade(first_release, model, shop, processes):
    """Starts a 0.1.0 worker. Awaiting the function kills it and starts today's."""
    old = await processes.worker(processes.write(APP), env={**os.environ, "PYTHONPATH": str(first_release)})

    async def replace():
        old.kill()
        await processes.worker("app.py")

    return replace


def effects(processes, name):
    """The keys under which each effect was asked for, in order."""
    keys = defaultdict(list)
    for owner, what, key in map(str.split, (processes.folder / "effects").read_text().splitlines()):
        if owner == name:
            keys[what].append(key)
    return keys


def counts(keys):
    """For each effect: how often it was asked for, and under how many keys."""
    return {what: (len(asked), len(set(asked))) for what, asked in keys.items()}


async def engines(client, run):
    """Which engine carried out each execution."""
    found = []
    for history in await executions(client, run):
        markers = attributes(history.events, "marker_recorded")
        found.append(2 if any(b"engine-2" in marker.SerializeToString() for marker in markers) else 1)
    return found


async def waiting_sub_run(client, run):
    sub_run = (await until(lambda: sub_runs_of(client, run)))[0]
    await request_of(sub_run)
    return sub_run


async def completed(client, run):
    outcome = await run.outcome()
    assert (outcome.status, failed_checks(outcome.trace)) == ("completed", []), outcome
    await replay(client, run)
    return outcome.result


async def test_open_runs_finish_with_the_same_keys_and_pay_nothing_again(client, model, shop, processes, upgrade):
    model.say([tool_call("tip", "a", name="loop", amount=2)], thinking := Hold(), "tipped")
    shop.faults.append(payment := Hold())
    loop, pay, trip, parent = [
        await client.start(agent, {"name": name})
        for agent, name in (("looping", "loop"), ("paying", "pay"), ("trip", "trip"), ("parent", "child"))
    ]
    await until(lambda: thinking.reached.is_set() and payment.reached.is_set())
    asked, old_child = await request_of(trip), await waiting_sub_run(client, parent)

    await upgrade()
    payment.released.set()
    await trip.approve(asked.id)
    await old_child.approve()

    results = [(await completed(client, run))["text"] for run in (loop, pay, trip, parent)]
    assert results == ["tipped", "paid", "flown", "flown 500000"]
    assert model.prompts == ["loop", "tipped", "tipped"]  # Only the request that the kill cut off is sent again.
    assert counts(effects(processes, "loop")) == {"tip": (1, 1)}
    assert counts(effects(processes, "pay")) == {"tip": (1, 1), "pay": (2, 1)} and len(shop.ledger) == 1
    for name in ("trip", "child"):
        assert counts(effects(processes, name)) == {"book": (1, 1), "fly": (1, 1)}
    family = [parent, *await sub_runs_of(client, parent)]
    assert [await engines(client, run) for run in (loop, pay, trip, *family)] == [[1]] * 5 + [[2]]


async def test_retry_reset_and_continue_as_new_move_a_run_to_the_second_engine(client, shop, processes, upgrade):
    shop.faults.extend([502, 502])
    assert (await (await client.start("paying", {"name": "retried"}, id="retried")).result()).status == "failed"
    await (paid := await client.start("paying", {"name": "reset"})).result()
    midway, parent, pile = [
        await client.start(agent, {"name": name})
        for agent, name in (("trip", "midway"), ("parent", "orphan"), ("piling", "pile"))
    ]
    await request_of(midway), await request_of(pile)
    orphan = await waiting_sub_run(client, parent)
    orphan_id = f"{orphan.id}@{(await orphan.trace()).execution}"

    await upgrade()

    await completed(client, retried := await client.retry("retried"))
    assert counts(effects(processes, "retried")) == {"tip": (1, 1), "pay": (3, 1)}

    await completed(client, paid := await reset(processes, client, paid))
    assert counts(effects(processes, "reset")) == {"tip": (2, 1), "pay": (2, 1)} and len(shop.ledger) == 2

    await pile.approve()
    assert (await completed(client, pile))["count"] == 10
    assert counts(effects(processes, "pile")) == {"tip": (1, 1), "add": (10, 10)}

    # The new parent's first-engine child is cancelled, and must report its undo before the booking is made anew.
    parent = await reset(processes, client, parent)
    assert (await client.get_run(orphan_id).result()).status == "cancelled"
    await (await waiting_sub_run(client, parent)).approve()
    await completed(client, parent)
    assert counts(effects(processes, "orphan")) == {"book": (2, 2), "release": (1, 1), "fly": (1, 1)}

    assert [await engines(client, run) for run in (retried, paid, parent)] == [[2]] * 3
    assert (await engines(client, pile))[:2] == [1, 2]

    # A reset to a later point replays the first engine's history, and so stays on it.
    await midway.approve()
    await completed(client, midway)
    await completed(client, midway := await reset(processes, client, midway, "fly"))
    assert counts(effects(processes, "midway")) == {"book": (1, 1), "fly": (2, 1)}
    assert await engines(client, midway) == [1]
