"""What the commands share: start-up, reading JSON arguments, and printing."""

import asyncio
import json
import logging
import re
import signal
import sys
from collections.abc import Coroutine, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from goalward.core.errors import GoalwardError
from goalward.core.files import read_stream, read_text
from goalward.core.limits import MAX_MESSAGE_BYTES
from goalward.core.settings import export_dotenv
from goalward.core.text.display import printable

T = TypeVar("T")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

out = Console(highlight=False, soft_wrap=True, emoji=False, markup=False)
err = Console(highlight=False, soft_wrap=True, emoji=False, markup=False, stderr=True)


def begin(verbose: bool = False) -> None:
    """Export `.env` and set up logging. Call it before users' code loads, which may read its own keys from `.env`."""
    export_dotenv()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s" if verbose else "%(message)s", "%H:%M:%S"))
    logger = logging.getLogger("goalward")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO if verbose else logging.WARNING)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's coroutine and return its result. After Ctrl-C or a cancellation, exit with 130 or 143."""
    from temporalio.runtime import Runtime

    from goalward.client.connection import logging_runtime

    # Turn off the log of Temporal's core, which warns of every retry. Goalward's worker logs the problems that matter.
    Runtime.set_default(logging_runtime("off"), error_if_already_set=False)
    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)


def read_json(argument: str, subject: str) -> Any:
    """Return the value of a command-line argument that is JSON, `@FILE`, or `-` for standard input.

    Args:
        argument: The argument as it was typed.
        subject: What error messages call it, such as "--input". A file is called by its path.
    """
    from goalward.authoring.serialization.validation import Invalid, parse_json

    limit = MAX_MESSAGE_BYTES * 2  # The same JSON takes twice the bytes in UTF-16.
    try:
        if argument == "-":
            return parse_json(read_stream(sys.stdin.buffer, "standard input", limit).strip(), subject)
        if argument.startswith("@"):
            return parse_json(read_text(Path(argument[1:]).expanduser(), limit).strip(), argument[1:])
        return parse_json(argument.strip(), subject)
    except Invalid as error:
        mend = f" To read that file, write @{argument}." if argument.endswith(".json") and argument[0] != "@" else ""
        raise GoalwardError(f"{error}.{mend}") from None


def read_time(argument: str | None, flag: str) -> datetime | None:
    """Return the time that an argument such as "2h" (ago), "2030-01-31" or "2030-01-31T12:00" stands for."""
    if argument is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", argument.strip()):
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _SECONDS[ago[2]])
        return datetime.fromisoformat(argument.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        forms = "an age such as 30m, 2h or 7d, or a time such as 2030-01-31T12:00"
        raise GoalwardError(f'{flag} takes {forms}, not "{argument}".') from None


def read_filters(
    agent: str | None,
    state: str | None,
    tags: list[str] | None,
    since: str | None,
    before: str | None,
    tenant: str | None,
) -> dict[str, Any]:
    """Return the flags that choose runs, as the arguments of `Client.runs`."""
    pairs: dict[str, str] = {}
    for tag in tags or ():
        name, equals, value = tag.partition("=")
        if not (name and equals) or pairs.setdefault(name, value) != value:
            raise GoalwardError(f'--tag takes KEY=VALUE, with one value for each key, unlike "{tag}".')
    if "" in (agent, state):  # As from a variable that is not set. It must not come to mean all runs.
        raise GoalwardError("--agent and --state cannot be empty.")
    times = {"since": read_time(since, "--since"), "before": read_time(before, "--before")}
    return {"agent": agent, "state": state, "tags": pairs, "tenant": tenant, **times}


def ask_first(question: str, if_not: str) -> None:
    """Return if the user agrees, and exit if not. With no answer to read, say how to do without one."""
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        raise GoalwardError(f"{if_not} Pass --yes to go ahead without being asked.") from None
    if not agreed:
        err.print(if_not)
        raise typer.Exit(1)


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Mapping[str, str] | None = None
) -> None:
    """Print rows under their headings. `styles` has the style of any cell that is to stand out, by its text."""
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(styled(cell, (styles or {}).get(cell, "")) for cell in row))
    # Wide enough that an id is never cut or folded: people copy it.
    out.width = max(out.width, sum(2 * max(len(row[n]) for row in [headings, *rows]) + 2 for n in range(len(headings))))
    out.print(table)


def styled(text: str, style: str = "") -> Text:
    """Return text for Rich to print literally. Users' and models' text must not act as markup or escape sequences."""
    return Text(printable(text), style)


def print_json(value: Any) -> None:
    """Print a value as indented JSON, with NaN and infinity as null. Outside a terminal, non-ASCII is escaped."""
    print(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=2, ensure_ascii=not sys.stdout.isatty()))
