"""A run's spend. Each paid call holds a share of the budget while it runs, so together they cannot exceed it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from goalward.records.usage import Spend

from ..scope import Scope

FEW_PEERS = 8
"""Among how many calls a budget is shared when smaller shares may be too small, since each is a hard limit."""


def next_share(left: float, held: Sequence[float], peers: int, wanted: float | None = None) -> float | None:
    """Return the dollars that one more call may hold, or None if it must wait for others to end.

    Args:
        left: What the run has not spent.
        held: The shares of the calls that are under way.
        peers: Among how many calls to share evenly. With 1, the call waits for all others and takes all.
        wanted: The most that the call can spend, if it knows. It gets that much whenever that much is free.
    """
    free = max(0.0, left - sum(held))
    if wanted is not None and wanted <= free:
        return wanted
    if held and (len(held) >= peers or free <= 1e-12):
        return None
    return free / (peers - len(held))


class Budget:
    def __init__(self, spend: Spend) -> None:
        self.spend = spend
        self.limit: float | None = None
        self._held: list[float] = []

    def charge(self, spend: Spend) -> None:
        self.spend += spend

    @asynccontextmanager
    async def share(self, scope: Scope, peers: int, wanted: float | None = None) -> AsyncIterator[float | None]:
        """Wait for a share as `next_share` gives it, and hold it. Yields None if the run has no budget."""
        if (limit := self.limit) is None:
            yield None
            return

        def offered() -> float | None:
            return next_share(limit - self.spend.charged, self._held, peers, wanted)

        await scope.until(lambda: offered() is not None)
        allowance = offered() or 0.0
        self._held.append(allowance)
        try:
            yield allowance
        finally:
            self._held.remove(allowance)
