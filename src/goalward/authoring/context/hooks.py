"""`Hooks`: code that sees every input, model request and tool call of a run."""

import difflib
import inspect
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, get_args

from goalward.authoring.context.context import Context
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.models.model import ModelRequest, ModelResponse
from goalward.protocol.hook_records import Method

_METHODS: tuple[Method, ...] = get_args(Method)


@dataclass(frozen=True)
class PendingCall:
    """A tool call, as a hook sees it.

    Attributes:
        tool: The name that the model knows the tool by.
        arguments: The arguments as JSON data. In `before_tool` they have not been validated yet.
    """

    tool: str
    arguments: dict[str, Any]

    def with_arguments(self, **changes: Any) -> "PendingCall":
        """Return the call with some arguments replaced or added.

        Args:
            **changes: The new values, by the arguments' names.
        """
        return PendingCall(self.tool, {**self.arguments, **changes})


class Hooks(BaseHooks):
    """The base class of hooks. Define any of its five methods, and pass an instance in `hooks=`.

    Each may be async, and returns a replacement, or None to leave things as they are. It raises `Blocked` to stop them.
    Any other error lets nothing through either.

    An agent's hooks run in the order of its list, then those of the runs above it, and last those of `serve`. A
    sub-run's input is checked only by its own agent's hooks. After a hand-off, the new agent's `check_input` sees the
    next message.

    `before_model` sees the whole history each time. A side effect keeps the arguments that `before_tool` first gave it,
    and that method can block an approver's edit but not change it.
    """

    def check_input(self, message: Any, ctx: Context) -> Any:
        """Check each of the run's input messages before its first step, and each steering message.

        Args:
            message: The message, as the agent's own class. A replacement must be of that class too.
            ctx: The context. Of the five methods, only this one can use `ctx.llm`, and without tools.
        """

    def before_model(self, request: ModelRequest, ctx: Context) -> ModelRequest | Awaitable[ModelRequest | None] | None:
        """Change what is sent to a model, or which model gets it. The run's own history stays as it is.

        Args:
            request: The whole request. `map_text` and `with_model` return a changed one.
            ctx: The context.
        """
        return None

    def after_model(
        self, response: ModelResponse, ctx: Context
    ) -> ModelResponse | Awaitable[ModelResponse | None] | None:
        """Change a model's reply before it is recorded or shown. With this method, no text is streamed.

        Args:
            response: The reply. `map_text` returns a changed one.
            ctx: The context.
        """
        return None

    def before_tool(self, call: PendingCall, ctx: Context) -> PendingCall | Awaitable[PendingCall | None] | None:
        """Change a tool call's arguments before its rules, its approval and its idempotency key see them.

        Args:
            call: The call. `with_arguments` returns a changed one.
            ctx: The context.
        """
        return None

    def after_tool(self, call: PendingCall, result: Any, ctx: Context) -> Any:
        """Change a tool's result before it is recorded. It is not called for a call that has failed.

        Args:
            call: The call as it has run.
            result: The result, as `ctx.call` would return it.
            ctx: The context.
        """

    def _methods(self) -> tuple[Method, ...]:
        return tuple(name for name in _METHODS if inspect.getattr_static(self, name) is not vars(Hooks)[name])

    def _problem(self) -> str | None:
        for name in sorted(set(dir(self)) - {*dir(Hooks)}):
            if not name.startswith("_") and (meant := difflib.get_close_matches(name, _METHODS, 1, 0.9)):
                return f'has "{name}", which is never called. Did you mean "{meant[0]}"? If not, rename it'
        for name in self._methods():
            wanted = list(inspect.signature(getattr(Hooks, name)).parameters)
            try:
                inspect.signature(getattr(self, name)).bind(*wanted[1:])
            except TypeError:
                return f"must define {name} as {name}({', '.join(wanted)})"
        return None if self._methods() else f"defines none of {', '.join(_METHODS)}"
