"""The table behind `goalward stats`: a row for each run, step, tool call and request to a model. It holds no text."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from goalward.errors import GoalwardError
from goalward.store.entries import Entry, RunFilter
from goalward.store.store import Store
from goalward.store.tables import histories, measured, measures

Kind = Literal["agents", "actions", "tools", "models"]


class Measure(NamedTuple):
    """The duration, outcome and cost of one run, step, tool call or request to a model."""

    kind: Kind
    name: str
    seconds: float
    failed: bool
    fell_back: bool
    cost_usd: float | None
    declared_cost: float | None = None


@dataclass(frozen=True)
class Measured:
    """What one archived execution adds to the statistics."""

    entry: Entry
    tags: Mapping[str, str] = field(default_factory=dict)
    measures: Sequence[Measure] = ()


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
    """The sums of the measures of one agent, action, tool or model."""

    microseconds: list[int]
    failed: int
    fell_back: int
    priced: int
    spend: float

    def figures(self, kind: Kind, agent: str | None, name: str, declared_cost: float | None) -> StatsRow:
        times, count, spend = sorted(self.microseconds), len(self.microseconds), round(self.spend, 12)
        return StatsRow(
            name=name,
            agent=agent,
            count=count,
            failure_rate=self.failed / count,
            fallback_rate=None if kind == "tools" else self.fell_back / count,
            median_seconds=(times[(count - 1) // 2] + times[count // 2]) / 2e6,
            p95_seconds=times[math.ceil(count * 95 / 100) - 1] / 1e6,
            spend_usd=spend if self.priced == count else None,
            known_spend_usd=spend,
            measured_cost_usd=spend / self.priced if self.priced else None,
            declared_cost=declared_cost,
        )


class Measures:
    """The measures of one Temporal namespace."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store, self._namespace = store, namespace

    async def entries(self, executions: Collection[str]) -> list[Entry]:
        """Return the archive's entries for those of the executions that are in this namespace."""
        query = sa.select(*(histories.c[name] for name in Entry.__dataclass_fields__))
        query = query.where(histories.c.execution.in_(executions), histories.c.namespace == self._namespace)
        return [Entry(*row) for row in await self._store.run(lambda connection: connection.execute(query).all())]

    async def add(self, all_measured: Sequence[Measured]) -> None:
        """Save in one transaction. An execution that another process has measured or erased meanwhile is left out."""
        insert = self._store.insert(measured).on_conflict_do_nothing().returning(measured.c.id)

        def save(connection: sa.Connection) -> None:
            self._store.lock_for_erasure(connection, erases=False)
            by_execution = {one.entry.execution: one for one in all_measured}
            archived = sa.select(histories.c.execution).where(histories.c.execution.in_(by_execution))
            rows = []
            for execution in sorted(connection.scalars(archived)):
                one = by_execution[execution]
                about = {name: getattr(one.entry, name) for name in ("execution", "agent", "state", "started_at")}
                id = connection.scalar(insert, {**about, "tags": " ".join(_hashes(one.tags))})
                rows += [self._row(id, one.entry.agent, measure) for measure in one.measures] if id else []
            if rows:
                connection.execute(measures.insert(), rows)

        await self._store.run(save)

    async def read(self, wanted: RunFilter) -> Stats:
        return (await stats_by_namespace(self._store, wanted))[self._namespace]

    def _row(self, id: int, agent: str, measure: Measure) -> dict[str, Any]:
        series = json.dumps([self._namespace, measure.kind, agent if measure.kind == "actions" else None, measure.name])
        rates = {"failed": int(measure.failed), "fell_back": int(measure.fell_back)}
        costs = {"cost_usd": measure.cost_usd, "declared_cost": measure.declared_cost}
        return {"measured": id, "series": series, "microseconds": round(measure.seconds * 1e6), **rates, **costs}


async def unmeasured(store: Store) -> list[str]:
    """Return the archived executions that have not been measured, of any namespace. It reads two indexes alone."""
    is_measured = sa.exists().where(measured.c.execution == histories.c.execution)
    query = sa.select(histories.c.execution).where(~is_measured)
    return await store.run(lambda connection: list(connection.scalars(query)))


async def stats_by_namespace(store: Store, wanted: RunFilter) -> defaultdict[str, Stats]:
    """Return the statistics of the measured runs that match, for each namespace."""
    if wanted.state in ("running", "waiting"):
        raise GoalwardError(f'Statistics cover the runs that have ended, and so none that is "{wanted.state}".')
    return await store.run(lambda connection: _read(connection, wanted))


def _read(connection: sa.Connection, wanted: RunFilter) -> defaultdict[str, Stats]:
    column, found = measures.c, defaultdict[str, Stats](Stats)
    # SQLite has no percentiles, and a list of whole numbers is by far the quickest way to fetch all the times.
    times = sa.func.aggregate_strings(sa.cast(column.microseconds, sa.Text), ",")
    sums = (sa.func.sum(column.failed), sa.func.sum(column.fell_back), sa.func.sum(column.cost_usd))
    query = sa.select(column.series, times, sa.func.max(column.measured), sa.func.count(column.cost_usd), *sums)
    rows = connection.execute(query.where(*_chosen(connection, wanted)).group_by(column.series)).all()
    for series, listed_times, latest, priced, failed, fell_back, spend in rows:
        namespace, kind, agent, name = json.loads(series)
        totals = Totals(json.loads(f"[{listed_times}]"), failed, fell_back, priced, spend or 0.0)
        declared = _declared_cost(connection, series, latest) if kind == "actions" else None
        getattr(found[namespace], kind).append(totals.figures(kind, agent, name, declared))
    for stats in found.values():
        for listed in (stats.agents, stats.actions, stats.tools, stats.models):
            listed.sort(key=lambda figures: (figures.agent or "", figures.name))
    return found


def _chosen(connection: sa.Connection, wanted: RunFilter) -> list[sa.ColumnElement[bool]]:
    """Return the SQL conditions that select the measures of the wanted runs. There are none if all are wanted."""
    run = measured.c
    conditions = [run.tags.contains(one) for one in _hashes(wanted.tags)]
    conditions += [run.agent == wanted.agent] if wanted.agent else []
    conditions += [run.state == wanted.state] if wanted.state else []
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


def _declared_cost(connection: sa.Connection, series: str, run: int) -> float | None:
    query = sa.select(measures.c.declared_cost).where(measures.c.measured == run, measures.c.series == series)
    cost: float | None = connection.scalar(query.limit(1))
    return cost


def _hashes(tags: Mapping[str, str]) -> list[str]:
    return [hashlib.sha256(json.dumps(tag).encode()).hexdigest()[:16] for tag in tags.items()]
