"""Which hooks a run has, and what they have done."""

from collections.abc import Iterable
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field

from goalward.protocol.identity import AgentName
from goalward.protocol.record import Rare, Record

Method = Literal["check_input", "before_model", "after_model", "before_tool", "after_tool"]
CHECK = "check"
"""The last part of the `ref` of a `check_input`. The refs of its model requests begin with that."""


class HookName(Record):
    """A hook that a run has begun with. A worker that lacks it does not make the run's calls."""

    name: str
    methods: tuple[Method, ...]
    owner: Rare[AgentName] = None
    """The agent that declares it, or None if it was given to `serve`."""


class HookNote(Record):
    """What a hook has done to a call or to an input.

    Attributes:
        hook: The name of the hook's class.
        method: Which of its methods it was.
        outcome: "changed", "blocked", or "failed" if it raised anything else.
        text: The text of its `Blocked`, or its error.
        value: What a tool's arguments, or the model's name, were changed to.
    """

    hook: str
    method: Method
    outcome: Literal["changed", "blocked", "failed"]
    text: Rare[str] = None
    value: Rare[Any] = None

    def __str__(self) -> str:
        said = f"{self.hook}.{self.method} {self.outcome}{'' if self.outcome == 'failed' else ' it'}"
        return f"{said}: {self.text}" if self.text else said


HookNames = Annotated[tuple[HookName, ...], Field(exclude_if=not_)]
HookNotes = Annotated[tuple[HookNote, ...], Field(exclude_if=not_)]


def has_method(hooks: Iterable[HookName], method: Method) -> bool:
    return any(method in hook.methods for hook in hooks)


def changed_value(notes: Iterable[HookNote], method: Method, unchanged: Any) -> Any:
    """Return the arguments as "before_tool" has left them, or the model's name as "before_model" has."""
    values = [note.value for note in notes if note.method == method and note.value is not None]
    return values[-1] if values else unchanged


def blocked_text(notes: Iterable[HookNote]) -> str | None:
    return next((note.text for note in notes if note.outcome == "blocked"), None)


def stopped_before_call(notes: Iterable[HookNote]) -> bool:
    """Return whether a hook has kept a model or a tool from being called at all."""
    return any(note.method.startswith("before") and note.outcome != "changed" for note in notes)
