"""What `ctx.deps` gives: a ready object that the user passed, or what `Agent(deps=...)` opens once for each worker."""

import asyncio
import concurrent.futures
import contextlib
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from goalward.activities.attempt_rules import CodeNotOnWorker
from goalward.activities.user_code.event_loops import UserLoop, free_loop
from goalward.activities.user_code.run_user_code import run_user_code
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.secrets import scrub

logger = logging.getLogger("goalward")

Opener = Callable[[], AbstractAsyncContextManager[Any]]
_CLOSE_SECONDS = 10


@dataclass(frozen=True)
class Deps:
    """The value of `ctx.deps`, and the event loop that owns it."""

    value: Any
    user_loop: UserLoop
    """Where the agent's async code runs."""


class ReadyDeps:
    """An object that was passed as `deps=` for some agents. Their sub-agents get it too, unless they open others."""

    def __init__(self, value: Any, loop: asyncio.AbstractEventLoop | None, agents: Iterable[AgentDefinition]) -> None:
        """`loop` owns the object. None means that the caller runs no loop."""
        self.deps = Deps(value, UserLoop(loop) if loop else free_loop())
        self._openers = [None, *(agent.deps for agent in agents)]

    def is_for(self, agent: AgentDefinition) -> bool:
        return agent.deps in self._openers


_given: dict[str, ReadyDeps] = {}


@contextlib.contextmanager
def given_to_one_run(ready: ReadyDeps | None) -> Iterator[str | None]:
    """Yield the name under which this process's workers find these deps, or None for none."""
    name = secrets.token_hex(8)
    if ready:
        _given[name] = ready
    try:
        yield name if ready else None
    finally:
        _given.pop(name, None)


class OpenDeps:
    """One entered context manager. The same task enters and leaves it, which some of them require."""

    def __init__(self, opener: Opener) -> None:
        self.user_loop = free_loop()
        self.value: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self.may_close: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.holder = asyncio.run_coroutine_threadsafe(self._hold(opener), self.user_loop.loop)

    async def _hold(self, opener: Opener) -> None:
        try:
            async with opener() as value:
                self.value.set_result(value)
                await asyncio.wrap_future(self.may_close)
        except Exception as error:
            if self.value.done():
                logger.warning("Closing deps raised %s", scrub(repr(error)))
            else:
                self.value.set_exception(error)


class WorkerDeps:
    """Opens each agent's deps on first use, and keeps them open until the worker stops."""

    def __init__(self, ready: ReadyDeps | None = None) -> None:
        self._ready = ready
        self._open: dict[int, OpenDeps] = {}
        """By the id of the opener, which agents may share."""

    async def of(self, agent: AgentDefinition, given: str | None, timeout: float) -> Deps | None:
        """Return the agent's deps once they are open. If that fails, this attempt does, and the next tries again.

        A run that was `given` its own never gets others, which may be another tenant's.
        """
        ready = _given.get(given) if given else self._ready
        if given and ready is None:
            mend = "`goalward retry` gives it the agent's own"
            raise CodeNotOnWorker(f"its deps were passed to a call of agent.run that has ended; {mend}")
        if ready and ready.is_for(agent):
            return ready.deps
        if agent.deps is None:
            return None
        deps = self._open.get(id(agent.deps))
        if deps is None or deps.holder.done() or (deps.value.done() and deps.value.exception()):
            deps = self._open[id(agent.deps)] = OpenDeps(agent.deps)
        if not deps.value.done() or deps.value.exception():
            opening = deps.value
            await run_user_code(
                lambda: asyncio.shield(asyncio.wrap_future(opening)),
                is_async=True,
                timeout=timeout,
                label=f"{agent.name}: deps",
            )
        return Deps(deps.value.result(), deps.user_loop)

    async def close(self) -> None:
        for deps in self._open.values():
            deps.may_close.set_result(None)
        if holders := [asyncio.wrap_future(deps.holder) for deps in self._open.values()]:
            await asyncio.wait(holders, timeout=_CLOSE_SECONDS)
