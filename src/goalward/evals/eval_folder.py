"""Where an evaluation keeps its own server and store, so that the same command can go on after a crash."""

import contextlib
import fcntl
import inspect
import json
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.errors import GoalwardError
from goalward.protocol.record import digest
from goalward.replay.live_budget import LiveBudget


class EvalFolder:
    """Its journal has a line for each amount that was paid, and for each try that was given up."""

    def __init__(self, path: Path, journal: TextIO, budget_usd: float | None) -> None:
        journal.seek(0)
        lines = [json.loads(line) for line in journal if line.endswith("\n")]
        self.path, self._journal = path, journal
        self.is_resumed, self.is_kept = (path / "temporal.db").exists(), False
        self.paid_usd = sum(line.get("paid", 0.0) for line in lines)
        self.given_up = {line["given_up"]: line["why"] for line in lines[::-1] if "given_up" in line}
        """By a try's id: its error, or None if it is to be made again."""
        self.budget: LiveBudget | None = None
        self._budget_usd = budget_usd

    def renew_budget(self) -> None:
        """Make the budget for a new worker, since one serves only one loop."""
        self.budget = None if self._budget_usd is None else LiveBudget(self._budget_usd - self.paid_usd)

    @property
    def is_spent(self) -> bool:
        return self.budget is not None and self.budget.left <= 0

    def note_paid(self, usd: float) -> None:
        self.paid_usd += usd
        if self.budget:
            self.budget.left -= usd
        self._journal.write(json.dumps({"paid": usd}) + "\n")

    def note_given_up(self, id: str, why: str | None) -> None:
        self._journal.write(json.dumps({"given_up": id, "why": why}) + "\n")


@contextlib.contextmanager
def eval_folder(home: Path, what: object, budget_usd: float | None, is_fresh: bool) -> Iterator[EvalFolder]:
    """Yield the folder for `what` and today's code. It is deleted if the work ends, unless `is_kept` is set."""
    path = home / "evals" / digest(what, _own_code())[:16]
    (state := path / "state").mkdir(mode=0o700, parents=True, exist_ok=True)
    with (path / "journal").open("a+", buffering=1, encoding="utf-8") as journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GoalwardError("The same evaluation is running in another process.") from None
        if is_fresh:
            journal.truncate(0)
            shutil.rmtree(state)
            state.mkdir(mode=0o700)
        yield (folder := EvalFolder(state, journal, budget_usd))
        if not folder.is_kept:
            shutil.rmtree(path)


def outline_of(agent: AgentDefinition) -> list[str]:
    """Return what tells an agent from another version of it, also where one function has made both."""
    homes = [file for file, names in _own_modules() if any(value is agent for value in names.values())]
    values = [agent.loop.system] if agent.loop else []
    for action in agent.actions.values():
        with contextlib.suppress(OSError, TypeError, ValueError):  # It has no source, or is no plain function.
            values += [inspect.getsource(action.function), *inspect.getclosurevars(action.function).nonlocals.values()]
    return [*map(str, homes), *(repr(value) for value in values if isinstance(value, str | int | float))]


def _own_code() -> list[str]:
    """Return a hash of each of the user's loaded files. Runs of other code must not be scored."""
    return [digest(file.read_bytes().hex()) for file, _ in _own_modules()]


def _own_modules() -> list[tuple[Path, dict[str, Any]]]:
    """Return the file and the names of each loaded module that is no installed library's."""
    installed, found = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))), {}
    for name, module in list(sys.modules.items()):
        file = str((names := dict(getattr(module, "__dict__", {}))).get("__file__"))
        if file.endswith(".py") and not file.startswith(installed) and name.partition(".")[0] != "goalward":
            found[Path(file)] = names
    return [(file, found[file]) for file in sorted(found) if file.is_file()]
