"""The one budget that all the real requests of a live replay share."""

import asyncio
import contextlib

from goalward.hosting.worker import AskForReal
from goalward.protocol.failure import Failure
from goalward.protocol.work import ModelResult

_AT_ONCE = 8


class LiveBudget:
    """The dollars that a live replay may still spend. Use it only on the worker's loop.

    Each request under way holds a share, so that together they cannot overspend.
    """

    def __init__(self, usd: float) -> None:
        self.left = usd
        self._under_way = asyncio.Semaphore(_AT_ONCE)
        self._alone = asyncio.Lock()
        self._held: list[float] = []

    async def ask(self, send: AskForReal) -> ModelResult | Failure:
        """Send with a share. If that is too small, wait for the others to end, and send with all that is left."""
        async with self._under_way:
            outcome = await self._send(send, (self.left - sum(self._held)) / (_AT_ONCE - len(self._held)), True)
        if not (isinstance(outcome, Failure) and outcome.kind == "budget"):
            return outcome
        async with self._alone, contextlib.AsyncExitStack() as all_shares:
            for _ in range(_AT_ONCE):
                await all_shares.enter_async_context(self._under_way)
            return await self._send(send, self.left, False)

    async def _send(self, send: AskForReal, share: float, may_get_more: bool) -> ModelResult | Failure:
        self._held.append(share := max(0.0, share))
        try:
            return await send(share, may_get_more)
        finally:
            self._held.remove(share)
