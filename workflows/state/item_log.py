"""The items of lists that have ended, for their step's output, later tries and undos. Pure: no Temporal calls."""

from collections.abc import Iterable

from goalward.records.steps import ItemRecord


class ItemLog:
    """The record of each ended item, by its key."""

    def __init__(self, records: Iterable[ItemRecord]) -> None:
        self._by_key = {record.key: record for record in records}

    def records(self) -> tuple[ItemRecord, ...]:
        return tuple(self._by_key.values())

    def add(self, record: ItemRecord) -> None:
        self._by_key[record.key] = record

    def success(self, key: str) -> ItemRecord | None:
        record = self._by_key.get(key)
        return record if record and record.error is None else None

    def of_step(self, number: int) -> list[ItemRecord]:
        """Return a step's items in the order of its list."""
        return sorted((one for one in self._by_key.values() if one.step == number), key=lambda one: one.item)

    def forget(self, records: Iterable[ItemRecord]) -> None:
        for record in records:
            del self._by_key[record.key]
