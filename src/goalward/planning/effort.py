"""Measures the planner's effort, to pause a search and to stop it at its budget.

Effort is counted, never timed, so that a replayed workflow pauses and gives up at the same points. Throughout the
planner, a `limit` argument is the value of `Work.done` at which to give up.
"""

from collections.abc import Generator
from typing import Literal, TypeVar

Status = Literal["optimal", "feasible", "unsolvable", "exhausted"]
"""How a search ended.

- "optimal": it found a plan, and proved that none is cheaper.
- "feasible": the budget ran out. The plan is valid, and the best one found.
- "unsolvable": it proved that no plan exists.
- "exhausted": the budget ran out before any plan was found. One may exist.
"""

T = TypeVar("T")
Sliced = Generator[None, None, T]
"""A generator that yields after each slice of work, so that its caller can pause, and returns its result."""

DEFAULT_BUDGET = 5_000_000
"""The units of work that a search may spend, unless the caller gives a budget."""
SLICE = 150_000
"""The units of work between two pauses."""


class Work:
    """Counts the units of work that one search has done. A unit is about one pass through an inner loop."""

    def __init__(self) -> None:
        self.done = 0
        self._next_pause = SLICE

    def pause_due(self, units: int = 0) -> bool:
        """Add `units` to the count, and return whether a slice is complete, so that the caller must yield now."""
        self.done += units
        if self.done < self._next_pause:
            return False
        self._next_pause = self.done + SLICE
        return True

    def share(self, limit: int, percent: int) -> int:
        """Return a limit for one phase of a search, which allows it `percent` of the work left before `limit`."""
        return self.done + (limit - self.done) * percent // 100


def finish(computation: Sliced[T]) -> T:
    """Run a sliced computation to its end without pausing, and return its result."""
    while True:
        try:
            next(computation)
        except StopIteration as stop:
            result: T = stop.value
            return result
