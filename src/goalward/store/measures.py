"""What is worked out once from each archived history: its words for a search, and the measures behind `goalward stats`.

There is a measure for each run, step, tool call and request to a model. Measures hold no text.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from goalward.protocol.record import digest
from goalward.protocol.tenants import tenant_of
from goalward.store.name_conditions import of_tenants
from goalward.store.run_entries import Entry
from goalward.store.store import Store
from goalward.store.tables import histories, measured, measures, search_words, series

Kind = Literal["agents", "actions", "tools", "models"]


class Series(NamedTuple):
    """An agent, action, tool or model: what a row of the statistics is about. Only an action has an `agent`."""

    kind: Kind
    agent: str
    name: str


class Measure(NamedTuple):
    """The duration, outcome and cost of one run, step, tool call or request to a model."""

    kind: Kind
    name: str
    seconds: float
    failed: bool
    fell_back: bool
    cost_usd: float | None
    declared_cost: float | None = None
    known_usd: float = 0
    """Where `cost_usd` is unknown, the part of it that is known."""

    def series(self, agent: str) -> Series:
        """Return what this counts towards, in a run of `agent`."""
        return Series(self.kind, agent if self.kind == "actions" else "", self.name)


@dataclass(frozen=True)
class Measured:
    """What one archived execution adds to the statistics."""

    entry: Entry
    tags: Mapping[str, str] = field(default_factory=dict)
    measures: Sequence[Measure] = ()
    words: bytes | None = None
    """A serialized payload with the words by which a search finds it."""


class Measures:
    """The measures of one Temporal namespace."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store, self._namespace = store, namespace

    async def unmeasured(self, tenants: Collection[str] | None = None) -> list[str]:
        """Return this namespace's archived executions that have not been measured, in the order that they closed."""
        if not await any_unmeasured(self._store):
            return []
        lacking = _unmeasured().where(histories.c.namespace == self._namespace, of_tenants(histories.c.run, tenants))
        lacking = lacking.order_by(histories.c.closed_at)
        return await self._store.run(lambda connection: list(connection.scalars(lacking)))

    async def entries(self, executions: Collection[str]) -> list[Entry]:
        """Return the archive's entries for those of the executions that are still there."""
        query = sa.select(*(histories.c[name] for name in Entry.__dataclass_fields__))
        query = query.where(histories.c.execution.in_(executions)).order_by(histories.c.closed_at)
        return [Entry(*row) for row in await self._store.run(lambda connection: connection.execute(query).all())]

    async def words(self, executions: Collection[str]) -> dict[str, bytes]:
        """Return the `Measured.words` of those of the executions that have them."""
        query = sa.select(search_words).where(search_words.c.execution.in_(executions))
        return dict(await self._store.run(lambda connection: connection.execute(query).all()))

    async def add(self, all_measured: Sequence[Measured]) -> None:
        """Save in one transaction. An execution that another process has measured or erased meanwhile is left out."""
        insert = self._store.insert(measured).on_conflict_do_nothing().returning(measured.c.id)

        def save(connection: sa.Connection) -> None:
            self._store.lock_for_erasure(connection, erases=False)
            by_execution = {one.entry.execution: one for one in all_measured}
            archived = sa.select(histories.c.execution).where(histories.c.execution.in_(by_execution))
            added = []
            for execution in sorted(connection.scalars(archived)):
                one = by_execution[execution]
                about = {name: getattr(one.entry, name) for name in ("execution", "agent", "state", "started_at")}
                hashes = [*tag_hashes(one.tags), *map(tenant_hash, filter(None, [tenant_of(one.entry.run)]))]
                id = connection.scalar(insert, {**about, "tags": " ".join(hashes)})
                added += [(id, measure.series(one.entry.agent), measure) for measure in one.measures] if id else []
                if id and one.words:
                    connection.execute(search_words.insert(), {"execution": execution, "words": one.words})
            if added:
                ids = self._series_ids(connection, {name for _, name, _ in added})
                rows = [_row(run, ids[name], measure) for run, name, measure in added]
                connection.execute(measures.insert(), rows)

        await self._store.run(save)

    def _series_ids(self, connection: sa.Connection, wanted: set[Series]) -> dict[Series, int]:
        """Return the id of each series, after adding those that are new."""
        names = {json.dumps(one): one for one in wanted}
        known = sa.select(series.c.name, series.c.id).where(series.c.namespace == self._namespace)
        known = known.where(series.c.name.in_(names))
        if new := sorted(names.keys() - set(connection.scalars(known))):
            rows = [{"namespace": self._namespace, "name": name} for name in new]
            connection.execute(self._store.insert(series).on_conflict_do_nothing(), rows)
        return {names[name]: id for name, id in connection.execute(known)}


async def any_unmeasured(store: Store) -> bool:
    """Return whether an archived execution, of any namespace, has not been measured. It reads two indexes alone."""
    return await store.run(lambda connection: connection.scalar(_unmeasured().limit(1)) is not None)


def _unmeasured() -> sa.Select[Any]:
    return sa.select(histories.c.execution).where(~sa.exists().where(measured.c.execution == histories.c.execution))


def tag_hashes(tags: Mapping[str, str]) -> list[str]:
    """Return what stands for each tag in the table, which holds no text."""
    return [hashlib.sha256(json.dumps(tag).encode()).hexdigest()[:16] for tag in tags.items()]


def tenant_hash(tenant: str) -> str:
    """Return what stands for a tenant among the hashes of a run's tags."""
    return digest("tenant", tenant)


def _row(run: int, series_id: int, measure: Measure) -> dict[str, Any]:
    rates = {"failed": int(measure.failed), "fell_back": int(measure.fell_back)}
    costs = {
        "cost_usd": measure.cost_usd,
        "declared_cost": measure.declared_cost,
        "known_usd": measure.known_usd or None,
    }
    return {"measured": run, "series": series_id, "microseconds": round(measure.seconds * 1e6), **rates, **costs}
