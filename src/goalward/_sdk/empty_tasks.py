"""Gives a command to each workflow task that would have none, so that every worker replays it as a task of its own.

Temporal's core may take a task without commands for a heartbeat, and merge it with an update's task that follows. A
worker that loads the run to take the update merges the two, and a later replay does not. The commands can then come in
another order, and the run hangs. Waiting for a person across a deploy is enough to cause that.

The SDK has no public way to see a task's commands, or that its event loop has nothing left to run.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from temporalio import workflow

from .commands import becomes_one_event
from .wait_condition import wait_until

_ABSENT_MEMO = "goalward_empty_task"
"""Removing a memo that is not there changes nothing, but leaves an event. Temporal Cloud bills it as one action."""


async def fill_empty_tasks(is_wanted: Callable[[], bool]) -> None:
    """Add a harmless command to each workflow task that would leave no event, while `is_wanted` returns True.

    It never returns, so run it as a background task of the workflow. It acts once all other code of a task is idle.
    """
    loop: Any = asyncio.get_running_loop()
    history_length, last_task = workflow.info().get_current_history_length, 0

    def is_due() -> bool:
        return history_length() != last_task and not loop._ready and is_wanted()

    while True:
        await wait_until(is_due)
        if is_due():  # Unless a condition that was checked after this one has woken other code.
            last_task = history_length()
            if not any(map(becomes_one_event, loop._current_completion.successful.commands)):
                workflow.upsert_memo({_ABSENT_MEMO: None})
