"""Looks for the open runs of older engines on a worker's task queue, and has each carried over."""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime, timedelta

from goalward.client.connection import Connection
from goalward.client.older_runs import examine, maybe_older
from goalward.core.text.display import one_line
from goalward.hosting.carry_over import hand_to_this_engine

logger = logging.getLogger("goalward")

_AT_ONCE = 4
_LOOK_SECONDS = 10
"""How often it looks at the runs that have started since, as an older worker or client may still be about."""
_WHOLE_SECONDS = 600
_RETRY_SECONDS = 1
_INDEX_LAG = timedelta(seconds=20)


class Upgrader:
    """Carries runs over in the background, while it is entered."""

    def __init__(self, connection: Connection, task_queue: str) -> None:
        self._connection, self._task_queue = connection, task_queue
        self._left: dict[str, str] = {}
        """By run, why it has not been carried over yet."""
        self._next_whole_look = 0.0
        self._wake = asyncio.Event()
        self._has_warned = False

    async def __aenter__(self) -> None:
        self._task = asyncio.create_task(self._keep_looking())

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()

    def look_soon(self) -> None:
        """Look at all open runs, since there is a sign of an older one."""
        self._next_whole_look = 0
        self._wake.set()

    async def _keep_looking(self) -> None:
        since, pause = None, 0.0
        while True:
            began = datetime.now(UTC)
            if time.monotonic() >= self._next_whole_look:
                since, self._next_whole_look = None, time.monotonic() + _WHOLE_SECONDS
            self._wake.clear()
            try:
                await self._look(since)
                since, self._has_warned = began - _INDEX_LAG, False
            except Exception as error:
                if not self._has_warned:
                    logger.warning("Could not look for runs of an older Goalward. %s", one_line(str(error)))
                self._has_warned = True
            pause = min(pause + _RETRY_SECONDS, _LOOK_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), pause - _RETRY_SECONDS)

    async def _look(self, since: datetime | None) -> None:
        found = [run async for run in maybe_older(self._connection, self._task_queue, since)]
        todo = iter(dict.fromkeys([*self._left, *found]))

        async def work() -> None:
            for run in todo:
                await self._carry_over(run)

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))

    async def _carry_over(self, run: str) -> None:
        obstacle: str | None
        try:
            if (older := await examine(self._connection, run)) is None:
                self._left.pop(run, None)
                return
            if not (obstacle := older.obstacle) and await hand_to_this_engine(self._connection, older):
                logger.info('Carried the run "%s" over from an older Goalward.', run)
                self._left.pop(run, None)
                return
        except Exception as error:
            obstacle = one_line(str(error) or repr(error))
        if obstacle and self._left.get(run) != obstacle:
            logger.warning('The run "%s" of an older Goalward is left as it is for now: %s.', run, obstacle)
        self._left[run] = obstacle or ""
