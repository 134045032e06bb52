"""Limits how many steps, or items of a list, run at once. Pure: no Temporal calls."""


class Slots:
    """The names of the steps or items that hold a slot. `take` never waits, so callers check `is_free`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._holders: set[str] = set()

    @property
    def is_free(self) -> bool:
        return len(self._holders) < self._size

    @property
    def taken(self) -> int:
        return len(self._holders)

    def take(self, holder: str) -> None:
        self._holders.add(holder)

    def release(self, holder: str) -> None:
        self._holders.discard(holder)
