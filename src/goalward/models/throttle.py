"""A worker's limit on model calls at once and per minute."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator


class Throttle:
    """Limits how many calls run at once, and how many start in any `minute` seconds. None means no limit."""

    def __init__(self, at_once: int | None, per_minute: int | None, minute: float = 60) -> None:
        self._slots = asyncio.Semaphore(at_once) if at_once else contextlib.nullcontext()
        self._starts: deque[float] = deque(maxlen=per_minute or 0)
        self._in_order = asyncio.Lock()
        self._minute = minute

    @contextlib.asynccontextmanager
    async def admit(self) -> AsyncIterator[None]:
        """Wait until both limits allow a call, and count it as running for the length of the block."""
        async with self._slots:
            if self._starts.maxlen:
                async with self._in_order:
                    if len(self._starts) == self._starts.maxlen:
                        await asyncio.sleep(self._starts[0] + self._minute - time.monotonic())
                    self._starts.append(time.monotonic())
            yield
