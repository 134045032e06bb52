"""How an activity talks to its own run."""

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
from goalward.activities.attempts import AttemptFailed
from goalward.records.base import pack, unpack

R = TypeVar("R", bound=BaseModel)
T = TypeVar("T")
_PERMANENT = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED)
_TRIES = 40


class WorkflowClient:
    def __init__(self, client: Client, info: activity.Info) -> None:
        self._handle = client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)

    async def query(self, name: str, query: BaseModel, answer: type[R]) -> R:
        return unpack(answer, await _patiently(lambda: self._handle.query(name, pack(query), result_type=RawValue)))

    async def update(self, name: str, request: BaseModel, update_id: str, answer: type[R]) -> R:
        raw = pack(request)
        return unpack(
            answer,
            await _patiently(lambda: self._handle.execute_update(name, raw, id=update_id, result_type=RawValue)),
        )

    async def signal(self, name: str, record: BaseModel) -> None:
        await _patiently(lambda: self._handle.signal(name, pack(record)))


async def _patiently(send: Callable[[], Awaitable[T]]) -> T:
    """A server that restarts or a run that changes workers is no failure of the action. Sending twice is harmless."""
    for tries in range(1, _TRIES + 1):
        try:
            return await send()
        except WorkflowUpdateFailedError as error:
            if not was_overlooked(error):
                raise AttemptFailed("cancelled", "its step has ended") from None
            problem = str(error.cause)
        except (RPCError, WorkflowQueryFailedError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # The SDK reports a cancelled update as a time-out.
                raise asyncio.CancelledError from None
            too_many = "limit on the total number" in str(error)
            problem = str(error)
            if too_many or (isinstance(error, RPCError) and error.status in _PERMANENT):
                break
        await asyncio.sleep(min(0.1 * tries, 2))
    raise AttemptFailed("limit", f"Temporal did not take the call: {problem}")
