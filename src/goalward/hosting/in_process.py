"""Runs an agent on a worker in this process."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

from goalward.client.client import Client
from goalward.client.connection import connect
from goalward.client.listeners import Listener
from goalward.client.outcome import Outcome
from goalward.definition.agent import Agent
from goalward.hosting.worker import Worker
from goalward.settings import own_task_queue


@dataclass
class _Shared:
    users: int = 0
    client: Client | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)


_hosted: dict[tuple[asyncio.AbstractEventLoop, Agent], _Shared] = {}


@contextlib.asynccontextmanager
async def hosting(agent: Agent, task_queue: str | None = None) -> AsyncIterator[Client]:
    """Yield a client whose runs this process serves. Runs that overlap share one worker."""
    agent.blueprint()
    key = (asyncio.get_running_loop(), agent)
    shared = _hosted.setdefault(key, _Shared())
    shared.users += 1
    try:
        async with shared.turn:
            if shared.client is None:
                client = Client(await connect(), task_queue or own_task_queue(agent.name), is_attended=True)
                shared.stack.callback(client.connection.store.close)
                await shared.stack.enter_async_context(Worker(client.connection, [agent], client.task_queue))
                shared.client = client
        yield shared.client
    finally:
        shared.users -= 1
        if not shared.users:
            del _hosted[key]
            await shared.stack.aclose()


async def run_in_process(agent: Agent, input: Any, listeners: Iterable[Listener], options: dict[str, Any]) -> Outcome:
    async with hosting(agent) as client:
        return await (await client.start(agent, input, **options)).outcome(listeners=listeners)
