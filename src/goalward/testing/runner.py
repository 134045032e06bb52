"""What the `run_agent` fixture gives a test."""

import asyncio
import copy
import dataclasses
import functools
import secrets
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from temporalio import client as temporal

from goalward.client.client import Client
from goalward.client.connection import connect
from goalward.client.outcome import Outcome
from goalward.definition.agent import Agent
from goalward.errors import GoalwardError
from goalward.hosting.worker import Worker
from goalward.models import Model
from goalward.settings import Settings
from goalward.testing.scripted import ScriptedModel
from goalward.testing.world import World, check_answers
from goalward.text.display import choices


class AgentRunner:
    """The value of the `run_agent` fixture. Call it to run an agent on a real Temporal server."""

    def __init__(self, address: str, home: Path) -> None:
        """Create a runner. Its runs share one store, and ignore the store that the environment or `.env` names.

        Args:
            address: The Temporal server's host and port.
            home: The folder for the SQLite store.
        """
        self._address = address
        self._settings = Settings.model_validate({"GOALWARD_HOME": home})

    def __call__(
        self,
        agent: Agent,
        input: Any = None,
        *,
        model: Model | None = None,
        fail: Mapping[str, BaseException] | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Sequence[Any] = (),
        **options: Any,
    ) -> Outcome:
        """Run an agent to its end, on a worker and a task queue of its own. It blocks, in an async test too.

        No time passes in `ctx.sleep`.

        Args:
            agent: The agent to run.
            input: A message, a list of messages, or the same as JSON data. None if the agent takes no input.
            model: Answers every model call, whatever model the agent names, so that no test reaches a provider. By
                default, a `ScriptedModel` with no replies, so any model call fails.
            fail: Maps the names of this agent's actions to the exception that each is to raise instead of running.
            answers: Maps the names of actions, tools and questions to True (approve), False (deny) or an answer. It
                applies to sub-runs too. A request that has no entry is denied. For a wait, it gives the message that
                is sent once the wait has begun; a wait that has no entry times out at once. `TIME_OUT` lets any request
                time out at once, and an iterator gives one value each time.
            messages: Messages to send as soon as the run has started, for its waits to take in this order.
            **options: Run options, such as `goal` or `budget_usd`.

        Returns:
            `Completed`, `Stuck` or `Failed`.

        Raises:
            GoalwardError: `fail` names no action, `answers` names something that never waits, or the run would
                wait for ever.
        """
        check_answers(agent, answers or {})
        world = World(answers or {}, messages if isinstance(messages, list | tuple) else [messages])
        running = self._run(_failing(agent, fail or {}), input, model or ScriptedModel(), world, options)
        with ThreadPoolExecutor(1) as thread:  # An async test already has an event loop in this thread.
            return thread.submit(asyncio.run, running).result()

    async def _run(self, agent: Agent, input: Any, model: Model, world: World, options: dict[str, Any]) -> Outcome:
        connection = await connect(await temporal.Client.connect(self._address), settings=self._settings)
        client = Client(connection, f"test-{secrets.token_hex(6)}", is_attended=True)
        try:
            async with Worker(connection, [agent], client.task_queue, only_model=model, skips_time=True):
                run = await client.start(agent, input, **options)
                await world.attend(client, run)
                return await run.outcome()
        finally:
            connection.store.close()


def _failing(agent: Agent, fail: Mapping[str, BaseException]) -> Agent:
    """Return a copy of the agent in which each action named in `fail` raises its exception."""
    twin = copy.copy(agent)
    twin.actions, twin._blueprint, twin._original = dict(agent.actions), None, agent
    for name, error in fail.items():
        if name not in agent.actions:
            raise GoalwardError(f'{agent.name} has no action "{name}". {choices(name, agent.actions, "actions")}')
        twin.actions[name] = dataclasses.replace(
            agent.actions[name], function=_raiser(agent.actions[name].function, error)
        )
    return twin


def _raiser(function: Callable[..., Any], error: BaseException) -> Callable[..., Any]:
    """Return a function that raises `error`. It keeps the signature of `function`, so that plans do not change."""

    @functools.wraps(function)
    def raise_it(*args: Any, **kwargs: Any) -> Any:
        raise error

    return raise_it
