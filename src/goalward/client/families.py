"""Finds all the workflows that belong to a run: its executions, and those of its sub-runs. It needs no codec."""

import json
from dataclasses import dataclass, field

from temporalio.api.history.v1 import HistoryEvent
from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.raw_history import GONE, latest_execution, raw_history
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW
from goalward.protocol.status import STATUS_MEMO
from goalward.store.erasure import Workflow


@dataclass
class Family:
    """The workflows of a run and of its sub-runs."""

    workflows: list[Workflow] = field(default_factory=list)
    """The run, and then its sub-runs at any depth."""
    open: list[str] = field(default_factory=list)
    """The ids of those that have not ended."""
    parent: str | None = None
    """The run that started it, if it is a sub-run."""
    parent_executions: list[str] = field(default_factory=list)
    """The executions that started it, of whichever workflow."""


async def is_run(connection: Connection, id: str) -> bool:
    """Return whether this is the id of a Goalward run, and not of nothing or of some other workflow."""
    known = await latest_execution(connection, id)
    if known and known.type.name == CONVERSATION_WORKFLOW:
        return False
    return bool(known and STATUS_MEMO in known.memo.fields) or await connection.archive.has(id)


async def family_of(connection: Connection, run: str) -> Family:
    """Return the run's family, from what Temporal and the archive have."""
    family, todo = Family(), [run]
    for id in todo:  # It grows meanwhile.
        executions, is_open = await executions_of(connection, id)
        executions += [one for one in await connection.archive.executions(id) if one not in executions]
        for execution in executions:  # So does this, since Temporal's index may lag.
            events = await events_of(connection, id, execution)
            started = (events or [HistoryEvent()])[0].workflow_execution_started_event_attributes
            if (previous := started.continued_execution_run_id) and previous not in executions:
                executions.append(previous)
            if id == run and (parent := started.parent_workflow_execution.workflow_id):
                family.parent_executions.append(started.parent_workflow_execution.run_id)
                family.parent = parent if await is_run(connection, parent) else None
            children = (event.start_child_workflow_execution_initiated_event_attributes.workflow_id for event in events)
            todo += [child for child in dict.fromkeys(children) if child and child not in todo]
        family.workflows.append(Workflow(id, tuple(executions)))
        family.open += [id] * is_open
    return family


async def executions_of(connection: Connection, id: str) -> tuple[list[str], bool]:
    """Return the executions that Temporal has under a workflow id, and whether the latest is open."""
    listed = connection.temporal.list_workflows(f"WorkflowId = {json.dumps(id, ensure_ascii=False)}")
    executions, latest = [one.run_id async for one in listed], await latest_execution(connection, id)
    if latest and latest.execution.run_id not in executions:
        executions.append(latest.execution.run_id)
    return executions, bool(latest and not latest.HasField("close_time"))


async def events_of(connection: Connection, id: str, execution: str) -> list[HistoryEvent]:
    """Return an execution's events, still encoded, or none if it is gone."""
    if archived := await connection.archive.history(id, execution):
        return archived[1]
    try:
        return [event async for event in raw_history(connection, id, execution)]
    except RPCError as error:
        if error.status not in GONE:
            raise
    return []
