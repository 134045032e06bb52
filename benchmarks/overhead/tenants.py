"""A small tenant's run beside a large one's backlog, and what a limit adds to a model call."""

import argparse
import asyncio
import os
import statistics
import time
from pathlib import Path

from instant_model import InstantModel
from run import Contestant, own_server, worker_environment

from goalward import Client

TARGET = 2
RUN = "turns=3 size=64 seconds=2"
REQUESTS = 100


async def seconds_for(client: Client, prompt: str) -> float:
    began = time.perf_counter()
    result = await (await client.start("bench", {"prompt": prompt})).result()
    if result.status != "completed":
        raise SystemExit(f"A run did not complete: {result.reason}")
    return time.perf_counter() - began


async def cost_of_limit(client: Client) -> None:
    await client.set_limit("capped", usd=1000, calls_at_once=100)
    times: dict[Client, list[float]] = {client: [], client.for_tenant("capped"): []}
    for one in [*times] * 5:
        times[one].append(await seconds_for(one, f"turns={REQUESTS} size=64") * 1000 / REQUESTS)
    free, capped = map(statistics.median, times.values())
    print(f"A request and its tool: {free:.1f} ms with no tenant, {capped:.1f} ms under a limit: {capped - free:+.1f}")


async def fair_share(client: Client, backlog: int) -> None:
    small, large = client.for_tenant("small"), client.for_tenant("large")
    alone = [await seconds_for(small, RUN) for _ in range(3)]
    for start in range(0, backlog, 50):
        await asyncio.gather(*(large.start("bench", {"prompt": RUN}) for _ in range(min(50, backlog - start))))
    beside = [await seconds_for(small, RUN) for _ in range(5)]
    still_open = (await client.connection.temporal.count_workflows('ExecutionStatus = "Running"')).count
    ratio = statistics.median(beside) / statistics.median(alone)
    print(f"Alone: {statistics.median(alone):.1f} s. Beside the backlog: {', '.join(f'{s:.1f}' for s in beside)} s")
    print(f"Of the large tenant's {backlog:,} runs, {still_open:,} were still open afterwards")
    print(f"{ratio:.2f}×, target {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}")


async def measure(folder: Path, address: str, backlog: int) -> None:
    environment = worker_environment(address, await InstantModel().start()) | {"GOALWARD_HOME": str(folder / "home")}
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    client = await Client.connect(task_queue="declared")
    worker = Contestant("declared", client.connection.temporal, environment, folder)
    try:
        await asyncio.wait_for(worker.run("turns=3 size=64"), 30)
        await cost_of_limit(client)
        await fair_share(client, backlog)
    finally:
        worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=1100)
    given = parser.parse_args()
    with own_server() as (folder, address):
        asyncio.run(measure(folder, address, given.backlog))


if __name__ == "__main__":
    main()
