"""What a worker does for the store in the background: it measures runs, prunes old ones, and encodes clear facts."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime, timedelta

from goalward.client.connection import Connection
from goalward.client.erasing import carry_out, plan_for_runs
from goalward.client.raw_history import latest_execution
from goalward.client.read_stats import measure_archive
from goalward.core.text.display import count, one_line
from goalward.store.run_entries import RunFilter
from goalward.store.saved_facts import encode_clear_facts

logger = logging.getLogger("goalward")

_MEASURE_SECONDS = 60
_PRUNE_SECONDS = 3600
_REST_FOR_EACH_SECOND = 4
"""Measuring takes the same thread as the worker's runs, so it gets a fifth of the time at most."""


@contextlib.asynccontextmanager
async def housekeeping(connection: Connection) -> AsyncIterator[None]:
    """Measure archived runs during the block, and prune old ones if a retention is set."""
    unreadable: set[str] = set()
    chores = [_repeat("measure runs", lambda: _measure(connection, unreadable), _MEASURE_SECONDS, _MEASURE_SECONDS)]
    if days := connection.settings.retention_days:
        chores.append(_repeat("prune old runs", lambda: prune(connection, timedelta(days=days)), 0, _PRUNE_SECONDS))
    if codec := connection.codec:
        chores.append(_repeat("encode facts", lambda: encode_clear_facts(connection.store, codec), 0, _PRUNE_SECONDS))
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()


async def prune(connection: Connection, age: timedelta) -> None:
    """Erase the archived runs that ended longer ago than this, but for any that are open again."""
    await carry_out(connection, await plan_for_runs(connection, [], [], True, False), rewrite=False)  # After a crash.
    async for page in connection.archive.recent(RunFilter(), closed_before=datetime.now(UTC) - age):
        # One that Temporal has seen more of was retried since, and that attempt is not archived yet.
        latest = [await latest_execution(connection, entry.run) for entry in page]
        old = [
            e.run for e, known in zip(page, latest, strict=True) if not known or known.execution.run_id == e.execution
        ]
        plan = await plan_for_runs(connection, old, [], skip_open=True, must_all_go=False)
        await carry_out(connection, plan, rewrite=False)
        if plan.erasure.runs:
            logger.info("Erased %s, as GOALWARD_RETENTION_DAYS says.", count(len(plan.erasure.runs), "old run"))


async def _measure(connection: Connection, unreadable: set[str]) -> None:
    began = time.monotonic()
    async for _ in measure_archive(connection, unreadable):
        await asyncio.sleep((time.monotonic() - began) * _REST_FOR_EACH_SECOND)
        began = time.monotonic()


async def _repeat(what: str, chore: Callable[[], Awaitable[None]], first_pause: float, pause: float) -> None:
    await asyncio.sleep(first_pause)
    while True:
        try:
            await chore()
        except Exception as error:
            logger.warning("Could not %s; runs are not affected. %s", what, one_line(str(error) or repr(error)))
        await asyncio.sleep(pause)
