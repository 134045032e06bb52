"""Follows the asyncio tasks of a running action, so that each finds its own calls when the action starts again."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Branch:
    """One task of a body. Its path is the same in each start, as long as each task makes its own in the same order."""

    path: str = ""
    task: "asyncio.Future[Any] | None" = None
    """None for a plain `def`, and until the body's first task has begun."""
    calls: int = 0
    """How many calls of `ctx` it waits for."""
    children: "set[Branch]" = field(default_factory=set)
    """The tasks that it has made, until they and theirs have ended."""
    parent: "Branch | None" = None
    _made: int = 0

    def child(self) -> "Branch":
        self._made += 1
        self.children.add(child := Branch(f"{self.path}.{self._made}", parent=self))
        return child

    def prune(self) -> None:
        """Forget this branch, and those above it, for as far as nothing is left of them."""
        if self.parent and self.task and self.task.done() and not self.children:
            self.parent.children.discard(self)
            self.parent.prune()

    def outside_calls(self) -> "list[Branch]":
        """Return the tasks that have not ended and do not wait for a call: this one, and those below it."""
        is_outside = not self.calls and not (self.task and self.task.done())
        return [self] * is_outside + [one for child in self.children.copy() for one in child.outside_calls()]


current_branch: contextvars.ContextVar[Branch | None] = contextvars.ContextVar("current_branch", default=None)


def make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
    """The task factory of the loops that run users' code. It gives each task of a body a branch."""
    context = options.pop("context", None) or contextvars.copy_context()
    if (parent := context.get(current_branch)) is None:
        return asyncio.Task(coroutine, loop=loop, context=context, **options)
    branch, context = parent.child() if parent.task else parent, context.copy()
    context.run(current_branch.set, branch)
    branch.task = task = asyncio.Task(coroutine, loop=loop, context=context, **options)
    task.add_done_callback(lambda _: branch.prune())
    return task


@contextlib.contextmanager
def in_call() -> Iterator[str | None]:
    """Count the current task as waiting for a call, and yield its path. None on a loop that Goalward did not make."""
    branch = current_branch.get() or Branch()
    branch.calls += 1
    try:
        yield branch.path if branch.task is asyncio.current_task() else None
    finally:
        branch.calls -= 1
