"""Keeps a plain Python call from getting past a tool's approval, its rules, and the mark on untrusted text."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from goalward.core.errors import GoalwardError
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.untrusted import GrowingMark, tool_source

inside_run = contextvars.ContextVar("inside_run", default=False)
"""True while a worker runs users' code."""
cleared_call: contextvars.ContextVar[Callable[..., Any] | None] = contextvars.ContextVar("cleared_call", default=None)
"""The tool that the worker is running here, once its rules have held and any approval has been given."""


@dataclass(frozen=True)
class RunningCode:
    """The users' code that the worker is running."""

    mark: GrowingMark
    cleared_for: Collection[str] = ()
    """If it is a side effect or `outbound` itself: the sources that a person or `safe_if` has let it run after."""
    is_side_effect: bool = False
    has_tool_hooks: bool = False

    def uncleared(self, is_side_effect: bool) -> list[str]:
        """Return the sources after which this code may not send data out by itself, or have a side effect."""
        cleared = self.cleared_for if self.is_side_effect or not is_side_effect else ()
        return [source for source in self.mark.sources if source not in cleared]

    def problem_with(self, policy: ToolPolicy) -> str | None:
        """Return why this code must not call a tool that can do harm as a plain function, or None if it may."""
        if unasked := self.uncleared(policy.side_effect):
            return f"needs an approval after untrusted text from {unasked[0]}"
        return "has a hook's before_tool" if self.has_tool_hooks else None


running_code: contextvars.ContextVar[RunningCode | None] = contextvars.ContextVar("running_code", default=None)


def guarded(function: Callable[..., Any], policy: ToolPolicy) -> Callable[..., Any]:
    """Return a wrapper that raises GoalwardError inside a run, where the call would get past a guard."""

    def check() -> None:
        name, caller = policy.name, running_code.get()
        if not inside_run.get() or any(layer is wrapper for layer in _layers_of(cleared_call.get())):
            problem = None
        elif policy.approval or policy.rules:
            problem = "has an approval or a rule"
        else:
            problem = caller.problem_with(policy) if caller and policy.can_do_harm else None
        if problem:
            raise GoalwardError(
                f"{name} {problem}, which a plain call would get past. "
                f"In an action, write `await ctx.call({name}, ...)`."
            )
        if caller and policy.untrusted:
            caller.mark.add([tool_source(name)])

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
