"""Slots for activities. A body or a tool that waits for its calls lends its slot, or it would starve them."""

import asyncio
import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterator

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)


class Slots(CustomSlotSupplier):
    """Counts the free slots. It takes a lock, since Temporal's core calls it from its own threads too."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._lock = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._waiters: deque[asyncio.Event] = deque()
        self._waits: Counter[object] = Counter()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        freed = asyncio.Event()
        self._waiters.append(freed)
        try:
            while (permit := self.try_reserve_slot(ctx)) is None:
                await freed.wait()
                freed.clear()
            return permit
        finally:
            self._waiters.remove(freed)

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            if self._free <= 0:
                return None
            self._free -= 1
            return SlotPermit()

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """A reserved slot already counts as taken."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._add(1)

    @contextlib.contextmanager
    def lend(self, body: object) -> Iterator[None]:
        """Let one more body run for as long as this one waits. It has one slot, however many calls it waits for."""
        self._waits[body] += 1
        if self._waits[body] == 1:
            self._add(1)
        try:
            yield
        finally:
            self._waits[body] -= 1
            if not self._waits[body]:
                del self._waits[body]
                self._add(-1)

    def _add(self, slots: int) -> None:
        with self._lock:
            self._free += slots
        if self._waiters:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        for waiter in self._waiters:
            waiter.set()
