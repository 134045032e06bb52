"""A run's spend. Each paid call holds a share of the budget while it runs, so together they cannot exceed it."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from goalward.core.limits import DEFAULT_BUDGET_USD
from goalward.core.text.display import dollars
from goalward.protocol.failure import failed
from goalward.protocol.usage import Spend

from ..scope import Scope

FEW_PEERS = 8
"""Among how many calls to share a budget where a smaller share may not be enough, since a share is a hard limit."""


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


@dataclass(eq=False)
class _Share:
    usd: float
    awaits_others: Callable[[], bool]


class Budget:
    """What the run has spent, its limit, and the shares that its calls under way hold."""

    def __init__(self, spend: Spend) -> None:
        self.spend = spend
        self.limit: float | None = None
        self.default: float | None = None
        """What a run with no `limit` may spend. It is only checked before each call, and shared out to none."""
        self.in_sub_runs: dict[str, float] = {}
        """What each open sub-run has last said that it has spent of the default."""
        self._held: list[_Share] = []

    @property
    def known_usd(self) -> float:
        """What the run and its open sub-runs are known to have spent."""
        return self.spend.charged + sum(self.in_sub_runs.values())

    @property
    def left_of_default(self) -> float | None:
        return None if self.default is None else self.default - self.known_usd

    @property
    def is_default_spent(self) -> bool:
        return (left := self.left_of_default) is not None and round(left, 12) <= 0

    def lower_default(self, left: float) -> None:
        """Take in that only `left` remains of the default, since runs beside this one have spent it too."""
        if self.default is not None:
            self.default = min(self.default, self.known_usd + left)

    def check_default(self) -> None:
        """Raise FailureError if the default budget is spent."""
        if self.is_default_spent:
            spent = DEFAULT_BUDGET_USD - (self.left_of_default or 0)
            totals = f"budget {dollars(DEFAULT_BUDGET_USD)}, spent {dollars(spent)}"
            raise failed("budget", f"the default budget is spent ({totals}); raise budget_usd, or set it to None")

    def charge(self, spend: Spend) -> None:
        self.spend += spend

    @asynccontextmanager
    async def share(
        self,
        scope: Scope,
        peers: int,
        wanted: float | None = None,
        *,
        part: float = 1,
        awaits_others: Callable[[], bool] = lambda: False,
    ) -> AsyncIterator[float | None]:
        """Wait for a share as `next_share` gives it, and hold it. Yields None if the run has no budget.

        Args:
            scope: What stops the wait.
            peers: As for `next_share`.
            wanted: As for `next_share`.
            part: The part of what is left that such calls may hold together.
            awaits_others: Whether the holder cannot end before other steps do. Those must then not wait for its share.
        """
        if (limit := self.limit) is None:
            yield None
            return

        def offered() -> float | None:
            stuck = sum(share.usd for share in self._held if share.awaits_others())
            held = [share.usd for share in self._held if not share.awaits_others()]
            return next_share((limit - self.spend.charged - stuck) * part, held, peers, wanted)

        await scope.until(lambda: offered() is not None)
        self._held.append(share := _Share(offered() or 0.0, awaits_others))
        try:
            yield share.usd
        finally:
            self._held.remove(share)
