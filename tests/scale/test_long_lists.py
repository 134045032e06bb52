"""A list at its limit. `make bench-scale` runs this at full size."""

import time

import pytest

from goalward.core.limits import MAX_ITEMS_TO_UNDO
from support.waiting import executions, failed_checks, replay

APP = """
    from pydantic import BaseModel
    from goalward import Agent
    class Ask(BaseModel): count: int
    class Part(BaseModel): number: int; text: str
    class Finding(BaseModel): number: int; text: str
    class Report(BaseModel): is_in_order: bool; count: int
    agent = Agent("long-list")
    @agent.action
    def split(ask: Ask) -> list[Part]: return [Part(number=n, text="p" * 200) for n in range(ask.count)]
    @agent.action(each=Part, at_once=100)
    async def work(part: Part) -> Finding: return Finding(number=part.number, text="f" * 200)
    @agent.action
    def merge(findings: list[Finding]) -> Report:
        return Report(is_in_order=[f.number for f in findings] == list(range(len(findings))), count=len(findings))
    agent.goal("done", Report)
"""


@pytest.mark.timeout(1800)
async def test_long_list_takes_bounded_history_and_memory(client, processes, size):
    worker, count, began = await processes.worker(processes.write(APP)), size(1500, 10_000), time.monotonic()
    run = await client.start("long-list", {"count": count})
    assert (await run.result()).result == {"is_in_order": True, "count": count}
    seconds, histories, trace = time.monotonic() - began, await executions(client, run), await run.trace()
    events = max(len(history.events) for history in histories)
    mib = max(sum(event.ByteSize() for event in history.events) for history in histories) / 2**20
    print(f"\n{count} items in {seconds:.0f} s and {len(histories)} executions, each of up to {events} events")
    print(f"and {mib:.1f} MiB; worker {worker.peak_mib:.0f} MiB")
    assert len(histories) > 1 and events < 6000 and mib < 6 and worker.peak_mib < 400
    assert [item.item for item in trace.steps[1].items] == list(range(1, count + 1)) and failed_checks(trace) == []
    await replay(client, run)


UNDOING_APP = """
    import asyncio
    from pydantic import BaseModel
    from goalward import Agent, Context, NotApplied
    class Ask(BaseModel): count: int
    class Seat(BaseModel): number: int
    class Held(BaseModel): number: int
    agent = Agent("long-undo")
    async def release(held: Held, ctx: Context) -> None:
        await asyncio.sleep(0.05)
        with open("released", "a") as file: print(held.number, ctx.idempotency_key, file=file)
    @agent.action
    def split(ask: Ask) -> list[Seat]: return [Seat(number=n) for n in range(ask.count)]
    @agent.action(each=Seat, at_once=20, side_effect=True, undo=release)
    async def hold(seat: Seat) -> Held: return Held(number=seat.number)
    class Report(BaseModel): pass
    @agent.action
    def give_up(held: list[Held]) -> Report: raise NotApplied("sold out")
    agent.goal("done", Report)
"""


@pytest.mark.timeout(1800)
async def test_longest_list_with_an_undo_is_wholly_undone(client, processes, size):
    await processes.worker(processes.write(UNDOING_APP))
    count = size(60, MAX_ITEMS_TO_UNDO)
    trace = (await (await client.start("long-undo", {"count": count})).outcome()).trace
    print(f"\n{count} items undone in {(trace.ended_at - trace.steps[-1].ended_at).total_seconds():.0f} s")
    released = [int(line.split()[0]) for line in (processes.folder / "released").read_text().splitlines()]
    assert (trace.status, sorted(released), failed_checks(trace)) == ("stuck", list(range(count)), [])
