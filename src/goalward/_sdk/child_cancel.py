"""Cancels a child workflow without losing the result of one that has just ended."""

from typing import Any

from temporalio import workflow

from .wait_condition import wait_until


async def cancel_and_wait(child: workflow.ChildWorkflowHandle[Any, Any]) -> None:
    """Ask a child to stop unless it has ended, and return once it has.

    A handle is a task, which takes a few rounds of the event loop to see its child's end. In a worker that applies
    tasks whole (`single_batch`), a cancel in between replaces the result with CancelledError. So the loop drains first.
    """
    await wait_until(lambda: True)
    child.cancel()
    await wait_until(child.done)
