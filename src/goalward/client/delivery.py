"""Gets signals and updates to an open run, also across an upgrade, or says why they did not arrive."""

import asyncio
import contextlib
import functools
import getpass
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from temporalio.client import (
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward._sdk.temporal_errors import was_overlooked
from goalward.client.connection import Connection
from goalward.client.presence import check_served
from goalward.core.cancelling import is_cancelled
from goalward.core.errors import AnswerRefused, GoalwardError, RunIsOver
from goalward.core.retry_loop import retry
from goalward.observe.trace import Trace
from goalward.protocol.events import Answered
from goalward.protocol.record import raw_json, unpack

T = TypeVar("T")

_ANSWER_SECONDS = 20


class Delivery:
    """Sends to a run's latest execution. The run's trace tells why Temporal has none open."""

    def __init__(self, connection: Connection, run: str, read_trace: Callable[[], Awaitable[Trace]]) -> None:
        self._connection = connection
        self._run = run
        self._read_trace = read_trace
        self._handle = connection.temporal.get_workflow_handle(run)

    async def signal(self, name: str, args: list[RawValue]) -> None:
        """Send a signal, which needs no worker."""
        try:
            await self.across_upgrade(lambda: self._handle.signal(name, args=args))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            raise await self.not_open() from None

    async def update(self, update: str, fields: dict[str, Any]) -> Answered:
        """Send a person's answer as an update, and return it once a worker has accepted it."""
        argument = raw_json(json.dumps({**fields, "by": fields["by"] or _user()}))
        send = functools.partial(self._handle.execute_update, update, argument, result_type=RawValue)
        await check_served(self._connection, self._run)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return unpack(Answered, await self.across_upgrade(lambda: retry(send, _was_not_taken)))
        except WorkflowUpdateFailedError as error:
            raise AnswerRefused(getattr(error.cause, "message", str(error.cause))) from None
        except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
            if is_cancelled():  # The SDK reports a cancel as a time-out.
                raise asyncio.CancelledError from None
            raise GoalwardError(
                f'The answer to "{self._run}" was sent but not confirmed. It may still take effect; check its trace.'
            ) from None
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        raise await self.not_open()

    async def across_upgrade(self, send: Callable[[], Awaitable[T]]) -> T:
        """Return what `send` gives. While the run is between two executions, as it is carried over, this waits."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            try:
                return await send()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                if not ((trace := await self._read_trace()).is_open and trace.execution):
                    raise
            await asyncio.sleep(0.5)
        return await send()

    async def not_open(self) -> GoalwardError:
        """Return the error for a run that Temporal does not have open."""
        trace = await self._read_trace()
        if trace.is_open:
            return GoalwardError(
                f'The run "{self._run}" had not begun, so nothing was sent. {trace.delay or ""}'.strip()
            )
        return RunIsOver(f'The run "{self._run}" has already ended as {trace.status}.')


def _was_not_taken(error: Exception) -> bool:
    """Return whether an update had no effect, since its worker missed it or the task that carried it failed."""
    return was_overlooked(error) or getattr(error, "status", None) == RPCStatusCode.FAILED_PRECONDITION


def _user() -> str | None:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return None
