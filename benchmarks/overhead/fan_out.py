"""How long 100 model calls of 2 s take when one action gathers them, beside one such call."""

import argparse
import asyncio
import secrets
import statistics
import time
from pathlib import Path

from instant_model import InstantModel
from run import Contestant, own_server, worker_environment
from temporalio.client import Client

TARGET = 2.5


async def measure(rounds: int, folder: Path, address: str) -> dict[int, list[float]]:
    client = await Client.connect(address)
    seconds: dict[int, list[float]] = {1: [], 100: []}
    worker = Contestant("goalward", client, worker_environment(address, await InstantModel().start()), folder)
    try:
        await worker.run("turns=1 size=0")
        for calls in [*seconds] * rounds:
            began, task = time.perf_counter(), {"prompt": "turns=1 size=0 seconds=2", "calls": calls}
            ended = await client.execute_workflow("fan-out", task, id=secrets.token_hex(8), task_queue=worker.name)
            seconds[calls].append(time.perf_counter() - began)
            if ended["result"]["text"] != "done 0" * calls:
                raise SystemExit(f"A wrong result: {ended}")
    finally:
        worker.kill()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with own_server() as (folder, address):
        seconds = asyncio.run(measure(rounds, folder, address))
    for calls, times in seconds.items():
        print(f"{calls} at once: {statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f})")
    ratio = statistics.median(seconds[100]) / statistics.median(seconds[1])
    print(f"{ratio:.2f}×, target {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
