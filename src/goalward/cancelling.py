"""Tells a task's own cancel from errors that look like one, and from errors that hide one."""

import asyncio


def is_cancelled() -> bool:
    """Return whether the current task has been asked to stop."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
