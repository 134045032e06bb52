"""The steps that a run has taken, and the undos that it has tried."""

from goalward.records.base import Record
from goalward.records.manifest import Message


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


class UndoRecord(Record):
    step: int
    action: str
    key: str
    error: str | None = None
