"""One declared agent's loop of 10,000 requests with results of 1 KB: does it slow down, grow, or lose its cache?"""

import argparse
import asyncio
import re
import secrets
import statistics
import time
from pathlib import Path
from typing import Any

from conversation import verdict
from instant_model import InstantModel, reply
from run import Contestant, own_server, worker_environment
from temporalio.client import Client

KILLS = 6


class LongTask(InstantModel):
    """Counts by the id of the last call, since a compacted history no longer has them all."""

    worker: Contestant

    def __init__(self, requests: int) -> None:
        super().__init__()
        self.requests, self.extending = requests, 0
        self.arrivals: dict[int, tuple[float, float]] = {}
        """By request: when it came, and the worker's CPU so far."""
        self._before: list[Any] = []

    def answer(self, request: dict[str, Any], asked: dict[str, str], done: int) -> tuple[str, str]:
        messages, is_streamed = request["messages"], request.get("stream", False)
        if "tools" not in request:  # It asks for a summary.
            return reply(0, 1, 0, is_streamed)
        last = re.fullmatch(r"call_(\d+)", messages[-1].get("tool_call_id", ""))
        done = int(last[1]) + 1 if last else 0
        self.extending += done not in self.arrivals and messages[: len(self._before)] == self._before
        self._before = messages
        self.arrivals.setdefault(done, (time.monotonic(), self.worker.cpu_ms()))
        return reply(done, self.requests, 1000, is_streamed)

    def cost_of_hundred(self, first: int) -> tuple[float, float]:
        """Return the milliseconds of time and of CPU for each of a hundred requests."""
        (began, cpu_before), (ended, cpu_after) = self.arrivals[first - 1], self.arrivals[first + 99]
        return (ended - began) * 10, (cpu_after - cpu_before) / 100


async def measure(requests: int, window: int, folder: Path, address: str) -> None:
    model, client = LongTask(requests), await Client.connect(address)
    model.worker = worker = Contestant("declared", client, worker_environment(address, await model.start()), folder)
    try:
        given = [{"prompt": "Go"}, {"max_history_tokens": window * 3 // 4}]
        run = await client.start_workflow("bench", args=given, id=secrets.token_hex(8), task_queue=worker.name)
        peak = 0.0
        for kill in range(KILLS):  # What one costs depends on what the worker was doing.
            while len(model.arrivals) < requests * (20 + kill) // 30:
                await asyncio.sleep(0.5)
            peak = max(peak, worker.peak_mib())
            worker.kill()
            worker.start()
        ended = await run.result()
        if ended["result"] != {"text": f"done {requests - 1}"}:
            raise SystemExit(f"A wrong result: {ended}")
        peak = max(peak, worker.peak_mib())
    finally:
        worker.kill()
    early, late = model.cost_of_hundred(100), model.cost_of_hundred(requests - 100)
    for n, what in enumerate(("Time", "CPU")):
        verdict(f"{what} of the last hundred, {late[n]:.0f} ms each, beside the second's", late[n] / early[n], 1.2)
    for first in range(0, requests, step := requests // 10):
        costs = [model.cost_of_hundred(max(one, 1)) for one in range(first, first + step - 99, 100)]
        print(f"  from request {first:,}: {statistics.median(took for took, _ in costs):.0f} ms each")
    times = [at for at, _ in model.arrivals.values()]
    verdict(f"The longest pause, at one of {KILLS} kills", max(map(float.__sub__, times[1:], times)), 10, " s")
    verdict("The worker's memory", peak, 300, " MiB")
    verdict("Requests that do not begin with the one before", 100 - 100 * model.extending / requests, 10, "%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="at least 1,000")
    parser.add_argument("--window", type=int, default=32_000, help="the model's, in tokens; at most 128,000")
    args = parser.parse_args()
    with own_server() as (folder, address):
        asyncio.run(measure(args.requests, args.window, folder, address))


if __name__ == "__main__":
    main()
