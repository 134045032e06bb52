"""Tells a task's own cancel from errors that look like one, and from errors that hide one."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
_tasks: set["asyncio.Task[Any]"] = set()


def is_cancelled() -> bool:
    """Return whether the current task has been asked to stop."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def in_background(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Return a task that goes on when its caller stops waiting for it. An error that nobody takes is dropped."""
    _tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(_tasks.discard)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task


async def run_copies(work: Callable[[], Coroutine[Any, Any, None]], number: int) -> None:
    """Run so many copies of `work` at once. After an error or a cancel, the others have ended before it is raised."""
    copies = [asyncio.create_task(work()) for _ in range(number)]
    try:
        await asyncio.gather(*copies)
    finally:
        for one in copies:
            one.cancel()
        await asyncio.wait(copies)
