"""Reads the statistics from the table of measures. The database does the counting, so little comes over the wire."""

import asyncio
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from goalward.core.errors import GoalwardError
from goalward.protocol.status import OPEN_STATES
from goalward.store import tables
from goalward.store.measures import Series, tag_hashes, tenant_hash
from goalward.store.run_entries import RunFilter
from goalward.store.store import Store
from goalward.store.tables import measured, measures

_QUERIES_AT_ONCE = 4
"""A query uses one core, so the series are shared out among several."""


@dataclass(frozen=True)
class StatsRow:
    """The statistics of one agent, action, tool or model.

    Attributes:
        name: Its name.
        agent: For an action, its agent.
        count: How many runs, steps, calls or requests there were.
        failure_rate: The share of those that failed, from 0 to 1.
        fallback_rate: The share that failed and were followed by another action or model. For an agent, the share of
            runs in which an action did. None for a tool.
        median_seconds: The median duration, including any time spent waiting.
        p95_seconds: The shortest duration that 95% did not exceed.
        spend_usd: The total spend, or None if any price is unknown.
        known_spend_usd: The part of the spend whose price is known.
        measured_cost_usd: The mean spend of one run, step, call or request, among those whose price is known.
        declared_cost: For an action, its `cost=` in the latest run.
    """

    name: str
    agent: str | None
    count: int
    failure_rate: float
    fallback_rate: float | None
    median_seconds: float
    p95_seconds: float
    spend_usd: float | None
    known_spend_usd: float
    measured_cost_usd: float | None
    declared_cost: float | None


@dataclass(frozen=True)
class Stats:
    """Statistics across runs, as `Client.stats` returns them. Each list has one `StatsRow` for each name."""

    agents: list[StatsRow] = field(default_factory=list)
    actions: list[StatsRow] = field(default_factory=list)
    tools: list[StatsRow] = field(default_factory=list)
    models: list[StatsRow] = field(default_factory=list)
    unreadable: int = 0
    """How many archived runs are left out because they could not be read, for example without their codec."""


class Totals(NamedTuple):
    """The sums and percentiles of the measures of one agent, action, tool or model."""

    measures: int
    failed: int
    fell_back: int
    priced: int
    spend: float
    median_microseconds: float
    p95_microseconds: int
    known_of_unpriced: float

    def figures(self, series: Series, declared_cost: float | None) -> StatsRow:
        spend = round(self.spend, 12)
        return StatsRow(
            name=series.name,
            agent=series.agent or None,
            count=self.measures,
            failure_rate=self.failed / self.measures,
            fallback_rate=None if series.kind == "tools" else self.fell_back / self.measures,
            median_seconds=self.median_microseconds / 1e6,
            p95_seconds=self.p95_microseconds / 1e6,
            spend_usd=spend if self.priced == self.measures else None,
            known_spend_usd=round(spend + self.known_of_unpriced, 12),
            measured_cost_usd=spend / self.priced if self.priced else None,
            declared_cost=declared_cost,
        )


def stats_from(rows: Mapping[Series, StatsRow]) -> Stats:
    """Return the rows under their kinds, in order of agent and name."""
    stats = Stats()
    for series in sorted(rows):
        getattr(stats, series.kind).append(rows[series])
    return stats


async def stored_stats(store: Store, namespace: str, wanted: RunFilter) -> Stats:
    """Return the statistics of the namespace's measured runs that match."""
    if state := next((one for one in wanted.states if one in OPEN_STATES), None):
        raise GoalwardError(f'Statistics cover the runs that have ended, and so none that is "{state}".')
    named = sa.select(tables.series.c.name).where(tables.series.c.namespace == namespace)
    names = await store.run(lambda connection: connection.scalars(named).all())
    query = _totals_query(namespace, await store.run(lambda connection: _chosen(connection, wanted)))
    shares = [names[start::_QUERIES_AT_ONCE] for start in range(_QUERIES_AT_ONCE)]
    parts = await asyncio.gather(*(store.run(functools.partial(_read, query, share)) for share in shares))
    return stats_from({series: row for part in parts for series, row in part.items()})


def _read(query: sa.Select[Any], names: Sequence[str], connection: sa.Connection) -> dict[Series, StatsRow]:
    rows = {}
    for name in names:
        if found := connection.execute(query, {"name": name}).mappings().first():
            series, totals = Series(*json.loads(name)), Totals(*(found[field] for field in Totals._fields))
            rows[series] = totals.figures(series, found["declared_cost"])
    return rows


def _totals_query(namespace: str, chosen: list[sa.ColumnElement[bool]]) -> sa.Select[Any]:
    """Return the query for the `Totals` and latest declared cost of the series `name`. No measures give no row.

    SQLite has no percentiles. But an index has the times in order, so OFFSET finds them without sorting.
    """
    column, func = measures.c, sa.func
    named = sa.select(tables.series.c.id).filter_by(namespace=namespace, name=sa.bindparam("name"))
    in_series = column.series == named.scalar_subquery()
    sums = [
        func.count().label("measures"),
        func.sum(column.failed).label("failed"),
        func.sum(column.fell_back).label("fell_back"),
        func.count(column.cost_usd).label("priced"),
        func.coalesce(func.sum(column.cost_usd), 0.0).label("spend"),
    ]
    totals = sa.select(*sums, func.max(column.measured).label("latest")).where(in_series, *chosen).cte()
    count = sa.select(totals.c.measures).correlate(None).scalar_subquery()
    times = sa.select(column.microseconds).where(in_series, *chosen)
    middle = times.order_by(column.microseconds).offset((count - 1) // 2).limit(2 - count % 2).subquery()
    median = sa.select(sa.cast(func.avg(middle.c.microseconds), sa.Double))
    p95 = times.order_by(column.microseconds.desc()).offset(count // 20).limit(1)
    declared = sa.select(column.declared_cost).where(in_series, column.measured == totals.c.latest).limit(1)
    known = sa.select(func.coalesce(func.sum(column.known_usd), 0.0)).where(in_series, column.known_usd > 0, *chosen)
    return sa.select(
        totals,
        known.label("known_of_unpriced"),
        median.label("median_microseconds"),
        p95.label("p95_microseconds"),
        declared.label("declared_cost"),
    ).where(totals.c.measures > 0)


def _chosen(connection: sa.Connection, wanted: RunFilter) -> list[sa.ColumnElement[bool]]:
    """Return the SQL conditions that select the measures of the wanted runs. There are none if all are wanted."""
    run = measured.c
    conditions = [run.tags.contains(one) for one in tag_hashes(wanted.tags)]
    if wanted.tenants is not None:
        conditions.append(sa.or_(sa.false(), *(run.tags.contains(tenant_hash(one)) for one in wanted.tenants)))
    conditions += [run.agent == wanted.agent] if wanted.agent else []
    conditions += [run.state.in_(wanted.states)] if wanted.states else []
    conditions += [run.started_at >= wanted.since.timestamp()] if wanted.since else []
    conditions += [run.started_at < wanted.before.timestamp()] if wanted.before else []
    if not conditions:
        return []
    listed = connection.scalar(sa.select(sa.func.aggregate_strings(sa.cast(run.id, sa.Text), ",")).where(*conditions))
    if not listed:
        return [sa.false()]
    # One byte for each run says whether it is wanted. SQLite looks that up in a quarter of the time that IN takes.
    ids = json.loads(f"[{listed}]")
    first = min(ids)
    is_wanted = bytearray(max(ids) - first + 1)
    for id in ids:
        is_wanted[id - first] = 1
    position = measures.c.measured - (first - 1)
    return [position > 0, sa.func.substr(bytes(is_wanted), position, 1, type_=sa.LargeBinary) == b"\x01"]
