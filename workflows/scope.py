"""Stops work without cancelling asyncio tasks.

Cancelling a task that an update handler awaits can make the workflow task fail for ever. So nothing in the engine is
cancelled from outside: every wait also watches its scope, and unwinds with the scope's failure.

Never call Temporal from a `finally` block in this package. When a worker stops, the garbage collector runs those
blocks, possibly on the thread of another workflow, which would then get the command.
"""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from temporalio import workflow

from goalward._sdk.wait_condition import wait_until
from goalward.protocol.failure import CANCELLED, Failure, FailureError

T = TypeVar("T")


class Scope:
    """A group of waits that stop together. Stopping a scope stops those inside it too."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self._parent = parent
        self._failure: Failure | None = None

    @property
    def failure(self) -> Failure | None:
        """Why the scope has stopped; None while it has not."""
        return self._failure or (self._parent.failure if self._parent else None)

    def stop(self, failure: Failure) -> None:
        """Stop the scope. If it has stopped already, the first reason stands."""
        self._failure = self.failure or failure

    def check(self) -> None:
        """Raise FailureError if the scope has stopped."""
        if failure := self.failure:
            raise FailureError(failure)

    async def until(self, ready: Callable[[], object], timeout: float | None = None, summary: str = "") -> None:
        """Wait until `ready` is true. Raises FailureError if the scope stops first, or TimeoutError.

        `summary` is what Temporal UI calls the timer.
        """
        while not ready():  # All waiters wake together, and the first may take what the others waited for.
            self.check()
            await wait_until(
                lambda: bool(ready()) or self.failure is not None,
                timeout=timeout,
                summary=summary,
            )


class RunScope(Scope):
    """The outermost scope, which stops the moment that a cancel arrives.

    The SDK's own CancelledError is too late for that: it comes after other tasks have run.
    """

    @property
    def failure(self) -> Failure | None:
        return self._failure or (None if workflow.cancellation_reason() is None else CANCELLED)


async def despite_cancel(work: Coroutine[Any, Any, T]) -> T:
    """Return what the work gives, in a workflow's main task. A cancel of the workflow does not interrupt it."""
    task = asyncio.create_task(work)
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await wait_until(task.done)
    return task.result()
