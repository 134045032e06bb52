"""Real task graphs as agents and as LangGraph graphs, each beside its critical path."""

import argparse
import asyncio
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from goalward import Client
from goalward.client.devserver import embedded

HERE = Path(__file__).absolute().parent
ROOT = HERE.parents[1]
LANGGRAPH = "langgraph==1.3.6"
MEDIAN_AIM, WORST_AIM = 1.15, 1.4
SECONDS_TO_START = 2
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OTEL_SDK_DISABLED": "true"}
LOOPBACK = {"LANGSMITH_ENDPOINT": "http://127.0.0.1:9", "LANGCHAIN_ENDPOINT": "http://127.0.0.1:9"}


def scaled(tasks: list[dict], seconds: float) -> list[dict]:
    """Return the tasks with their times changed so that the critical path takes this long."""

    @functools.cache
    def end_of(position: int) -> float:
        return tasks[position]["seconds"] + max(map(end_of, tasks[position]["after"]), default=0)

    factor = seconds / max(map(end_of, range(len(tasks))))
    return [{**task, "seconds": task["seconds"] * factor} for task in tasks]


def langgraph_python() -> Path:
    folder = ROOT / ".cache" / "bench" / "langgraph"
    if not (folder / "ready").exists():
        print("Installing LangGraph in an environment of its own", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check", LANGGRAPH], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


async def goalward_seconds(client: Client, name: str, tasks: list[dict]) -> float:
    """Return the time from a run's start until its client has the result, if the trace shows that it is right."""
    began = time.perf_counter()
    run = await client.start(name, {})
    result = await run.result()
    seconds = time.perf_counter() - began
    steps = {step.action: step for step in (await run.trace()).steps}
    if result.status != "completed" or len(result.steps) != len(tasks) + 1:
        raise SystemExit(f"{name} did not run each task once: {result.reason}")
    for position, task in enumerate(tasks):
        if any(steps[f"task {n}"].ended_at > steps[f"task {position}"].started_at for n in task["after"]):
            raise SystemExit(f"{name} started task {position} too early.")
    return seconds


async def langgraph_seconds(python: Path, file: Path, name: str, position: int) -> float:
    """Each graph has a process of its own. They only sleep once they have started, so they start one after another."""
    await asyncio.sleep(position * SECONDS_TO_START)
    process = await asyncio.create_subprocess_exec(
        python, HERE / "with_langgraph.py", file, name, stdout=subprocess.PIPE
    )
    printed, _ = await process.communicate()
    if process.returncode:
        raise SystemExit(f"LangGraph failed on {name}.")
    return float(printed)


async def measure(graphs: dict[str, list[dict]], file: Path, path: float, python: Path | None) -> None:
    client = await Client.connect(task_queue="parallel")
    await (await client.start("warm-up", {})).result()
    peer = [langgraph_seconds(python, file, name, position) for position, name in enumerate(graphs)] if python else []
    peer_seconds = await asyncio.gather(*peer)
    print(f"{'graph':<12}{'tasks':>6}{'one at a time':>15}{'Goalward':>10}" + f"{'LangGraph':>11}" * bool(python))
    rows = []
    for position, (name, tasks) in enumerate(graphs.items()):
        seconds = [sum(task["seconds"] for task in tasks), await goalward_seconds(client, name, tasks)]
        rows.append([one / path for one in (*seconds, *peer_seconds[position : position + 1])])
        print(f"{name:<12}{len(tasks):>6}{_cells(rows[-1])}", flush=True)
    medians, worst = ([choose(column) for column in zip(*rows, strict=True)] for choose in (statistics.median, max))
    print(f"{'median':<18}{_cells(medians)}\n{'worst':<18}{_cells(worst)}")
    is_met = medians[1] <= MEDIAN_AIM and worst[1] <= WORST_AIM
    print(
        f"Aim: a median of {MEDIAN_AIM}× and at worst {WORST_AIM}× the critical path: {'met' if is_met else 'MISSED'}"
    )


def _cells(ratios: list[float]) -> str:
    return "".join(f"{ratio:>{width}.2f}×" for ratio, width in zip(ratios, (14, 9, 10), strict=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=ROOT.parent / "shared/recorded/task-graphs.json")
    parser.add_argument("--seconds", type=float, default=30, help="the critical path to scale each graph to")
    parser.add_argument("--only", nargs="+", metavar="GRAPH")
    parser.add_argument("--alone", action="store_true", help="leave LangGraph out")
    args = parser.parse_args()
    if not args.file.exists():
        raise SystemExit(f"There is no {args.file}. It holds {{name: [{{seconds, after: [positions]}}]}}.")
    graphs = json.loads(args.file.read_text())
    graphs = {name: scaled(tasks, args.seconds) for name, tasks in graphs.items() if name in (args.only or graphs)}
    python, port = None if args.alone else langgraph_python(), embedded.free_port()
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("AGENT_", "TEMPORAL_", "GOALWARD_", "OTEL_"))]:
            del os.environ[name]
        os.environ.update({"TEMPORAL_ADDRESS": f"127.0.0.1:{port}", **NO_TELEMETRY, **LOOPBACK})
        os.chdir(folder)
        (file := Path(folder, "graphs.json")).write_text(
            json.dumps({**graphs, "warm-up": [{"seconds": 0, "after": []}]})
        )
        embedded.attach(port, Path(folder))
        worker = subprocess.Popen([sys.executable, HERE / "with_goalward.py", file])
        try:
            asyncio.run(measure(graphs, file, args.seconds, python))
        finally:
            worker.kill()
            worker.wait()
            embedded.release(port)


if __name__ == "__main__":
    main()
