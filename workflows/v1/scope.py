"""Stopping work without cancelling tasks.

Cancelling an asyncio task that an update handler awaits can wedge the workflow task. So nothing here is
cancelled from outside: every wait also watches its scope, and unwinds with the scope's failure.

Never call Temporal from a `finally` block in this package. When a worker stops, the garbage collector
runs those blocks, possibly on the thread of another workflow, which would then get the command.
"""

from collections.abc import Callable

from temporalio import workflow

from goalward.records.failure import Failure, FailureError

_CANCELLED = Failure(kind="cancelled", message="the run was cancelled")


class Scope:
    def __init__(self, parent: "Scope | None" = None) -> None:
        self._parent = parent
        self._failure: Failure | None = None

    @property
    def failure(self) -> Failure | None:
        return self._failure or (self._parent.failure if self._parent else None)

    def stop(self, failure: Failure) -> None:
        self._failure = self.failure or failure

    def check(self) -> None:
        if failure := self.failure:
            raise FailureError(failure)

    async def until(self, ready: Callable[[], bool], timeout: float | None = None) -> None:
        while not ready():  # All waiters wake together, and the first may take what the others waited for.
            self.check()
            await workflow.wait_condition(
                lambda: ready() or self.failure is not None,
                timeout=timeout,
                timeout_summary="Time to answer" if timeout else None,
            )


class RunScope(Scope):
    """Stops the moment that a cancel arrives. The SDK's own CancelledError comes after other tasks have had a turn."""

    @property
    def failure(self) -> Failure | None:
        return super().failure or (None if workflow.cancellation_reason() is None else _CANCELLED)
