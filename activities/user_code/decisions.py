"""Runs users' code that decides something for the run: predicates, belief derivers and planners."""

import inspect
from collections.abc import Callable
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.user_code.event_loops import UserLoop
from goalward.activities.user_code.run_user_code import run_user_code
from goalward.authoring.definition import own_planners
from goalward.core.text.display import preview


async def run_decision(
    call: Callable[[], Any], function: Any, timeout: float, label: str, on: UserLoop | None = None
) -> Any:
    """Return what `call` gives. A failure names `label` and the line, since no step is there to blame."""
    try:
        is_async = inspect.iscoroutinefunction(function)
        return await run_user_code(call, is_async=is_async, timeout=timeout, label=label, on=on)
    except AttemptFailed as error:
        place = f" at {error.where}" if error.where else ""
        raise AttemptFailed(error.kind, f"{label} failed{place}: {error}", where=error.where) from None


def as_verdict(value: Any, label: str) -> bool:
    """Return a real bool, Python's or NumPy's, and refuse all else: the string "no" would count as true."""
    if type(value).__name__ not in ("bool", "bool_"):
        raise AttemptFailed("invalid", f"{label} must return True or False, not {preview(repr(value), 100)}")
    return bool(value)


def chosen_function(declared: own_planners.Declared, name: str | None, noun: str) -> own_planners.Function | None:
    """Return the planner or belief deriver that a run has chosen. If this worker lacks it, another may have it."""
    try:
        return own_planners.function_for(declared, name)
    except KeyError:
        raise CodeNotOnWorker(f'the {noun} "{name}" is not on this worker') from None
