"""`goalward demo`: shows with real processes that a run survives a crash and that saved facts last, and checks both."""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from goalward.cli.common import out, styled, wait_for
from goalward.cli.live import LiveView
from goalward.client.client import Client
from goalward.client.devserver import embedded
from goalward.client.outcome import Completed
from goalward.core.errors import GoalwardError
from goalward.core.settings import export_dotenv
from goalward.examples import crash_demo

_COMMAND = [sys.executable, "-m", "goalward"]
_PATIENCE = 120


def run_demo() -> int:
    """Run the demo, and return the exit code: 0 if all its checks hold, or else 1.

    It uses a temporary folder and ports of its own, so that it leaves nothing behind.
    """
    export_dotenv("TEMPORAL_")
    logging.getLogger("goalward").setLevel(logging.ERROR)  # No warning of a missing worker: the demo kills it.
    port = embedded.free_port()
    with tempfile.TemporaryDirectory(prefix="goalward-demo-") as folder, contextlib.chdir(folder):
        os.environ.update(GOALWARD_HOME=folder, GOALWARD_SERVER_PORT=str(port), GOALWARD_DATABASE_URL="")
        try:
            checks = [*wait_for(_crash()), *_memory()]
        finally:
            embedded.release(port)
    _heading("Checks")
    for claim, held in checks:
        out.print(styled(f"{'ok    ' if held else 'WRONG '} {claim}", "green" if held else "bold red"))
    out.print("\nNext: `goalward dev` starts the cockpit, and `goalward new NAME` an agent of your own.")
    return 0 if all(held for _, held in checks) else 1


async def _crash() -> list[tuple[str, bool]]:
    """Start a run, kill its worker during a model call, and let a new worker finish it.

    Returns each claim about the run, with whether it held.
    """
    client = await Client.connect(task_queue=f"demo-{secrets.token_hex(4)}")
    _heading("1. A planned run loses a route, then its worker")
    try:
        async with asyncio.timeout(_PATIENCE):
            with _worker(client.task_queue) as first:
                run = await client.start(crash_demo.agent, {"name": "Betelgeuse"})
                view = asyncio.create_task(LiveView(run, out).follow())
                while len(_calls()) < 2 and first.poll() is None:
                    await asyncio.sleep(0.05)
                if first.poll() is not None:
                    raise GoalwardError(f"The demo's worker did not start:\n{Path('worker.log').read_text()}")
                await asyncio.sleep(0.3)  # Lets the lines so far be printed first.
                out.print(
                    styled(f"kill -9 {first.pid}: the worker dies in the second of three model calls", "bold red")
                )
            with _worker(client.task_queue) as second:
                out.print(styled(f"a new worker starts as process {second.pid}", "bold"))
                await view
                outcome = await run.outcome()
    except TimeoutError:
        raise GoalwardError(f"The demo's run did not end within {_PATIENCE} s.") from None
    out.print(styled(f"{outcome.trace.status}: {json.dumps(outcome.trace.result)}", "bold green"))
    out.print(f"calls that the model got: {', '.join(_calls())}")
    return [
        (
            "the run replanned around the failure",
            [plan.type for plan in outcome.trace.plans] == ["planned", "replanned"],
        ),
        ("it completed on a new worker", isinstance(outcome, Completed)),
        ("only the interrupted model call was sent again", _calls() == ["opening", "middle", "middle", "ending"]),
    ]


def _memory() -> list[tuple[str, bool]]:
    """Have the assistant save and recall a fact in separate processes. Returns each claim, with whether it held."""
    _heading("2. The assistant, in demo mode (rules, not a model); each task is a new process")
    saved = _ask("Calculate 17 × 23 and save it as launch score")
    recalled = _ask("What is my launch score?")
    refused = _ask("Calculate 1 ÷ 0 and save it as broken score")
    facts = {fact["name"]: fact["value"] for fact in _goalward("facts")}
    return [
        ('17 × 23 is 391, saved as "launch score"', "391" in saved and facts.get("launch score") == "391"),
        ("a new process recalls 391", "391" in recalled),
        ("1 ÷ 0 is explained and nothing is saved", "division by zero" in refused and list(facts) == ["launch score"]),
    ]


def _ask(task: str) -> str:
    """Give the assistant a task in a new process, and print and return its answer."""
    out.print(styled(f"> {task}", "cyan"))
    answer = _goalward("ask", task)
    text = str(answer["result"]["text"] if answer["result"] else answer["reason"])
    out.print(styled(f"  {text}"))
    return text


def _goalward(*args: str) -> Any:
    """Run a `goalward` command with --json in a new process, and return its parsed output."""
    done = subprocess.run([*_COMMAND, *args, "--json"], capture_output=True, text=True, timeout=_PATIENCE)
    if not done.stdout:
        raise GoalwardError(f"`goalward {args[0]}` failed:\n{done.stderr}")
    return json.loads(done.stdout)


@contextlib.contextmanager
def _worker(task_queue: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a worker process for the length of the block, and then kill it with SIGKILL."""
    command = [*_COMMAND, "worker", crash_demo.__name__, "--task-queue", task_queue]
    with open("worker.log", "ab") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


def _calls() -> list[str]:
    """Return the names of the calls that the demo's model has received so far, from its log file."""
    return crash_demo.CALL_LOG.read_text().split() if crash_demo.CALL_LOG.exists() else []


def _heading(text: str) -> None:
    out.print(styled(f"\n{text}", "bold"))
