"""Notices a forgotten `await`, which would otherwise skip a call without a word."""

import contextvars
import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
Unstarted = dict[Coroutine[Any, Any, Any], str]

unstarted: contextvars.ContextVar[Unstarted | None] = contextvars.ContextVar("unstarted", default=None)
"""The coroutines that the running action or tool got from `must_await` methods, each with its name, file and line.

The worker sets it before users' code runs, and passes it to `forgotten` afterwards.
"""


def must_await(label: str) -> Callable[[F], F]:
    """Return a decorator that records each call of an async method in `unstarted`, named by `label`."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
            coroutine, calls, caller = method(*args, **kwargs), unstarted.get(), sys._getframe(1)
            if calls is not None:
                calls[coroutine] = f"{label} at {Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            return coroutine

        return cast(F, call)

    return decorate


def forgotten(calls: Unstarted) -> str | None:
    """Return an error message for the first of the calls that was never awaited, or None if all were.

    It also closes those coroutines. Otherwise Python would warn of each one later, at an unrelated line.
    """
    never = [call for call in calls if inspect.getcoroutinestate(call) == inspect.CORO_CREATED]
    for call in never:
        call.close()
    mend = "put `await` before it, or in a plain `def` wrap it in asyncio.run(...)"
    return f"{calls[never[0]]} was never awaited; {mend}" if never else None
