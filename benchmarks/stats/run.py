"""Times `goalward stats` on a store of 100,000 runs, each with three steps, two tool calls and three model calls."""

import asyncio
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from goalward.client.connection import connect
from goalward.client.read_stats import read_stats
from goalward.store.measures import Kind, Measure, Measured, Measures
from goalward.store.run_entries import Entry, RunFilter

RUNS, AT_ONCE, REPEATS = 100_000, 2000, 5
SHAPE: list[tuple[Kind, int]] = [("actions", 3), ("tools", 2), ("models", 3)]


def one_run(number: int, chance: random.Random) -> Measured:
    agent, began = f"agent-{number % 5}", time.time() - (RUNS - number) * 30
    state = "failed" if chance.random() < 0.05 else "completed"
    entry = Entry(str(uuid.UUID(int=chance.getrandbits(128))), f"run-{number}", agent, state, None, began, began + 9)
    names: list[tuple[Kind, str]] = [(kind, f"{kind}-{chance.randrange(6)}") for kind, n in SHAPE for _ in range(n)]
    rows = [
        Measure(*one, chance.expovariate(1), state == "failed", False, 0.001, 1) for one in [("agents", agent), *names]
    ]
    return Measured(entry, {"customer": str(number % 1000)}, rows)


async def main() -> None:
    connection, chance = await connect(offline=True), random.Random(1)
    for start in range(0, RUNS, AT_ONCE):
        batch = [one_run(number, chance) for number in range(start, start + AT_ONCE)]
        await connection.archive.add([(one.entry, []) for one in batch])
        await Measures(connection.store, connection.temporal.namespace).add(batch)
    cases = {
        "": RunFilter(),
        "--agent agent-1": RunFilter(agent="agent-1"),
        "--state completed": RunFilter(states=("completed",)),
        "--tag customer=7": RunFilter(tags={"customer": "7"}),
        "--since 7d": RunFilter(since=datetime.now(UTC) - timedelta(days=7)),
        "--agent nobody": RunFilter(agent="nobody"),
    }
    # Python keeps its compiled modules, as it does for an installed package.
    command = [sys.executable, "-E", "-X", f"pycache_prefix={Path.cwd()}", "-m", "goalward", "stats"]
    subprocess.run(command, check=True, capture_output=True)
    print("| Filter | Runs | `Client.stats`, s | The whole command, s |\n|---|---|---|---|")
    for flags, wanted in cases.items():
        inner, whole = [], []
        for _ in range(REPEATS):
            began = time.perf_counter()
            found = await read_stats(connection, wanted)
            inner.append(time.perf_counter() - began)
            subprocess.run([*command, *flags.split()], check=True, capture_output=True)
            whole.append(time.perf_counter() - began - inner[-1])
        runs = sum(agent.count for agent in found.agents)
        print(f"| {flags or 'none'} | {runs:,} | {statistics.median(inner):.2f} | {statistics.median(whole):.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(GOALWARD_HOME=str(Path(folder)), GOALWARD_DATABASE_URL="", TEMPORAL_ADDRESS="127.0.0.1:1")
        asyncio.run(main())
