"""Waits for a condition in workflow code, whether or not the workflow is cancelled meanwhile."""

import asyncio
from collections.abc import Callable

from temporalio import workflow


async def wait_until(ready: Callable[[], bool], timeout: float | None = None, summary: str = "") -> None:
    """Do as `workflow.wait_condition` does, but raise CancelledError only in a task that was itself cancelled.

    A worker that applies tasks whole (`single_batch`) raises it at the end of every wait during which the workflow was
    cancelled, in any task. That would end the very tasks that have to stop and undo the run.
    """
    try:
        await workflow.wait_condition(ready, timeout=timeout, timeout_summary=summary or None)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        if isinstance(error.__context__, TimeoutError):
            raise TimeoutError from None
