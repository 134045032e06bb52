"""The steps that a run has taken, and the undos that it has tried."""

from goalward.protocol.manifest import Message
from goalward.protocol.record import Rare, Record


class StepRecord(Record):
    number: int
    action: str
    key: str
    sources: tuple[tuple[int, str], ...] = ()
    output: Message | None = None
    error: str | None = None
    forgiven: bool = False
    """A failure that does not count towards `max_runs`, because an escalation chose to retry or it was outwaited."""
    outage: bool = False
    """A failure that a model's passing fault caused."""

    @property
    def was_outwaited(self) -> bool:
        return self.outage and self.forgiven


class ItemRecord(Record):
    """An item of a list, for which a step has run its action."""

    step: int
    item: int
    action: str
    key: str
    output: Rare[Message] = None
    error: Rare[str] = None
    outage: bool = False
    input: Rare[Message] = None
    """The item itself. It is kept only if the action has an undo."""
    sources: tuple[tuple[int, str], ...] = ()
    """The `Message.ref` of each of the step's other inputs. They are kept only if the action has an undo."""


class UndoRecord(Record):
    """An undo that a run has tried, for a step or for one item of its list."""

    step: int
    item: Rare[int] = None
    action: str
    key: str
    """The idempotency key of the step or item that was undone."""
    error: str | None = None
    """Why the undo failed, or None if it worked."""
