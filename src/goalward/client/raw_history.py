"""Fetches an execution's events from Temporal, page by page."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterable

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.connection import Connection
from goalward.core.errors import GoalwardError, NoSuchRun
from goalward.core.retry_loop import retry

GONE = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)
_MOST_REFUSALS = 10
_FEW = 10
_PAGE = 1000
_EXECUTIONS_AHEAD = 4
PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)
MAY_BE_REPLACED = (EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED, EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED)
"""Temporal can show these at the end of a history before it has stored them, and then give their ids to others."""


class _Position:
    """How far a history has been read."""

    def __init__(self) -> None:
        self._last_stored = 0
        self._shown_since: set[tuple[int, int]] = set()

    def takes(self, event: HistoryEvent) -> bool:
        """Return whether the event is new, and count it as read."""
        if event.event_id <= self._last_stored or (event.event_id, event.event_type) in self._shown_since:
            return False
        if event.event_type in MAY_BE_REPLACED:
            self._shown_since.add((event.event_id, event.event_type))
        else:
            self._last_stored, self._shown_since = event.event_id, set()
        return True


async def raw_history(
    connection: Connection, run: str, execution: str, wait: bool = False, page_size: int = _PAGE
) -> AsyncGenerator[HistoryEvent, None]:
    """Yield an execution's events as Temporal stores them, still encoded. With `wait`, go on until it closes.

    Temporal can refuse its own page token, with the status that it gives for a run that is gone. Only a request without
    a token tells the two apart, so the read then starts again and passes over the events that it has yielded.
    """
    request = GetWorkflowExecutionHistoryRequest(
        namespace=connection.temporal.namespace,
        execution=WorkflowExecution(workflow_id=run, run_id=execution),
        wait_new_event=wait,
        maximum_page_size=page_size,
    )
    position, refusals = _Position(), 0  # These count the tokens refused since the last event.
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
        for event in filter(position.takes, page.history.events):
            refusals = 0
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
        request.next_page_token, request.maximum_page_size = page.next_page_token, min(len(found) + _FEW, _PAGE)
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


async def stored_history(
    connection: Connection, run: str, execution: str, wait: bool = False, page_size: int = _PAGE
) -> AsyncGenerator[HistoryEvent, None]:
    """As `raw_history`, but from the archive where Temporal does not have it. Raises NoSuchRun if neither does."""
    position = _Position()  # Temporal may forget the execution halfway through.
    if connection.online:
        try:
            async for event in raw_history(connection, run, execution, wait, page_size):
                position.takes(event)
                yield event
            return
        except RPCError as error:
            if error.status not in GONE:
                raise
    for event in filter(position.takes, (await archived_history(connection, run, execution))[1]):
        yield event


async def first_event(connection: Connection, run: str, execution: str) -> HistoryEvent:
    """Return the event that started an execution. Raises NoSuchRun as `stored_history` does."""
    async with contextlib.aclosing(stored_history(connection, run, execution, page_size=_FEW)) as history:
        return await anext(history)


async def closed_histories(
    connection: Connection, run: str, executions: Iterable[str]
) -> AsyncGenerator[tuple[str, list[HistoryEvent]], None]:
    """Yield each of these closed executions with its events. The next few are fetched while the caller reads one."""

    async def fetch(execution: str) -> tuple[str, list[HistoryEvent]]:
        return execution, [event async for event in stored_history(connection, run, execution)]

    fetching = deque[asyncio.Task[tuple[str, list[HistoryEvent]]]]()
    try:
        for execution in executions:
            fetching.append(asyncio.create_task(fetch(execution)))
            if len(fetching) > _EXECUTIONS_AHEAD:
                yield await fetching.popleft()
        while fetching:
            yield await fetching.popleft()
    finally:
        for task in fetching:
            task.cancel()
        await asyncio.gather(*fetching, return_exceptions=True)


async def archived_history(connection: Connection, run: str, execution: str | None) -> tuple[str, list[HistoryEvent]]:
    """Return what `Archive.history` does, or raise NoSuchRun."""
    found = await connection.archive.history(run, execution)
    if found is None and await connection.archive.is_erased(run):
        raise NoSuchRun(f'The run "{run}" was erased.')
    if found is None:
        raise NoSuchRun(f'There is no run "{run}". `goalward runs` lists the recent ones.')
    return found
