"""What the `run_agent` fixture gives a test."""

import asyncio
import copy
import dataclasses
import functools
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from temporalio import client as temporal

from goalward.client.client import Client
from goalward.client.connection import connect
from goalward.client.outcome import Outcome
from goalward.client.run import Run
from goalward.definition.agent import Agent, declared_agents
from goalward.errors import GoalwardError
from goalward.hosting.worker import Worker
from goalward.models import Model
from goalward.records.events import SubRunStarted, Waiting
from goalward.settings import Settings
from goalward.testing.scripted import ScriptedModel
from goalward.text.display import choices
from goalward.tools.function_tools import declared_tools
from goalward.tools.mcp import tools_with_approval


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
        **options: Any,
    ) -> Outcome:
        """Run an agent to its end, on a worker and a task queue of its own. It blocks, in an async test too.

        Args:
            agent: The agent to run.
            input: A message, a list of messages, or the same as JSON data. None if the agent takes no input.
            model: Answers every model call, whatever model the agent names, so that no test reaches a provider. By
                default, a `ScriptedModel` with no replies, so any model call fails.
            fail: Maps the names of this agent's actions to the exception that each is to raise instead of running.
            answers: Maps the names of actions, tools and questions to True (approve), False (deny) or an answer. It
                applies to sub-runs too. A request that has no entry is denied.
            **options: Run options, such as `goal` or `budget_usd`.

        Returns:
            `Completed`, `Stuck` or `Failed`.

        Raises:
            GoalwardError: `fail` names no action, or `answers` names something that never waits for a person.
        """
        _check_answers(agent, answers or {})
        running = self._run(_failing(agent, fail or {}), input, model or ScriptedModel(), answers or {}, options)
        with ThreadPoolExecutor(1) as thread:  # An async test already has an event loop in this thread.
            return thread.submit(asyncio.run, running).result()

    async def _run(
        self, agent: Agent, input: Any, model: Model, answers: Mapping[str, Any], options: dict[str, Any]
    ) -> Outcome:
        connection = await connect(await temporal.Client.connect(self._address), settings=self._settings)
        client = Client(connection, f"test-{secrets.token_hex(6)}", is_attended=True)
        try:
            async with Worker(connection, [agent], client.task_queue, only_model=model):
                run = await client.start(agent, input, **options)
                await _answer_requests(client, run, answers)
                return await run.outcome()
        finally:
            connection.store.close()


async def _answer_requests(client: Client, run: Run, answers: Mapping[str, Any]) -> None:
    """Follow a run and its sub-runs to their ends, and settle each request for a person as `answers` says."""
    sub_runs = []
    async for event in run.events():
        if isinstance(event, SubRunStarted):
            sub_runs.append(asyncio.create_task(_answer_requests(client, client.get_run(event.sub_run), answers)))
        if not isinstance(event, Waiting):
            continue
        request = event.request
        if request.name not in answers:
            given = f"; it gave {', '.join(answers)}" if answers else ""
            await run.deny(request.id, by="test", note=f'the test gave no answers={{"{request.name}": ...}}{given}')
        elif answers[request.name] is False:
            await run.deny(request.id, by="test")
        elif request.kind == "approval" and answers[request.name] is True:
            await run.approve(request.id, by="test")
        else:
            await run.answer(answers[request.name], request.id, by="test")
    await asyncio.gather(*sub_runs)


def _check_answers(agent: Agent, answers: Mapping[str, Any]) -> None:
    """Raise GoalwardError if `answers` names something that never waits for a person.

    Otherwise a misspelt name would leave the real request without an answer. That counts as a denial, so a test of a
    denial would pass for the wrong reason.
    """
    actions = [action for one in (agent, *declared_agents.values()) for action in one.actions.values()]
    asking = [action.name for action in actions if action.approval or action.is_question]
    asking += [tool.policy.name for tool in declared_tools.values() if tool.approval]
    asking += tools_with_approval()
    for name in answers:
        if name not in asking:
            hint = choices(name, dict.fromkeys(asking), "names")
            raise GoalwardError(f'{agent.name}: answers= names "{name}", which never waits for a person. {hint}')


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
