"""What the commands share: start-up, reading JSON arguments, and printing."""

import asyncio
import json
import logging
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from goalward.errors import GoalwardError
from goalward.files import decode_text, read_text
from goalward.limits import MAX_MESSAGE_BYTES
from goalward.settings import export_dotenv
from goalward.text.display import printable

T = TypeVar("T")

out = Console(highlight=False, soft_wrap=True, emoji=False, markup=False)
err = Console(highlight=False, soft_wrap=True, emoji=False, markup=False, stderr=True)


def begin(verbose: bool = False) -> None:
    """Before users' code loads, since it may read its own keys from `.env`."""
    export_dotenv()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s" if verbose else "%(message)s", "%H:%M:%S"))
    logger = logging.getLogger("goalward")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO if verbose else logging.WARNING)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

    # Temporal's core warns of every retry in its own words; the worker says what matters in ours.
    quiet = LoggingConfig(TelemetryFilter(core_level="OFF", other_level="OFF"))
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=quiet)), error_if_already_set=False)
    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)


def read_json(argument: str, subject: str) -> Any:
    """JSON, `@FILE`, or `-` for standard input."""
    from goalward.serialization.validation import Invalid, parse_json

    limit = MAX_MESSAGE_BYTES * 2  # UTF-16 takes twice the room.
    if argument == "-":
        text = decode_text(sys.stdin.buffer.read(limit + 4), "standard input")
    elif argument.startswith("@"):
        text, subject = read_text(Path(argument[1:]).expanduser(), limit), argument[1:]
    else:
        text = argument
    try:
        return parse_json(text.strip(), subject)
    except Invalid as error:
        mend = f" To read that file, write @{argument}." if argument.endswith(".json") and argument[0] != "@" else ""
        raise GoalwardError(f"{error}.{mend}") from None


def styled(text: str, style: str = "") -> Text:
    """Users' and models' text is never markup, nor an escape sequence."""
    return Text(printable(text), style)


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=2, ensure_ascii=not sys.stdout.isatty()))
