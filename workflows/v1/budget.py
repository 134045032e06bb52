"""A run's spend. Calls that are under way hold a share of the budget, so together they cannot exceed it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from goalward.records.usage import Spend

from .scope import Scope


class Budget:
    def __init__(self, spend: Spend) -> None:
        self.spend = spend
        self.limit: float | None = None
        self._held: list[float] = []

    @property
    def left(self) -> float:
        return max(0.0, (self.limit or 0.0) - self.spend.charged)

    @asynccontextmanager
    async def share(self, scope: Scope, peers: int) -> AsyncIterator[float | None]:
        """Hold an even share among `peers` calls. With one peer, wait for the others and take all."""
        if self.limit is None:
            yield None
            return
        await scope.until(lambda: not self._held or (len(self._held) < peers and self._free() > 1e-12))
        allowance = max(0.0, self._free()) / (peers - len(self._held))
        self._held.append(allowance)
        try:
            yield allowance
        finally:
            self._held.remove(allowance)

    def _free(self) -> float:
        return self.left - sum(self._held)
