"""The archive of closed workflow executions, which keeps them beyond Temporal's retention.

It stores each history as Temporal had it, not the trace. So payloads that a codec encrypted stay encrypted, and the
same code reads live and archived runs.
"""

import zlib
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from temporalio.api.history.v1 import History, HistoryEvent

from goalward.protocol.record import digest
from goalward.store.name_conditions import of_tenants
from goalward.store.run_entries import Entry, RunFilter
from goalward.store.store import Store
from goalward.store.tables import erased, histories

_FIRST_PAGE = 128
_LARGEST_PAGE = 2000
CONTINUED = "continued"
"""The state of an execution that continued as new or was carried over. Its run went on, so listings leave it out."""
# Each run's history is read once to measure it, and building a statement takes longer than running it.
_OF_RUN = sa.select(histories.c.execution, histories.c.history).where(
    histories.c.namespace == sa.bindparam("namespace"), histories.c.run == sa.bindparam("run")
)
_HISTORY = _OF_RUN.where(histories.c.execution == sa.bindparam("execution"))
_LAST_HISTORY = _OF_RUN.order_by(histories.c.closed_at.desc()).limit(1)


def erased_name(namespace: str, run: str) -> str:
    """Return the hash by which the store remembers that a run was erased. The id itself could name a person."""
    return digest(namespace, run)


class Archive:
    """The archived executions of one Temporal namespace."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store = store
        self._namespace = namespace
        self._here = histories.c.namespace == namespace
        self._insert = store.insert(histories).on_conflict_do_nothing()

    async def add(self, closed: Sequence[tuple[Entry, Sequence[HistoryEvent]]]) -> None:
        """Save executions and their histories in one transaction. Those already archived or erased are skipped."""

        def save(connection: sa.Connection) -> None:
            rows = [
                {
                    **vars(entry),
                    "namespace": self._namespace,
                    "history": zlib.compress(History(events=events).SerializeToString(), 1),
                }
                for entry, events in closed
            ]
            self._store.lock_for_erasure(connection, erases=False)
            gone = self._erased(connection, [entry.run for entry, _ in closed])
            if rows := [row for row in rows if row["run"] not in gone]:
                connection.execute(self._insert, rows)

        await self._store.run(save)

    async def lacking(self, executions: Collection[str]) -> set[str]:
        """Return those of the executions that are not archived yet."""
        query = sa.select(histories.c.execution).where(histories.c.execution.in_(executions))
        return set(executions) - await self._store.run(lambda connection: set(connection.scalars(query)))

    async def has(self, run: str) -> bool:
        """Return whether any execution of the run is archived."""
        query = sa.select(sa.exists().where(self._here, histories.c.run == run))
        return bool(await self._store.run(lambda connection: connection.scalar(query)))

    async def is_erased(self, run: str) -> bool:
        return bool(await self.erased_among([run]))

    async def erased_among(self, runs: Collection[str]) -> set[str]:
        return await self._store.run(lambda connection: self._erased(connection, runs))

    async def history(self, run: str, execution: str | None) -> tuple[str, list[HistoryEvent]] | None:
        """Return an execution's id and events, or None if it is not archived. By default, the run's last to close."""
        query, given = _HISTORY if execution else _LAST_HISTORY, {"namespace": self._namespace, "run": run}
        row = await self._store.run(
            lambda connection: connection.execute(query, given | {"execution": execution}).first()
        )
        return (row.execution, list(History.FromString(zlib.decompress(row.history)).events)) if row else None

    async def executions(self, run: str) -> list[str]:
        """Return the run's archived executions, in the order in which they closed."""
        query = (
            sa.select(histories.c.execution).where(self._here, histories.c.run == run).order_by(histories.c.closed_at)
        )
        return await self._store.run(lambda connection: list(connection.scalars(query)))

    async def recent(self, wanted: RunFilter, closed_before: datetime | None = None) -> AsyncIterator[list[Entry]]:
        """Yield the last execution of each run that matches, newest first, in pages. Tags and text are not checked."""
        newer = histories.alias()
        superseded = sa.exists().where(
            newer.c.namespace == self._namespace,
            newer.c.run == histories.c.run,
            newer.c.closed_at > histories.c.closed_at,
        )
        query = sa.select(*(histories.c[name] for name in Entry.__dataclass_fields__))
        query = query.where(self._here, histories.c.state != CONTINUED, ~superseded)
        query = query.where(of_tenants(histories.c.run, wanted.tenants))
        query = query.where(histories.c.agent == wanted.agent) if wanted.agent else query
        query = query.where(histories.c.state.in_(wanted.states)) if wanted.states else query
        query = query.where(histories.c.started_at >= wanted.since.timestamp()) if wanted.since else query
        query = query.where(histories.c.started_at < wanted.before.timestamp()) if wanted.before else query
        query = query.where(histories.c.closed_at < closed_before.timestamp()) if closed_before else query
        rest, size = query, _FIRST_PAGE
        while page := await self._page(rest, size):
            yield page
            place = sa.tuple_(histories.c.started_at, histories.c.execution)
            rest, size = query.where(place < (page[-1].started_at, page[-1].execution)), min(size * 4, _LARGEST_PAGE)

    async def _page(self, query: sa.Select[*tuple[Any, ...]], size: int) -> list[Entry]:
        query = query.order_by(histories.c.started_at.desc(), histories.c.execution.desc()).limit(size)
        return [Entry(*row) for row in await self._store.run(lambda connection: connection.execute(query).all())]

    def _erased(self, connection: sa.Connection, runs: Collection[str]) -> set[str]:
        by_name = {erased_name(self._namespace, run): run for run in runs}
        return {
            by_name[name] for name in connection.scalars(sa.select(erased.c.name).where(erased.c.name.in_(by_name)))
        }


def was_erased(connection: sa.Connection, namespace: str, run: str) -> bool:
    """Return whether the run has been erased, as this transaction sees it."""
    return bool(connection.scalar(sa.select(sa.exists().where(erased.c.name == erased_name(namespace, run)))))
