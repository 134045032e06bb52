"""A step, an item or an undo while it is under way: its frame, and what the scheduler knows of it."""

from dataclasses import dataclass, field
from typing import Any

from goalward.protocol.manifest import Message

from .frame import Frame
from .slots import Slots


@dataclass(kw_only=True, eq=False)
class StepState(Frame):
    """One run of an action, of an action on one item of a list, or of an undo."""

    inputs: tuple[Message, ...]
    slots: Slots = field(default_factory=lambda: Slots(1))
    approval_inputs: tuple[Message, ...] | None = None
    has_body: bool = False
    """Whether its body has been scheduled and has not ended."""
    has_ended: bool = False
    resume_at: dict[str, Any] = field(default_factory=dict)
    """While the next execution could go on with the step: the fields of `OpenStep` that say from where."""
