"""How an activity sends queries and signals to its own run."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from pydantic import BaseModel
from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import (
    Client,
    WorkflowQueryFailedError,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward.activities.attempt_rules import AttemptFailed
from goalward.core.cancelling import is_cancelled
from goalward.core.retry_loop import retry
from goalward.protocol.record import R, pack, unpack

T = TypeVar("T")
_TRIES = 40
_NOT_TAKEN = (RPCError, WorkflowQueryFailedError)
OUTAGE = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.UNKNOWN)
_BUSY = (RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.FAILED_PRECONDITION)
"""What a run with too many queries gives, and one whose last few workflow tasks failed or timed out."""
_FIXED_LIMITS = ("limit on the total number", "larger than max")
"""These share the codes of a busy run, but waiting does not help: too many signals, and too large a message."""
_PERMANENT = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED)


class WorkflowClient:
    """Talks to the very execution that scheduled an activity.

    Its queries and signals outwait a server that restarts and a run that is busy or changes workers, or
    raise AttemptFailed. Sending anything twice is harmless.
    """

    def __init__(self, client: Client, info: activity.Info, other_run: str | None = None) -> None:
        """With `other_run`, it talks to the latest execution of that run instead."""
        self._client, self._activity_id = client, info.activity_id
        execution = None if other_run else info.workflow_run_id
        self._handle = client.get_workflow_handle(other_run or info.workflow_id or "", run_id=execution)

    async def query(self, name: str, query: BaseModel, answer: type[R]) -> R:
        return unpack(answer, await _send(lambda: self._handle.query(name, pack(query), result_type=RawValue)))

    async def signal(self, name: str, record: BaseModel) -> None:
        await _send(lambda: self._handle.signal(name, pack(record)))

    async def signal_if_open(self, run: str, name: str, record: BaseModel) -> None:
        """Signal the latest execution of another run, unless that has ended."""

        async def send() -> None:
            try:
                await self._client.get_workflow_handle(run).signal(name, pack(record))
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise

        await _send(send)

    async def is_pending(self) -> bool:
        """Return False if Temporal says that the run no longer waits for this activity. This one never waits."""
        try:
            described = await self._handle.describe(rpc_timeout=timedelta(seconds=5))
        except RPCError as error:
            return error.status != RPCStatusCode.NOT_FOUND
        cancelled = PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
        wanted = {one.activity_id for one in described.raw_description.pending_activities if one.state != cancelled}
        return described.close_time is None and self._activity_id in wanted


async def _send(send: Callable[[], Awaitable[T]]) -> T:
    """Return what `send` gives, trying again after temporary errors. Raises AttemptFailed for any other."""
    refusals = itertools.count(1)

    def should_try_again(error: Exception) -> bool:
        tries = _tries_for(error)
        return tries == math.inf or next(refusals) < tries

    try:
        return await retry(send, should_try_again, longest_pause=2)
    except _NOT_TAKEN as error:
        if is_cancelled():
            raise asyncio.CancelledError from None
        raise AttemptFailed("limit", f"Temporal did not take the call: {error.cause or error}") from None


def _tries_for(error: Exception) -> float:
    """Return how often a call may fail like this. An outage or a busy run is outwaited while the attempt lives."""
    status = getattr(error, "status", None)
    is_permanent = status in _PERMANENT or any(limit in str(error) for limit in _FIXED_LIMITS)
    if is_permanent or not isinstance(error, _NOT_TAKEN) or is_cancelled():
        return 1
    return math.inf if status in (*OUTAGE, *_BUSY) else _TRIES
