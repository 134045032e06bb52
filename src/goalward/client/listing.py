"""Lists runs, from Temporal's memos and from the archive. No worker is needed."""

import contextlib
import heapq
import json
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import UTC, datetime

from pydantic import Field
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.client.read_stats import measure_what_is_new
from goalward.client.searching import archived_words, input_words
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.observe.search_words import has_all, words_of
from goalward.protocol.record import Record, unpack
from goalward.protocol.status import OPEN_STATES, STATUS_MEMO, Request, State, Status
from goalward.protocol.tenants import prefix_of, tenant_of
from goalward.protocol.usage import Usage
from goalward.store.run_entries import Entry, RunFilter
from goalward.store.store import StoreError

_PAGE = 100
_LATER_PAGE = 500
_OPEN = datetime.max.replace(tzinfo=UTC)
_ATTRIBUTE_CLAUSES = {
    "running": 'GoalwardState != "waiting"',
    "waiting": 'GoalwardState = "waiting"',
    "stuck": 'GoalwardState = "stuck"',
    "stopped": 'GoalwardState = "stopped"',
    "blocked": 'GoalwardState = "blocked"',
    "failed": 'GoalwardState NOT IN ("stuck", "stopped", "blocked")',
}
_TEMPORAL_STATES = {
    "running": ["Running"],
    "waiting": ["Running"],
    "completed": ["Completed"],
    "cancelled": ["Canceled"],
    "stuck": ["Failed"],
    "stopped": ["Failed"],
    "blocked": ["Failed"],
    "failed": ["Failed", "Terminated", "TimedOut"],
}
_NOT_REPORTED = Usage(input_tokens=None, output_tokens=None, cached_tokens=None, reasoning_tokens=None, cost_usd=None)


class RunSummary(Record):
    """One run, as `Client.runs` lists it."""

    run: str
    """The run's id."""
    agent: str
    goal: str | None = None
    """The name of its goal."""
    state: State
    """One of "running", "waiting", "completed", "stuck", "failed", "cancelled", "stopped" or "blocked"."""
    headline: str = ""
    """The start of its input, for people."""
    reason: str | None = None
    """Why it did not complete, once it has ended in another way."""
    usage: Usage = Usage()
    """Its tokens and cost. The figures are None while it is running, or if it was terminated: see its trace."""
    started_at: datetime
    """When its latest execution started."""
    ended_at: datetime | None = None
    waiting: tuple[Request, ...] = ()
    """The approvals, questions and messages that it waits for."""
    delay: str | None = None
    """What delays it now, such as a model's outage."""
    task_queue: str | None = None
    """Its Temporal task queue, or None for a run that only the archive has."""
    is_sub_run: bool = False
    """Whether another run started it."""
    tags: dict[str, str] = Field(default_factory=dict)
    """Its `tags` option."""
    tenant: str | None = None
    """The tenant that it belongs to."""


async def list_runs(connection: Connection, wanted: RunFilter, limit: int) -> list[RunSummary]:
    """Return up to `limit` runs whose latest execution matches, newest first."""
    if limit < 1 or wanted.tenants == ():
        return []
    found = await _from_temporal(connection, wanted, limit) if connection.online else {}
    if not wanted.states or set(wanted.states) - set(OPEN_STATES):
        with contextlib.suppress(*() if wanted.text else (StoreError,)):  # A search cannot do without the archive.
            found |= await _from_archive(connection, wanted, limit, found)
    return sorted(found.values(), key=lambda run: run.started_at, reverse=True)[:limit]


async def _from_archive(
    connection: Connection, wanted: RunFilter, limit: int, known: Collection[str]
) -> dict[str, RunSummary]:
    """Return the newest `limit` archived runs that match, but for those that are `known`."""
    matches: list[tuple[Entry, Status]] = []
    if wanted.text:
        await measure_what_is_new(connection, wanted.tenants)
    async for page in connection.archive.recent(wanted):
        words = await archived_words(connection, [entry.execution for entry in page]) if wanted.text else {}
        for entry in page:
            if entry.execution in words and not has_all(words[entry.execution], wanted.text):
                continue
            # Temporal may have another app's runs, under its codec. To pass over one here could leave it unerased.
            payload = Payload.FromString(entry.status) if entry.status else None
            status = await _status(connection, payload, entry.agent, must_read=bool(wanted.tags))
            if len(matches) < limit and _fits(entry.run, status, words.get(entry.execution, ""), wanted):
                matches.append((entry, status))
        if len(matches) >= limit:
            break
    new = {entry.run: (entry, status) for entry, status in matches if entry.run not in known}
    superseded = await _superseded(connection, {run: entry.execution for run, (entry, _) in new.items()})
    return {
        run: _summary(
            run, status, entry.state, *(datetime.fromtimestamp(at, UTC) for at in (entry.started_at, entry.closed_at))
        )
        for run, (entry, status) in new.items()
        if run not in superseded
    }


def _fits(run: str, status: Status, words: str, wanted: RunFilter) -> bool:
    """Return whether a run has the tags and the text. No index can tell, since a codec may hide them."""
    has_tags = wanted.tags.items() <= (status.tags or {}).items()
    return has_tags and (not wanted.text or has_all(f"{words} {words_of(run, status, None)}", wanted.text))


async def _from_temporal(connection: Connection, wanted: RunFilter, limit: int) -> dict[str, RunSummary]:
    """Return the `limit` runs that started last among those that match.

    Temporal lists open executions by their start and closed ones by their end, latest first. So each kind is read until
    it has reached a time before the start of all that will be returned. A search leaves to the archive what that has,
    which is several times quicker, and stops at the first page of which it has all.
    """
    found: dict[str, tuple[WorkflowExecution, Status]] = {}
    states = sorted({state for one in wanted.states or _TEMPORAL_STATES for state in _TEMPORAL_STATES[one]})
    for kind in ([state for state in states if state == "Running"], [state for state in states if state != "Running"]):
        async for page in _pages(connection, wanted, kind):
            own = [one for one in page if STATUS_MEMO in one.raw_info.memo.fields and wanted.has_tenant_of(one.id)]
            if wanted.text and own:
                lacking = await connection.archive.lacking([one.run_id for one in own])
                if not (own := [one for one in own if one.run_id in lacking]):
                    break
            found |= await _matches(connection, wanted, own, found)
            starts = heapq.nlargest(limit, (listed.start_time for listed, _ in found.values()))
            if page and len(starts) == limit and (page[-1].close_time or page[-1].start_time) <= starts[-1]:
                break
    summaries = {}
    for listed, status in heapq.nlargest(limit, found.values(), key=lambda one: one[0].start_time):
        state = _state_of(listed, status)
        if state == "waiting" and status.more_waiting:
            with contextlib.suppress(GoalwardError):  # One history that cannot be read must not hide all other runs.
                status = with_fields(status, waiting=await _open_requests(connection, listed.id))
        summary = _summary(listed.id, status, state, listed.start_time, listed.close_time)
        summaries[listed.id] = with_fields(summary, task_queue=listed.task_queue)
    return summaries


async def _matches(
    connection: Connection, wanted: RunFilter, page: Sequence[WorkflowExecution], known: Collection[str]
) -> dict[str, tuple[WorkflowExecution, Status]]:
    """Return the runs of a page whose latest execution matches, but for those that are `known`."""
    matches: dict[str, tuple[WorkflowExecution, Status]] = {}
    words = await input_words(connection, page) if wanted.text else {}
    for listed in page:
        if listed.id not in known and listed.id not in matches:
            status = await _status(connection, listed.raw_info.memo.fields[STATUS_MEMO], listed.workflow_type)
            has_state = not wanted.states or _state_of(listed, status) in wanted.states
            if has_state and _fits(listed.id, status, words.get(listed.run_id, ""), wanted):
                matches[listed.id] = (listed, status)
    # With no filter, the latest execution of a run is listed before its earlier ones anyway.
    if wanted.states or wanted.before or wanted.tags or wanted.text:
        closed = {run: listed.run_id for run, (listed, _) in matches.items() if listed.close_time}
        for run in await _superseded(connection, closed):
            del matches[run]
    return matches


async def _pages(
    connection: Connection, wanted: RunFilter, states: Sequence[str]
) -> AsyncIterator[Sequence[WorkflowExecution]]:
    """Yield the executions that may match. The server filters by `GoalwardState` too, where it has that attribute."""
    if not states:
        return
    clauses = [f"ExecutionStatus IN ({', '.join(map(json.dumps, states))})"]
    clauses += [f"WorkflowType = {_quoted(wanted.agent)}"] if wanted.agent else []
    clauses += [f'StartTime >= "{wanted.since.isoformat()}"'] if wanted.since else []
    clauses += [f'StartTime < "{wanted.before.isoformat()}"'] if wanted.before else []
    if wanted.tenants:  # A server on SQLite ignores case here, so the caller checks again.
        clauses.append(f"({' OR '.join(f'WorkflowId STARTS_WITH {_quoted(prefix_of(t))}' for t in wanted.tenants)})")
    by_attribute = _ATTRIBUTE_CLAUSES.get(wanted.states[0]) if len(wanted.states) == 1 else None
    by_state = [f"({by_attribute} OR GoalwardState IS NULL)"] if by_attribute else []
    listing = connection.temporal.list_workflows(" AND ".join(clauses + by_state), page_size=_PAGE)
    try:
        await listing.fetch_next_page()
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT or not by_state:
            raise
        listing = connection.temporal.list_workflows(" AND ".join(clauses), page_size=_PAGE)
        await listing.fetch_next_page()
    yield listing.current_page or ()
    while listing.next_page_token:
        await listing.fetch_next_page(page_size=_LATER_PAGE)
        yield listing.current_page or ()


async def _superseded(connection: Connection, executions: dict[str, str]) -> set[str]:
    """Return the runs for which Temporal lists a later execution than the one given: they were retried or reset."""
    latest: dict[str, WorkflowExecution] = {}
    runs = list(executions) if connection.online else []
    for start in range(0, len(runs), _PAGE):
        ids = ", ".join(map(_quoted, runs[start : start + _PAGE]))
        query = f'WorkflowId IN ({ids}) AND ExecutionStatus != "ContinuedAsNew"'
        async for listed in connection.temporal.list_workflows(query):
            latest[listed.id] = max(latest.get(listed.id, listed), listed, key=lambda one: one.close_time or _OPEN)
    return {run for run, listed in latest.items() if listed.run_id != executions[run]}


def _state_of(listed: WorkflowExecution, status: Status) -> str:
    """Return the status's state, unless Temporal knows better: a terminated run had no chance to say how it ended."""
    is_open = listed.status == WorkflowExecutionStatus.RUNNING
    return status.state if is_open == (status.state in OPEN_STATES) else "running" if is_open else "failed"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


async def _open_requests(connection: Connection, run: str) -> tuple[Request, ...]:
    """Return all that a run waits on, from its history. Its status holds only the first few."""
    trace = await Follower(connection, run).read()
    return tuple(asked.request for asked in trace.requests if asked.answer is None)


async def _status(connection: Connection, payload: Payload | None, agent: str, must_read: bool = False) -> Status:
    try:
        if payload:
            return unpack(Status, (await connection.temporal.data_converter.decode([payload], [RawValue]))[0])
    except ValueError:
        if must_read:
            raise GoalwardError(f"The tags of a run of {agent} cannot be read. Set GOALWARD_CODEC as it was.") from None
    return Status(agent=agent)


def _summary(run: str, status: Status, state: str, started: datetime, ended: datetime | None) -> RunSummary:
    shared = {name: getattr(status, name) for name in ("agent", "goal", "headline", "reason", "is_sub_run")}
    times = {"started_at": started, "ended_at": ended}
    waiting = status.waiting if state == "waiting" else ()
    # A run reports its spend when it waits or ends. In between, only its trace knows.
    usage = status.spend.usage if state == status.state != "running" else _NOT_REPORTED
    return RunSummary.model_validate(
        {
            **shared,
            **times,
            "run": run,
            "tenant": tenant_of(run),
            "tags": status.tags or {},
            "state": state,
            "usage": usage,
            "waiting": waiting,
            "delay": None if ended else status.delay,
        }
    )
