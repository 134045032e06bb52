"""The event loops on which users' coroutines run.

They share one, so that module-level async clients work. While some code blocks it, new work goes to a spare.
"""

import asyncio
import os
import threading

from goalward.core.branches import make_task

CHECK_SECONDS = 0.5


class UserLoop:
    """An event loop on a thread of its own, or one that the user's application runs."""

    def __init__(self, running: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = running or asyncio.new_event_loop()
        self.silent_since: float | None = None
        if running is None:
            self.loop.set_task_factory(make_task)
            threading.Thread(target=self.loop.run_forever, name="goalward-actions", daemon=True).start()

    def is_blocked(self) -> bool:
        """Ask the loop for a sign of life, and return whether the last such request is overdue."""
        if self.silent_since is None:
            self.silent_since = self.loop.time()
            self.loop.call_soon_threadsafe(setattr, self, "silent_since", None)
        return self.is_overdue

    @property
    def is_overdue(self) -> bool:
        """Whether the loop has left the last request of `is_blocked` unanswered for too long."""
        since = self.silent_since
        return since is not None and self.loop.time() - since > CHECK_SECONDS * 0.9


_loops: list[UserLoop] = []
os.register_at_fork(after_in_child=_loops.clear)  # A forked child has none of their threads.


def free_loop() -> UserLoop:
    """Return the first loop that is not known to be blocked, starting another if need be."""
    found = next((loop for loop in _loops if not loop.is_overdue), None)
    if found is None:
        _loops.append(found := UserLoop())
    return found
