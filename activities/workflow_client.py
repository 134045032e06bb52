"""How an activity sends queries, signals and updates to its own run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import BaseModel
from temporalio import activity
from temporalio.client import (
    Client,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward._sdk.errors import was_overlooked
from goalward.activities.attempt_rules import AttemptFailed
from goalward.records.base import R, pack, unpack
from goalward.retrying import retry

T = TypeVar("T")
_NOT_TAKEN = (RPCError, WorkflowQueryFailedError, WorkflowUpdateRPCTimeoutOrCancelledError, WorkflowUpdateFailedError)
_PERMANENT = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED)


class WorkflowClient:
    """Each method outwaits a server that restarts or a run that changes workers, and then raises AttemptFailed.

    It addresses the very execution that scheduled the activity. Sending anything twice is harmless.
    """

    def __init__(self, client: Client, info: activity.Info) -> None:
        self._handle = client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)

    async def query(self, name: str, query: BaseModel, answer: type[R]) -> R:
        return unpack(answer, await _send(lambda: self._handle.query(name, pack(query), result_type=RawValue)))

    async def update(self, name: str, request: BaseModel, update_id: str, answer: type[R]) -> R:
        raw = pack(request)
        return unpack(
            answer, await _send(lambda: self._handle.execute_update(name, raw, id=update_id, result_type=RawValue))
        )

    async def signal(self, name: str, record: BaseModel) -> None:
        await _send(lambda: self._handle.signal(name, pack(record)))


async def _send(send: Callable[[], Awaitable[T]]) -> T:
    try:
        return await retry(send, _may_pass, tries=40, longest_pause=2)
    except _NOT_TAKEN as error:
        if _is_cancelled():
            raise asyncio.CancelledError from None
        if isinstance(error, WorkflowUpdateFailedError) and not was_overlooked(error):
            raise AttemptFailed("cancelled", "its step has ended") from None
        raise AttemptFailed("limit", f"Temporal did not take the call: {getattr(error, 'cause', error)}") from None


def _may_pass(error: Exception) -> bool:
    if isinstance(error, WorkflowUpdateFailedError):
        return was_overlooked(error)
    is_permanent = "limit on the total number" in str(error) or getattr(error, "status", None) in _PERMANENT
    return isinstance(error, _NOT_TAKEN) and not is_permanent and not _is_cancelled()


def _is_cancelled() -> bool:
    """The SDK reports a cancelled update as a time-out, so only the task knows."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
