"""A list at its limit. `make test-scale` runs this at full size."""

import time

import pytest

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
