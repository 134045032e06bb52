"""Keeps the calls that a reset has copied from the abandoned execution from being made."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue

from goalward.protocol.bridge import EXECUTION_ACTIVITY, CallBatch


class ResetFilter:
    """Passes on the batches of this execution's bodies, in order, and drops all others.

    Workflow code cannot use its execution's id, since a reset gives the same history another. But Temporal changes the
    random seed at a reset, and a local activity then puts the new id on record.
    """

    def __init__(self, take: Callable[[CallBatch], None]) -> None:
        self._take = take
        self._seed = workflow.random_seed()
        self._execution: str | None = None
        """None before any reset, when every batch is this execution's."""
        self._held: list[CallBatch] = []

    def pass_on(self, batch: CallBatch) -> None:
        if self._held or self._seed != workflow.random_seed():
            if not self._held:
                asyncio.create_task(self._find_execution())  # noqa: RUF006  (The SDK keeps every task alive.)
            self._held.append(batch)
        elif self._execution in (None, batch.caller.execution):
            self._take(batch)

    async def _find_execution(self) -> None:
        self._seed = workflow.random_seed()
        named = await workflow.execute_local_activity(
            EXECUTION_ACTIVITY, result_type=RawValue, start_to_close_timeout=timedelta(seconds=5)
        )
        self._execution = named.payload.data.decode().strip('"')
        held, self._held = self._held, []
        for batch in held:
            self.pass_on(batch)
