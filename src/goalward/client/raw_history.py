"""Fetches an execution's events from Temporal, page by page."""

from collections.abc import AsyncGenerator

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.connection import Connection
from goalward.errors import GoalwardError
from goalward.retrying import retry

GONE = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)
_MOST_REFUSALS = 10
_FEW = 10
PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)


async def raw_history(
    connection: Connection, run: str, execution: str, wait: bool = False
) -> AsyncGenerator[HistoryEvent, None]:
    """Yield an execution's events as Temporal stores them, still encoded. With `wait`, go on until it closes.

    Temporal can refuse its own page token, with the status that it gives for a run that is gone. Only a request without
    a token tells the two apart, so the read then starts again and passes over the events that it has yielded.
    """
    request = GetWorkflowExecutionHistoryRequest(
        namespace=connection.temporal.namespace,
        execution=WorkflowExecution(workflow_id=run, run_id=execution),
        wait_new_event=wait,
        maximum_page_size=1000,
    )
    yielded = refusals = 0  # The id of the last event yielded, and the tokens refused since.
    while True:
        try:
            page = await retry(
                lambda: connection.temporal.workflow_service.get_workflow_execution_history(request, retry=True),
                lambda error: wait and isinstance(error, RPCError) and error.status in PASSING,
            )
        except RPCError as error:
            if error.status not in GONE or not request.next_page_token:
                raise
            if (refusals := refusals + 1) == _MOST_REFUSALS:
                raise GoalwardError(f'Temporal gives only a part of the history of "{run}": {error.message}') from None
            request.next_page_token = b""
            continue
        for event in page.history.events:
            if event.event_id > yielded:
                yielded, refusals = event.event_id, 0
                yield event
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token


async def events_after(connection: Connection, run: str, execution: str, last: int) -> list[HistoryEvent] | None:
    """Return the events that follow the one with the id `last`, or None if Temporal does not give them all.

    History cannot be read forwards from a given event, so it is read backwards as far as that one.
    """
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=connection.temporal.namespace,
        execution=WorkflowExecution(workflow_id=run, run_id=execution),
        maximum_page_size=_FEW,
    )
    service, found = connection.temporal.workflow_service, list[HistoryEvent]()
    while not found or found[-1].event_id > last + 1:
        try:
            page = await service.get_workflow_execution_history_reverse(request, retry=True)
        except RPCError as error:
            if error.status in PASSING:
                raise
            return None
        found += page.history.events
        if not page.next_page_token:
            break
        request.next_page_token, request.maximum_page_size = page.next_page_token, min(len(found) + _FEW, 1000)
    new = [event for event in reversed(found) if event.event_id > last]
    return new if all(event.event_id == id for id, event in enumerate(new, last + 1)) else None


async def latest_execution(connection: Connection, run: str, run_id: str = "") -> WorkflowExecutionInfo | None:
    """Return what Temporal knows of the workflow with this id, or None if it has none or is out of reach.

    With `run_id`, it is about that execution and not the latest.
    """
    client, execution = connection.temporal, WorkflowExecution(workflow_id=run, run_id=run_id)
    request = DescribeWorkflowExecutionRequest(namespace=client.namespace, execution=execution)
    if connection.online:
        try:
            return (
                await client.workflow_service.describe_workflow_execution(request, retry=True)
            ).workflow_execution_info
        except RPCError as error:
            if error.status not in GONE:
                raise
    return None
