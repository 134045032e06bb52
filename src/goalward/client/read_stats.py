"""Measures the archived runs that have not been measured yet, and reads the statistics."""

import dataclasses
import logging
from collections.abc import AsyncIterator

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.client.searching import encoded_words
from goalward.observe.history_reader import HistoryReader
from goalward.observe.measuring import measures_of
from goalward.store.archive import CONTINUED
from goalward.store.measures import Measured, Measures
from goalward.store.run_entries import Entry, RunFilter
from goalward.store.statistics import Stats, stored_stats
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")

_BATCH = 50
_MANY = 1000


async def read_stats(connection: Connection, wanted: RunFilter) -> Stats:
    """Measure any archived runs that have not been measured, and return the statistics of those that match."""
    unreadable = await measure_what_is_new(connection, wanted.tenants)
    stats = await stored_stats(connection.store, connection.temporal.namespace, wanted)
    return dataclasses.replace(stats, unreadable=unreadable)


async def measure_what_is_new(connection: Connection, tenants: tuple[str, ...] | None) -> int:
    """Measure the archived runs that have not been measured, and return how many of them could not be read."""
    unreadable: set[str] = set()
    async for _ in measure_archive(connection, unreadable, tenants):
        pass
    return len(unreadable)


async def measure_archive(
    connection: Connection, unreadable: set[str], tenants: tuple[str, ...] | None = None
) -> AsyncIterator[None]:
    """Measure what is lacking, and yield after each batch. `unreadable` has the executions to pass over, and grows."""
    table, archive_only = (
        Measures(connection.store, connection.temporal.namespace),
        dataclasses.replace(connection, online=False),
    )
    lacking = [execution for execution in await table.unmeasured(tenants) if execution not in unreadable]
    if len(lacking) >= _MANY:
        logger.warning("Measuring %s archived runs for statistics. This is done once for each.", f"{len(lacking):,}")
    for start in range(0, len(lacking), _BATCH):  # A busy worker falls behind, so it holds only the ids of the rest.
        batch = []
        for entry in await table.entries(lacking[start : start + _BATCH]):
            try:
                batch.append(await _measure(archive_only, entry))
            except StoreError:
                raise
            except Exception:  # The user's codec may raise anything.
                unreadable.add(entry.execution)
        await table.add(batch)
        yield


async def _measure(connection: Connection, entry: Entry) -> Measured:
    if entry.state == CONTINUED:  # Its last execution stands for it.
        return Measured(entry)
    reader = HistoryReader(entry.run, connection.temporal.data_converter, connection.values.leaving_references())
    await Follower(connection, entry.run, entry.execution, reader).catch_up(wait=False)
    tags = (reader.status and reader.status.tags) or {}
    return Measured(entry, tags, measures_of(reader), await encoded_words(connection, reader))
