"""Lists runs, from Temporal's memos and from the archive. No worker is needed."""

import contextlib
import json
from datetime import UTC, datetime

from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RawValue

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.records.base import Record, unpack
from goalward.records.status import OPEN_STATES, STATUS_MEMO, Request, State, Status
from goalward.records.usage import Usage
from goalward.store.store import StoreError

_MOST_SCANNED = 10_000
_TEMPORAL_STATES = {
    "running": ["Running"],
    "waiting": ["Running"],
    "completed": ["Completed"],
    "cancelled": ["Canceled"],
    "stuck": ["Failed"],
    "failed": ["Failed", "Terminated", "TimedOut"],
}
STATES = tuple(_TEMPORAL_STATES)
_NOT_REPORTED = Usage(input_tokens=None, output_tokens=None, cached_tokens=None, reasoning_tokens=None, cost_usd=None)


class RunSummary(Record):
    """One run in a list."""

    run: str
    agent: str
    goal: str | None = None
    state: State
    headline: str = ""
    """The start of its input."""
    reason: str | None = None
    usage: Usage = Usage()
    started_at: datetime
    ended_at: datetime | None = None
    waiting: tuple[Request, ...] = ()


async def list_runs(connection: Connection, agent: str | None, state: str | None, limit: int) -> list[RunSummary]:
    found = await _from_temporal(connection, agent, state, limit) if connection.online else {}
    if state not in OPEN_STATES:
        with contextlib.suppress(StoreError):
            for entry in await connection.archive.recent(agent, state, limit):
                if entry.run not in found:
                    status = await _status(
                        connection, Payload.FromString(entry.status) if entry.status else None, entry.agent
                    )
                    started, ended = (datetime.fromtimestamp(at, UTC) for at in (entry.started_at, entry.closed_at))
                    found[entry.run] = _summary(entry.run, status, entry.state, started, ended)
    return sorted(found.values(), key=lambda run: run.started_at, reverse=True)[:limit]


async def _from_temporal(
    connection: Connection, agent: str | None, state: str | None, limit: int
) -> dict[str, RunSummary]:
    states = ", ".join(map(json.dumps, _TEMPORAL_STATES[state])) if state else None
    clauses = [f"ExecutionStatus IN ({states})" if states else 'ExecutionStatus != "ContinuedAsNew"']
    clauses += [f"WorkflowType = {json.dumps(agent, ensure_ascii=False)}"] if agent else []
    found: dict[str, RunSummary] = {}
    async for listed in connection.temporal.list_workflows(
        " AND ".join(clauses), limit=_MOST_SCANNED, page_size=max(limit, 100)
    ):
        memo = listed.raw_info.memo.fields
        if STATUS_MEMO not in memo or listed.id in found:
            continue
        status = await _status(connection, memo[STATUS_MEMO], listed.workflow_type)
        is_open = listed.status == WorkflowExecutionStatus.RUNNING
        # A terminated run had no chance to say how it ended.
        agrees = is_open == (status.state in OPEN_STATES)
        actual = status.state if agrees else "running" if is_open else "failed"
        if state in (None, actual):
            if actual == "waiting" and status.more_waiting:
                status = status.model_copy(update={"waiting": await _open_requests(connection, listed.id)})
            found[listed.id] = _summary(listed.id, status, actual, listed.start_time, listed.close_time)
        if len(found) >= limit:
            break
    return found


async def _open_requests(connection: Connection, run: str) -> tuple[Request, ...]:
    """Return all that a run waits on, from its history. Its status holds only the first few."""
    trace = await Follower(connection, run).read()
    return tuple(asked.request for asked in trace.requests if asked.answer is None)


async def _status(connection: Connection, payload: Payload | None, agent: str) -> Status:
    with contextlib.suppress(ValueError):
        if payload:
            return unpack(Status, (await connection.temporal.data_converter.decode([payload], [RawValue]))[0])
    return Status(agent=agent)


def _summary(run: str, status: Status, state: str, started: datetime, ended: datetime | None) -> RunSummary:
    shared = {name: getattr(status, name) for name in ("agent", "goal", "headline", "reason")}
    times = {"started_at": started, "ended_at": ended}
    waiting = status.waiting if state == "waiting" else ()
    # A run reports its spend when it waits or ends. In between, only its trace knows.
    usage = status.spend.usage if state == status.state != "running" else _NOT_REPORTED
    return RunSummary.model_validate(
        {**shared, **times, "run": run, "state": state, "usage": usage, "waiting": waiting}
    )
