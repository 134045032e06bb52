"""`goalward replay`."""

import asyncio
import contextlib
import dataclasses
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from goalward.authoring.definition.loading import load_agents, load_object
from goalward.cli.common import begin, err, out, print_json, styled, wait_for
from goalward.core.text.display import count, dollars, preview
from goalward.replay import ReplayResult, RunOverview
from goalward.replay import replay as replay_runs

_STYLES = {"same": "green", "different": "red", "error": "yellow", "-": "red", "+": "green", "@": "dim"}
_ALWAYS = ("run", "verdict", "step", "difference")


def replay(runs: list[str], app: str | None, judge: str | None, as_json: bool, options: dict[str, Any]) -> int:
    """Print each run's verdict, and return 1 if any is not "same"."""
    begin()
    is_live, began, stdout = options["live"], time.monotonic(), sys.stdout

    def show(result: ReplayResult) -> None:
        with contextlib.redirect_stdout(stdout):
            _show(result, is_live)

    async def go() -> list[ReplayResult]:
        task = asyncio.current_task()
        assert task is not None
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # So that its files are deleted.
        scorer, named = load_object(judge) if judge else None, map(_path_or_id, runs)
        return await replay_runs(load_agents(app), *named, **options, judge=scorer, on_result=None if as_json else show)

    with contextlib.redirect_stdout(sys.stderr):  # What the user's code prints must not get into the output.
        results = wait_for(go())
    if as_json:
        fields = [dataclasses.asdict(result).items() for result in results]
        print_json([{k: v for k, v in one if is_live or k in _ALWAYS or (k == "not_run" and v)} for one in fields])
    verdicts = ", ".join(
        f"{number:,} {verdict}" for verdict, number in Counter(r.verdict for r in results).most_common()
    )
    console = err if as_json else out
    console.print(styled(f"{count(len(results), 'run')} in {time.monotonic() - began:.0f} s: {verdicts}.", "bold"))
    for line in _totals(results) if is_live else ():
        console.print(styled(line))
    return 0 if all(result.verdict == "same" for result in results) else 1


def _path_or_id(argument: str) -> Path | str:
    path = Path(argument).expanduser()
    with contextlib.suppress(OSError):  # An id can be longer than a file's name.
        if argument and (argument.endswith((".json", "/")) or path.is_dir()):
            return path
    return argument


def _show(result: ReplayResult, is_live: bool) -> None:
    first, *rest = str(result).split("\n")
    out.print(styled(first, _STYLES[result.verdict]))
    for line in rest:
        out.print(styled(f"    {line}", _STYLES.get(line[:1], "")))
    if is_live and result.old and result.new and result.verdict != "same":
        out.print(styled(f"  old: {_in_words(result.old)}\n  new: {_in_words(result.new)}"))
    if result.score is not None:
        out.print(styled(f"  score: {result.score:g}"))


def _in_words(run: RunOverview) -> str:
    what = preview(run.result, 300) if run.status == "completed" else preview(run.reason or "", 300)
    return f"{run.status} after {' → '.join(run.steps) or 'no step'}, {dollars(run.cost_usd)}: {what}"


def _totals(results: Sequence[ReplayResult]) -> list[str]:
    pairs, lines = [(r.old, r.new) for r in results if r.old and r.new], []
    for name, runs in zip(("old", "new"), zip(*pairs, strict=True), strict=False):
        endings = ", ".join(f"{number:,} {status}" for status, number in Counter(r.status for r in runs).most_common())
        costs = [run.cost_usd for run in runs]
        steps = count(sum(len(run.steps) for run in runs), "step")
        lines.append(f"{name}: {endings}; {steps}; {dollars(None if None in costs else sum(costs))}")
    if scores := [result.score for result in results if result.score is not None]:
        lines.append(f"mean score: {sum(scores) / len(scores):.3g}")
    return [*lines, f"This replay paid {dollars(sum(result.paid_usd for result in results))}."]
