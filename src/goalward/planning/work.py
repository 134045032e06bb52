"""Effort is counted, never timed, so that a replayed workflow pauses and gives up at the same points."""

from collections.abc import Generator
from typing import Literal, TypeVar

Status = Literal["optimal", "feasible", "unsolvable", "exhausted"]

T = TypeVar("T")
Sliced = Generator[None, None, T]
"""A computation that yields whenever it has done a slice of work."""

DEFAULT_BUDGET = 5_000_000
SLICE = 150_000


class Work:
    """A unit is about one pass through an inner loop."""

    def __init__(self) -> None:
        self.done = 0
        self._next_pause = SLICE

    def pause_due(self, units: int = 0) -> bool:
        """Count `units`, and say whether the caller must yield now."""
        self.done += units
        if self.done < self._next_pause:
            return False
        self._next_pause = self.done + SLICE
        return True

    def share(self, limit: int, percent: int) -> int:
        """A nearer limit, which allows `percent` of the work that is left."""
        return self.done + (limit - self.done) * percent // 100


def finish(computation: Sliced[T]) -> T:
    """Run to the end without pausing."""
    while True:
        try:
            next(computation)
        except StopIteration as stop:
            result: T = stop.value
            return result
