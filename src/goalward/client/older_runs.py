"""Finds the open runs of older engines, and says which of them cannot be carried over yet."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import datetime

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionDescription
from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.fold_history import FoldReader
from goalward.client.histories import Follower
from goalward.client.raw_history import GONE, latest_execution, stored_history
from goalward.client.successors import last_in_chain
from goalward.core.errors import GoalwardError
from goalward.core.text.display import one_line
from goalward.protocol.bridge import DELIVERY_ID_PREFIX
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW
from goalward.protocol.status import ENGINE_MEMO, STATUS_MEMO


@dataclass(frozen=True)
class OlderRun:
    """An open execution of an older engine, with its open sub-runs."""

    run: str
    execution: str
    task_queue: str
    first_task: int
    """The id of the event that completed its first workflow task."""
    sub_runs: tuple[tuple[str, str], ...] = ()
    """The id and the execution of each, parents first."""
    obstacle: str | None = None
    """Why it cannot be carried over now."""


async def maybe_older(
    connection: Connection, task_queue: str | None, since: datetime | None = None
) -> AsyncIterator[str]:
    """Yield the ids of the open runs that Temporal's index does not show as this engine's."""
    clauses = ['ExecutionStatus = "Running"', f'WorkflowType != "{CONVERSATION_WORKFLOW}"']
    clauses += [f"TaskQueue = {json.dumps(task_queue, ensure_ascii=False)}"] if task_queue else []
    clauses += [f'StartTime > "{since.isoformat()}"'] if since else []
    async for listed in connection.temporal.list_workflows(" AND ".join(clauses)):
        memo = listed.raw_info.memo.fields
        if ENGINE_MEMO not in memo and (task_queue or STATUS_MEMO in memo):
            yield listed.id


async def examine(connection: Connection, run: str) -> OlderRun | None:
    """Return the run if it is open under an older engine. None for a sub-run too, which goes with its parent."""
    described = await _describe(connection, run, None)
    if described is None or described.close_time or ENGINE_MEMO in described.raw_info.memo.fields:
        return None
    execution, first_task, is_cancelled = described.run_id, 0, False
    async for event in stored_history(connection, run, execution):
        if not first_task and event.HasField("workflow_task_completed_event_attributes"):
            first_task = event.event_id
        is_cancelled |= event.HasField("workflow_execution_cancel_requested_event_attributes")
        if ENGINE_MEMO in event.workflow_properties_modified_event_attributes.upserted_memo.fields:
            return None
    if not first_task:  # No engine has taken it yet, so any can.
        return None

    found = OlderRun(run, execution, described.task_queue, first_task)
    try:
        reader = await fold_execution(connection, run, execution)
        if reader.resumed and reader.resumed.depth and await _goes_with_parent(connection, described, is_cancelled):
            return None
        sub_runs = await open_sub_runs(connection, reader)
    except GoalwardError as error:
        return replace(found, obstacle=str(error).rstrip("."))
    except (ValueError, LookupError) as error:
        return replace(found, obstacle=f"its history cannot be folded ({one_line(repr(error))})")
    family = [described, *[await _describe(connection, *one) for one in sub_runs]]
    return replace(found, sub_runs=tuple(sub_runs), obstacle=next(filter(None, map(_work_under_way, family)), None))


async def fold_execution(connection: Connection, run: str, execution: str) -> FoldReader:
    """Return the fold of a run up to the end of this execution, or of those that it has continued as."""
    reader = FoldReader(run, connection.temporal.data_converter, connection.values.leaving_references())
    follower = Follower(connection, run, execution, reader)
    follower.follows_upgrades = False
    await follower.catch_up(wait=False)
    reader.checkpoint()
    for sub_run in [id for id, first in reader.open_sub_runs.items() if not first]:
        known = await latest_execution(connection, sub_run)  # It may have started without a word to its parent.
        if known and known.parent_execution.run_id == follower.execution:
            reader.open_sub_runs[sub_run] = known.first_run_id
        else:
            del reader.open_sub_runs[sub_run]
    return reader


async def open_sub_runs(connection: Connection, reader: FoldReader) -> list[tuple[str, str]]:
    """Return the id and the last execution of each sub-run that the fold has as open, and of theirs, parents first."""
    found = []
    for sub_run, first in reader.open_sub_runs.items():
        last = await last_in_chain(connection, sub_run, first)
        found += [(sub_run, last), *await open_sub_runs(connection, await fold_execution(connection, sub_run, last))]
    return found


async def _goes_with_parent(connection: Connection, sub_run: WorkflowExecutionDescription, is_cancelled: bool) -> bool:
    """Return whether a sub-run's parent will carry it over. One that a reset or a termination has left does not."""
    parent = await latest_execution(connection, sub_run.parent_id or "")
    if parent is None or parent.HasField("close_time"):
        return False
    return not (is_cancelled and ENGINE_MEMO in parent.memo.fields)


def _work_under_way(described: WorkflowExecutionDescription | None) -> str | None:
    """Return what a worker is doing for this execution. A reset would cut that off."""
    for activity in described.raw_description.pending_activities if described else ():
        is_started = activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        if is_started and not activity.activity_id.startswith(DELIVERY_ID_PREFIX):
            return f"an older worker ({activity.last_worker_identity}) is at work on {activity.activity_type.name}"
    return None


async def _describe(connection: Connection, run: str, execution: str | None) -> WorkflowExecutionDescription | None:
    try:
        return await connection.temporal.get_workflow_handle(run, run_id=execution).describe()
    except RPCError as error:
        if error.status not in GONE:
            raise
    return None
