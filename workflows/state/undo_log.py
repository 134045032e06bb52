"""The undos that a run knows of: its own, its sub-runs', and those of executions that a reset abandoned."""

from collections.abc import Iterable

from goalward.derived.standing_steps import undone_keys
from goalward.records.steps import UndoRecord


class UndoLog:
    """The outcome of each undo, by the key of its step or item."""

    def __init__(self, records: Iterable[UndoRecord]) -> None:
        self._by_key = {record.key: record for record in records}
        self.has_news_from_before_reset = False
        """Whether steps that this execution takes as standing may have been undone."""

    def records(self) -> tuple[UndoRecord, ...]:
        return tuple(self._by_key.values())

    def undone_keys(self) -> set[str]:
        """Return the keys of the steps whose undo succeeded."""
        return undone_keys(self._by_key.values())

    def add(self, record: UndoRecord) -> None:
        """Note an undo. A success replaces an earlier failure, and nothing replaces a success."""
        known = self._by_key.get(record.key)
        if known is None or known.error is not None:
            self._by_key.pop(record.key, None)
            self._by_key[record.key] = record
