"""Closed executions, kept beyond Temporal's retention.

The history itself is kept, as Temporal had it. So a codec's encryption still holds, and one reader
serves live and archived runs.
"""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from temporalio.api.history.v1 import History, HistoryEvent

from goalward.store.store import Store
from goalward.store.tables import histories

CONTINUED = "continued"


@dataclass(frozen=True)
class Entry:
    execution: str
    run: str
    agent: str
    state: str
    status: bytes | None
    """The payload of the status memo."""
    started_at: float
    closed_at: float


class Archive:
    def __init__(self, store: Store, namespace: str) -> None:
        self._store = store
        self._namespace = namespace
        self._here = histories.c.namespace == namespace
        self._insert = store.insert(histories).on_conflict_do_nothing()

    async def add(self, closed: Sequence[tuple[Entry, Sequence[HistoryEvent]]]) -> None:
        def save(connection: sa.Connection) -> None:
            rows = [
                {
                    **vars(entry),
                    "namespace": self._namespace,
                    "history": zlib.compress(History(events=events).SerializeToString(), 1),
                }
                for entry, events in closed
            ]
            connection.execute(self._insert, rows)

        await self._store.run(save)

    async def lacking(self, executions: Collection[str]) -> set[str]:
        query = sa.select(histories.c.execution).where(histories.c.execution.in_(executions))
        return set(executions) - await self._store.run(lambda connection: set(connection.scalars(query)))

    async def has(self, run: str) -> bool:
        query = sa.select(sa.exists().where(self._here, histories.c.run == run))
        return bool(await self._store.run(lambda connection: connection.scalar(query)))

    async def history(self, run: str, execution: str | None) -> tuple[str, list[HistoryEvent]] | None:
        """That execution, or the run's last."""
        query = sa.select(histories.c.execution, histories.c.history).where(self._here, histories.c.run == run)
        query = query.where(histories.c.execution == execution) if execution else query
        query = query.order_by(histories.c.closed_at.desc()).limit(1)
        row = await self._store.run(lambda connection: connection.execute(query).first())
        return (row.execution, list(History.FromString(zlib.decompress(row.history)).events)) if row else None

    async def recent(self, agent: str | None, state: str | None, limit: int) -> list[Entry]:
        newer = histories.alias()
        superseded = sa.exists().where(
            newer.c.namespace == self._namespace,
            newer.c.run == histories.c.run,
            newer.c.closed_at > histories.c.closed_at,
        )
        query = sa.select(*(histories.c[name] for name in Entry.__dataclass_fields__))
        query = query.where(self._here, histories.c.state != CONTINUED, ~superseded)
        query = query.where(histories.c.agent == agent) if agent else query
        query = query.where(histories.c.state == state) if state else query
        query = query.order_by(histories.c.closed_at.desc()).limit(limit)
        return [Entry(*row) for row in await self._store.run(lambda connection: connection.execute(query).all())]
