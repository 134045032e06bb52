"""Goalward beside a bare Temporal workflow and two peers, interleaved on one server. Linux only."""

import argparse
import asyncio
import contextlib
import os
import random
import re
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from chart import chart
from instant_model import InstantModel
from temporalio.client import Client, WorkflowHandle

from goalward.client.connection import Connection, connect
from goalward.client.devserver import embedded
from goalward.client.read_stats import measure_what_is_new
from goalward.core.settings import Settings

HERE = Path(__file__).absolute().parent
PEERS = {
    "pydantic-ai": ["pydantic-ai-slim[openai,temporal]==2.84.0"],
    "openai-agents": ["openai-agents==0.22.3", "temporalio-openai-agents==1.1.0"],
}
SHARED_LIBRARIES = ("temporalio", "openai", "pydantic")
"""A peer gets Goalward's versions of these, so that the comparison is fair. It may need other versions of the rest."""
LATENCY, CPU, RATE = "latency, ms", "worker CPU a run, ms", "runs a second at 32 at once"
MEMORY, HISTORY, RESENT = "worker memory, MiB", "history at 100 turns of 4 KiB, KiB", "call sent again after kill -9, s"
BILLED = "billable actions for three model calls of 5 s"
SMALL = "turns=3 size=64"
IN_A_ROW = 10
"""The runs of one contestant in a round. Rounds are short, since a shared machine's speed drifts within seconds."""
TARGETS = {
    "goalward": {LATENCY: 1.4, CPU: 1.6, HISTORY: 800, BILLED: 25, RESENT: 8},
    "declared": {LATENCY: 1.2, CPU: 1.4, BILLED: 16},
}
"""For an agent with an action, and a declared one. Latency and CPU are multiples of the bare workflow's."""

Figures = dict[str, dict[str, list[float]]]
"""By measure and contestant, a value for each round."""


class Contestant:
    def __init__(self, name: str, client: Client, environment: dict[str, str], folder: Path) -> None:
        self.name, self.client, self._folder = name, client, folder
        self._environment = {**environment, "QUEUE": name}
        self._command = [_python_for(name), str(HERE / f"with_{name.replace('-', '_')}.py")]
        self.start()

    def start(self) -> None:
        with (self._folder / f"{self.name}.log").open("ab") as log:
            self.worker = subprocess.Popen(
                self._command, env=self._environment, cwd=self._folder, stdout=log, stderr=log
            )

    def kill(self) -> None:
        self.worker.kill()
        self.worker.wait()

    async def run(self, prompt: str) -> WorkflowHandle[object, object]:
        handle = await self.client.start_workflow(
            "bench", {"prompt": prompt}, id=secrets.token_hex(8), task_queue=self.name
        )
        result = await asyncio.wait_for(handle.result(), 300)
        if f"done {int(prompt.split()[0].removeprefix('turns=')) - 1}" not in str(result):
            raise SystemExit(f"{self.name} gave a wrong result: {result}")
        return handle

    def cpu_ms(self) -> float:
        fields = Path(f"/proc/{self.worker.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        return int(Path(f"/proc/{self.worker.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def _python_for(name: str) -> str:
    if name not in PEERS:
        return sys.executable
    folder = HERE.parents[1] / ".cache" / "bench" / name
    if not (folder / "ready").exists():
        print(f"Installing {name} in an environment of its own", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pinned = [f"{library}=={version(library)}" for library in SHARED_LIBRARIES]
        subprocess.run([folder / "bin/pip", "install", "--quiet", *pinned, *PEERS[name]], check=True)
        (folder / "ready").touch()
    return str(folder / "bin/python")


@contextlib.contextmanager
def own_server() -> Iterator[tuple[Path, str]]:
    """Yield a scratch folder, and the address of a Temporal server that lives in it."""
    port = embedded.free_port()
    with tempfile.TemporaryDirectory() as folder:
        embedded.attach(port, Path(folder))
        try:
            yield Path(folder), f"127.0.0.1:{port}"
        finally:
            embedded.release(port)


def worker_environment(address: str, model_url: str) -> dict[str, str]:
    """Return this process's environment, pointed at the benchmark's server and model, with telemetry off."""
    settings = ("AGENT_", "TEMPORAL_", "GOALWARD_", "OTEL_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    environment |= {"TEMPORAL_ADDRESS": address, "OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "none"}
    return environment | {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}


async def cpu_ms_to_measure(connection: Connection) -> float:
    """Measure the runs that have ended for statistics, and return the CPU time that this takes.

    A worker does that once a minute, for any worker's runs. Left to that, only some rounds would count it.
    """
    began = time.process_time()
    await measure_what_is_new(connection, None)
    return (time.process_time() - began) * 1000


async def in_a_row(one: Contestant, connection: Connection) -> dict[str, float]:
    await cpu_ms_to_measure(connection)
    times, cpu = [], one.cpu_ms()
    for _ in range(IN_A_ROW):
        began = time.perf_counter()
        await one.run(SMALL)
        times.append((time.perf_counter() - began) * 1000)
    await asyncio.sleep(0.7)  # Work that follows a run, such as archiving it, counts too.
    cpu = (one.cpu_ms() - cpu + await cpu_ms_to_measure(connection)) / len(times)
    return {LATENCY: statistics.median(times), CPU: cpu}


async def many_at_once(one: Contestant) -> dict[str, float]:
    async def lane() -> None:
        for _ in range(3):
            await one.run(SMALL)

    began = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(32)))
    rate = 96 / (time.perf_counter() - began)
    await asyncio.sleep(1)
    return {RATE: rate, MEMORY: one.peak_mib()}


async def history_kib(one: Contestant) -> float:
    handle = await one.run("turns=100 size=4096")
    size, execution = 0, handle.first_execution_run_id
    while execution:  # Across continue-as-new.
        events = (await one.client.get_workflow_handle(handle.id, run_id=execution).fetch_history()).events
        size += sum(event.ByteSize() for event in events)
        execution = events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return size / 1024


def actions_so_far(folder: Path) -> int:
    """Return the sum of the server's `action` metric, which is what Temporal Cloud bills."""
    (port,) = re.findall(r"Metrics: http://localhost:(\d+)", (folder / "temporal.log").read_text())
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
        return sum(map(int, re.findall(r'^action\{.*namespace="default".* (\d+)$', response.read().decode(), re.M)))


async def billable_actions(one: Contestant, folder: Path) -> float:
    await asyncio.sleep(3)  # The server publishes its metrics once a second.
    before = actions_so_far(folder)
    await one.run(f"{SMALL} seconds=5 words=50")
    await asyncio.sleep(3)
    return actions_so_far(folder) - before


async def seconds_until_resent(one: Contestant, model: InstantModel) -> float:
    key = secrets.token_hex(4)
    arrivals = model.held[key] = asyncio.Queue()
    running = asyncio.create_task(one.run(f"{SMALL} hold={key}"))
    await arrivals.get()
    one.kill()
    killed = time.monotonic()
    one.start()
    resent = await arrivals.get()
    await running
    return resent - killed


def taking_turns(field: list[Contestant], rounds: int) -> Iterator[Contestant]:
    """Yield each contestant once a round, in a shuffled order, so that none always follows the same one."""
    order = random.Random(0)
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr)
        yield from order.sample(field, len(field))


async def measure(names: list[str], rounds: int, only_overhead: bool, folder: Path, address: str) -> Figures:
    model = InstantModel()
    environment = worker_environment(address, await model.start())
    client = await Client.connect(address)
    connection = await connect(client, settings=Settings(GOALWARD_HOME=folder / ".goalward"))
    figures: Figures = defaultdict(lambda: defaultdict(list))
    field = [Contestant(name, client, environment, folder) for name in names]
    try:
        for one in field * 10:  # Warm up.
            await one.run(SMALL)
        for one in taking_turns(field, rounds):
            for measure, value in (await in_a_row(one, connection)).items():
                figures[measure][one.name].append(value)
        if not only_overhead:
            for one in taking_turns(field, 3):
                for measure, value in (await many_at_once(one)).items():
                    figures[measure][one.name].append(value)
            print("Long histories, billable actions, then crashes", file=sys.stderr)
            for one in field:
                figures[HISTORY][one.name].append(await history_kib(one))
                figures[BILLED][one.name].append(await billable_actions(one, folder))
            for one in field:
                for _ in range(3 if one.name == "goalward" else 1):
                    figures[RESENT][one.name].append(await seconds_until_resent(one, model))
    finally:
        for one in field:
            one.kill()
    return figures


def report(figures: Figures, names: list[str]) -> dict[str, dict[str, float]]:
    medians = {measure: {name: statistics.median(by[name]) for name in names} for measure, by in figures.items()}
    print(f"| median (least–most) | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for measure, by in figures.items():
        spreads = {name: f" ({min(by[name]):.1f}–{max(by[name]):.1f})" if len(by[name]) > 1 else "" for name in names}
        print(f"| {measure} | {' | '.join(f'{medians[measure][name]:,.1f}{spreads[name]}' for name in names)} |")
    print()
    for own, targets in TARGETS.items():
        for measure in (measure for measure in targets if measure in medians):
            value, target, unit = medians[measure][own], targets[measure], ""
            if measure in (LATENCY, CPU):
                by_round = zip(figures[measure][own], figures[measure]["bare"], strict=True)
                low, value, high = statistics.quantiles([mine / bare for mine, bare in by_round])
                unit = f"× bare (the middle half of the rounds: {low:.2f}–{high:.2f})"
            print(f"{own}: {measure}: {value:.2f}{unit}, target {target}: {'met' if value <= target else 'MISSED'}")
        for peer in (name for name in names if name in PEERS):
            behind = [measure for measure, by in medians.items() if (by[own] < by[peer]) == (measure == RATE)]
            print(f"{own} against {peer}: " + (f"BEHIND on {'; '.join(behind)}" if behind else "ahead on each measure"))
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="of latency and CPU; at least 2")
    parser.add_argument("--only-overhead", action="store_true", help="measure nothing but those two")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers and the server stop too.
    names = [*TARGETS, "bare", *([] if args.no_peers else PEERS)]
    with own_server() as (folder, address):
        medians = report(asyncio.run(measure(names, args.rounds, args.only_overhead, folder, address)), names)
    if args.chart:
        args.chart.write_text(chart(medians))


if __name__ == "__main__":
    main()
