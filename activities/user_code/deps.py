"""Opens what `Agent(deps=...)` names, once for each worker, and closes it when the worker stops."""

import asyncio
import concurrent.futures
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from goalward.activities.user_code.event_loops import free_loop
from goalward.activities.user_code.runner import run_user_code
from goalward.definition.agent import Agent
from goalward.secrets import scrub

logger = logging.getLogger("goalward")

Opener = Callable[[], AbstractAsyncContextManager[Any]]
_CLOSE_SECONDS = 10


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
    def __init__(self) -> None:
        self._open: dict[int, OpenDeps] = {}
        """By the id of the opener, which agents may share."""

    async def of(self, agent: Agent, timeout: float) -> OpenDeps | None:
        """Return the agent's deps once they are open. If that fails, this attempt does, and the next tries again."""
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
        return deps

    async def close(self) -> None:
        for deps in self._open.values():
            deps.may_close.set_result(None)
        if holders := [asyncio.wrap_future(deps.holder) for deps in self._open.values()]:
            await asyncio.wait(holders, timeout=_CLOSE_SECONDS)
