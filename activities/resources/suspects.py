"""Keeps work that may have killed workers apart, so that only the culprit is blamed.

A death makes suspects of all the work that was running. With each further death, half as many of them may run at once,
until each runs alone. Work is blamed only after it has lost two workers alone, which an innocent suspect never does.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from goalward.activities.attempt_rules import SUSPECT_FROM, AttemptFailed, AttemptIsStale
from goalward.activities.attempts import Attempt
from goalward.core.limits import MAX_LOST_ATTEMPTS

_ALONE_FROM = MAX_LOST_ATTEMPTS - 2
_LEND_AFTER_SECONDS = 0.3


def most_at_once(crashes: int) -> int:
    """Return how many suspects may run while one with this many crashes does, itself included."""
    return 1 << max(0, _ALONE_FROM - crashes)


class Suspects:
    """Limits how many attempts that are suspected of killing workers run at once on this one."""

    def __init__(self) -> None:
        self._running: set[Attempt] = set()
        self._queue: deque[Attempt] = deque()
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def admitted(self, attempt: Attempt) -> AsyncIterator[None]:
        """Wait until the attempt may run. Raises AttemptFailed if its work is to blame."""
        crashes = attempt.progress.crashes
        if crashes >= MAX_LOST_ATTEMPTS:
            raise AttemptFailed("crash", f"its worker died or stalled {crashes} times while running it")
        if crashes < SUSPECT_FROM:
            attempt.note(is_running=True)
            yield
            return
        await self._enter(attempt)
        lending = asyncio.create_task(self._lend_while_it_awaits_calls(attempt))
        try:
            attempt.note(is_running=True)
            await attempt.confirm()  # So that a death from here on is counted.
            yield
        finally:
            lending.cancel()
            self._leave(attempt)

    async def _enter(self, attempt: Attempt) -> None:
        self._queue.append(attempt)
        try:
            while self._queue[0] is not attempt or not self._has_room(attempt):
                attempt.wait_for("Waiting for its turn, since workers have died while it ran.")
                await self._changed.wait()
            self._running.add(attempt)
        finally:
            attempt.wait_for(None)
            self._queue.remove(attempt)
            self._wake_waiters()

    def _has_room(self, attempt: Attempt) -> bool:
        return all(len(self._running) < most_at_once(one.progress.crashes) for one in (attempt, *self._running))

    def _leave(self, attempt: Attempt) -> None:
        self._running.discard(attempt)
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _lend_while_it_awaits_calls(self, attempt: Attempt) -> None:
        """Give up a body's place while it waits, since its own calls may be suspects that need one."""
        while True:
            await asyncio.sleep(_LEND_AFTER_SECONDS)
            if not attempt.waits:
                self._running.add(attempt)
            elif attempt in self._running:
                with contextlib.suppress(AttemptIsStale):
                    await attempt.confirm()  # So that a death from here on is not counted.
                self._leave(attempt)
