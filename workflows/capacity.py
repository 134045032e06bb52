"""Keeps an execution inside Temporal's limits. Past one, the server terminates the run, and nothing could be undone."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from temporalio import workflow

from goalward._sdk.wait_condition import wait_until
from goalward.core.limits import INLINE_BYTES, KIB, MIB
from goalward.protocol.failure import Failure, FailureError

from .scope import Scope

# Temporal allows 51,200 events, 50 MiB, 10,000 signals and 2,000 updates. The rest is for calls under way and undos.
MAX_EVENTS = 45_000
MAX_BYTES = 40 * MIB
MAX_BYTES_WITH_AWAITED_RESULTS = 44 * MIB
MAX_SIGNALS = 9000
MAX_UPDATES = 1800
MAX_BYTES_PER_TASK = MIB
"""How much `pace` lets one workflow task send, of the 4 MB that Temporal allows."""

HISTORY_IS_FULL = Failure(
    kind="limit", message="its calls have filled the run's history; split it into several actions"
)


class NotScheduled(FailureError):
    """The work was given up before its activity was scheduled, so it did not run and has no event."""

    @staticmethod
    @contextmanager
    def for_any_failure() -> Iterator[None]:
        """Raise any failure of the block as NotScheduled, since it comes before the work itself."""
        try:
            yield
        except FailureError as error:
            raise error if isinstance(error, NotScheduled) else NotScheduled(error.failure) from None


def weight(*values: Any) -> int:
    """Estimate the bytes of a command that carries these JSON values.

    It counts the values and not the payload. A field that a later release adds to a record would change the payload's
    size, and with it the commands of a replay.
    """
    return KIB + min(len(json.dumps(values)), INLINE_BYTES)


class Capacity:
    """How much of Temporal's limits this execution has used, and the waits that keep it under them."""

    def __init__(self) -> None:
        self.signals = 0
        self.updates = 0
        self._awaited_results = 0
        self._task = 0
        """The history length, which names the workflow task that `_sent` counts for."""
        self._sent = 0
        self._next_task: asyncio.Task[None] | None = None

    def should_continue_as_new(self) -> bool:
        """Return whether history is long enough to continue as new at the next chance."""
        info = workflow.info()
        return (
            info.is_continue_as_new_suggested()
            or info.get_current_history_length() > 4000
            or info.get_current_history_size() > 4 * MIB
            or self.updates > 500
        )

    def used(self) -> float:
        """Return the used fraction of the nearest limit. At 1 or more, an action's calls are refused."""
        info = workflow.info()
        return max(
            info.get_current_history_length() / MAX_EVENTS,
            info.get_current_history_size() / MAX_BYTES,
            self.signals / MAX_SIGNALS,
            self.updates / MAX_UPDATES,
        )

    async def pace(self, size: int) -> None:
        """Wait until the current workflow task has room for a command of this `weight`."""
        while True:
            task = workflow.info().get_current_history_length()
            if task != self._task:
                self._task, self._sent = task, 0
            if self._sent + size <= MAX_BYTES_PER_TASK:
                self._sent += size
                return
            if self._next_task is None or self._next_task.done():
                self._next_task = asyncio.create_task(workflow.sleep(0.001, summary="Sending the next batch"))
            await wait_until(self._next_task.done)

    @asynccontextmanager
    async def room_for_result(self, scope: Scope, in_undo: bool, is_nested: bool = False) -> AsyncIterator[None]:
        """Reserve history for one call's result. Raises NotScheduled when there is none, unless an undo asks.

        Results arrive whether there is room or not, so each is assumed to be as large as history ever takes one. That
        lets about 170 calls be under way at once. One that `is_nested` in another never waits, since that one does.
        """

        def has_room() -> bool:
            expected = workflow.info().get_current_history_size() + self._awaited_results * INLINE_BYTES
            return not self._awaited_results or expected < MAX_BYTES_WITH_AWAITED_RESULTS

        await scope.until(lambda: is_nested or has_room() or scope.failure)
        if failure := scope.failure or (HISTORY_IS_FULL if self.used() >= 1 and not in_undo else None):
            raise NotScheduled(failure)
        self._awaited_results += 1
        try:
            yield
        finally:
            self._awaited_results -= 1
