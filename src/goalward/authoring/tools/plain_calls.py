"""Keeps a plain Python call from getting past a tool's approval and rules."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from goalward.core.errors import GoalwardError

inside_run = contextvars.ContextVar("inside_run", default=False)
"""True while a worker runs users' code."""
cleared_call: contextvars.ContextVar[Callable[..., Any] | None] = contextvars.ContextVar("cleared_call", default=None)
"""The tool that the worker is running here, once its rules have held and any approval has been given."""


def guarded(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return a wrapper that raises GoalwardError inside a run, unless the worker has cleared the call."""

    def check() -> None:
        if inside_run.get() and not any(layer is wrapper for layer in _layers_of(cleared_call.get())):
            raise GoalwardError(
                f"{name} has an approval or a rule, which a plain call would get past. "
                f"In an action, write `await ctx.call({name}, ...)`."
            )

    def call(*args: Any, **kwargs: Any) -> Any:
        check()
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        check()
        return await function(*args, **kwargs)

    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    return functools.update_wrapper(wrapper, function, updated=())


def _layers_of(function: Any) -> Iterator[Any]:
    """Yield a callable and each one that it wraps or binds. A tool that is declared from another stands for that."""
    while function is not None:
        yield function
        function = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
