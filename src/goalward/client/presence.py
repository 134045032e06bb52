"""Whether a worker serves a run, and what to say if none does."""

import asyncio
import contextlib
import logging
import shlex
import time
from collections.abc import Iterator
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowExecutionDescription, WorkflowHandle, WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.connection import Connection
from goalward.core.errors import GoalwardError
from goalward.core.settings import own_task_queue
from goalward.protocol.calls import ITEMS_QUERY, ItemsQuery
from goalward.protocol.record import pack

logger = logging.getLogger("goalward")
_SILENCE_SECONDS = 3
_PROBE_SECONDS = 10
_PAUSE_SECONDS = 0.5
_POLL_SECONDS = 70
"""A live worker asks for work at least once a minute."""


async def has_worker(connection: Connection, task_queue: str) -> bool:
    """Return whether a worker has polled this task queue lately. One that has died still counts for about a minute."""
    request = DescribeTaskQueueRequest(
        namespace=connection.temporal.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    pollers = (await connection.temporal.workflow_service.describe_task_queue(request)).pollers
    return any(time.time() - poller.last_access_time.seconds < _POLL_SECONDS for poller in pollers)


async def why_unserved(connection: Connection, run: str) -> str | None:
    """Return a sentence if the run is open and no worker seems to work on it. It asks nothing of a worker."""
    described = await _if_open(connection.temporal.get_workflow_handle(run))
    if described is None:
        return None
    raw, task = described.raw_description, described.raw_description.pending_workflow_task
    ready_since = [one.scheduled_time.seconds for one in raw.pending_activities if is_untaken(one)]
    ready_since += [task.scheduled_time.seconds] if raw.HasField("pending_workflow_task") else []
    is_any_at_work = any(
        one.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED for one in raw.pending_activities
    )
    if is_any_at_work:  # It would have timed out within seconds, had its worker died.
        return None
    queue, mend = described.task_queue, _how_to_serve(described)
    if any(time.time() - since > _SILENCE_SECONDS + 1 for since in ready_since if since):
        if await has_worker(connection, queue):
            return f'No worker has taken its work from the task queue "{queue}". Each is down or full. If down: {mend}'
    elif ready_since or await has_worker(connection, queue):
        return None
    return f'No worker listens on the task queue "{queue}". The run goes on when one does: {mend}'


def is_untaken(activity: PendingActivityInfo) -> bool:
    """Return whether an activity waits for a worker, as it does again after its worker has died."""
    return activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED


async def check_served(connection: Connection, run: str) -> None:
    """Raise GoalwardError if the run is open and no worker answers a query for it.

    Call it before sending an answer: Temporal keeps an update that no worker takes and applies it later, while a query
    leaves nothing behind.
    """
    handle, began = connection.temporal.get_workflow_handle(run), time.monotonic()
    described = await _if_open(handle)
    while described and not await _answers(handle):
        described = await _if_open(handle)
        if described and not await _may_yet_answer(connection, described, time.monotonic() - began):
            raise GoalwardError(f'No worker serves "{run}", so nothing was sent. First run: {_how_to_serve(described)}')


@contextlib.contextmanager
def warn_if_unserved(connection: Connection, run: str) -> Iterator[None]:
    """Warn once if the block waits for a run whose task queue no worker polls."""

    async def notice() -> None:
        await asyncio.sleep(_SILENCE_SECONDS)
        with contextlib.suppress(RPCError):
            described = await _if_open(connection.temporal.get_workflow_handle(run))
            if described and not await has_worker(connection, described.task_queue):
                queue, mend = described.task_queue, _how_to_serve(described)
                logger.warning('No worker listens on the task queue "%s", so %s waits. Start one: %s', queue, run, mend)

    noticing = asyncio.create_task(notice())
    try:
        yield
    finally:
        noticing.cancel()


async def _if_open(handle: WorkflowHandle[Any, Any]) -> WorkflowExecutionDescription | None:
    try:
        described = await handle.describe()
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return None
        raise
    return None if described.close_time else described


async def _answers(handle: WorkflowHandle[Any, Any]) -> bool:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await handle.query(ITEMS_QUERY, pack(ItemsQuery(names=())), result_type=RawValue)
    except WorkflowQueryFailedError:
        pass  # It takes a worker to refuse.
    except TimeoutError:
        return False
    except RPCError:
        await asyncio.sleep(_PAUSE_SECONDS)  # This can come at once.
        return False
    return True


async def _may_yet_answer(connection: Connection, run: WorkflowExecutionDescription, waited: float) -> bool:
    """Return whether to ask again. A stopping worker can drop a workflow task, and queries wait until it times out."""
    task_seconds = run.raw_description.execution_config.default_workflow_task_timeout.seconds
    return waited < task_seconds + _PROBE_SECONDS and await has_worker(connection, run.task_queue)


def _how_to_serve(run: WorkflowExecutionDescription) -> str:
    if run.task_queue == own_task_queue(run.workflow_type):
        return f"goalward resume {shlex.quote(run.id)} --app FILE"
    return f"goalward worker FILE --task-queue {shlex.quote(run.task_queue)}"
