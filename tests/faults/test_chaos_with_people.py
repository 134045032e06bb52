"""Random kills meet the rest: calls in parallel, sub-agents, approvals, denials, cancels and undo."""

import asyncio
import contextlib
from collections import Counter

import pytest
from temporalio.service import RPCError

from goalward import GoalwardError
from support.model_server import tool_call
from support.storm import Storm
from support.waiting import failed_checks, until

APP = """
    import asyncio
    from pydantic import BaseModel
    from goalward import Agent, Context, tool
    class Trip(BaseModel): number: int
    class Room(BaseModel): number: int
    class Guide(BaseModel): text: str
    class Ticket(BaseModel): number: int
    def log(what, number, ctx):
        with open("effects", "a") as file: print(number, what, ctx.idempotency_key, file=file)
    @tool
    async def look(number: int) -> int:
        await asyncio.sleep(0.05 * (number % 4))
        return number
    @tool(side_effect=True, idempotent=True, approval=True)
    def tip(number: int, ctx: Context) -> None: log("tip", number, ctx)
    guide, agent = Agent("guide"), Agent("trip")
    @guide.action
    async def write(room: Room, ctx: Context) -> Guide:
        return Guide(text=(await ctx.llm.chat(f"{room.number}", tools=[look])).text)
    def release(room: Room, ctx: Context) -> None: log("release", room.number, ctx)
    @agent.action(side_effect=True, idempotent=True, undo=release)
    def book(trip: Trip, ctx: Context) -> Room:
        log("book", trip.number, ctx)
        return Room(number=trip.number)
    @agent.action
    async def explore(room: Room, ctx: Context) -> Guide:
        number = ctx.mailbox.last(Trip).number
        talk = ctx.llm.chat(f"{number}", tools=[look])
        found, *_ = await asyncio.gather(ctx.run(guide, room), talk, ctx.call(tip, number=number))
        return found
    @agent.action(side_effect=True, idempotent=True, approval=True)
    def fly(guide: Guide, ctx: Context) -> Ticket:
        log("fly", guide.text, ctx)
        return Ticket(number=guide.text)
    guide.goal("written", Guide)
    agent.goal("flown", Ticket)
"""
FATES = [
    ("completed", {"book", "tip", "fly"}),
    ("failed", {"book", "tip", "release"}),
    ("cancelled", {"book", "tip", "release"}),
]


def look_twice(request):
    number = int(request["messages"][0]["content"])
    if len(request["messages"]) > 1:
        return str(number)
    return [tool_call("look", "a", number=number), tool_call("look", "b", number=number + 1)]


async def attend(run, fate):
    """A person who tries again whenever an answer does not get through."""
    while True:
        with contextlib.suppress(RPCError, GoalwardError):
            trace = await run.trace()
            if not trace.is_open:
                return trace
            for request in (asked.request for asked in trace.requests if asked.answer is None):
                if request.name == "tip" or fate == "completed":
                    await run.approve(request.id)
                else:
                    await (run.deny(request.id) if fate == "failed" else run.cancel())
        await asyncio.sleep(1)


@pytest.mark.timeout(1200)
async def test_every_run_meets_its_fate_and_each_effect_has_one_key(model, processes, monkeypatch, size, request):
    seed, trips, waves = request.config.getoption("--seed"), range(size(6, 60)), size(2, 10)
    model.always, people = look_twice, {}
    async with Storm(processes, monkeypatch, [APP] * 2, seed, ["kill worker", "kill worker", "kill server"]) as storm:
        for wave in range(waves):
            for number in trips[wave::waves]:
                await storm.start("trip", {"number": number}, id := f"trip-{number}")
                people[number] = asyncio.create_task(attend(storm.client.get_run(id), FATES[number % 3][0]))
            enough = min(len(model.requests) + storm.random.randint(2, 4 * len(trips) // waves), 4 * len(people))
            await until(lambda enough=enough: len(model.requests) >= enough, 120)
            await storm.strike()
        traces = {number: await person for number, person in people.items()}
        await storm.replay_every_history()

    keyed = {tuple(line.split()) for line in (processes.folder / "effects").read_text().splitlines()}
    for number, trace in traces.items():
        fate, effects = FATES[number % 3]
        assert (trace.status, failed_checks(trace)) == (fate, []), trace.reason
        assert Counter(what for trip, what, _ in keyed if trip == str(number)) == Counter(effects), trace.reason
    print(f"\nseed {seed}: {len(trips)} runs with people end right, every history replays; {dict(storm.strikes)}")
