"""What the `run_agent` fixture gives a test."""

import asyncio
import copy
import dataclasses
import functools
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from temporalio import client as temporal

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import input_maker
from goalward.client.client import Client
from goalward.client.connection import connect
from goalward.client.conversation import Conversation
from goalward.client.outcome import Outcome
from goalward.client.run import Run
from goalward.core.errors import GoalwardError
from goalward.core.settings import Settings
from goalward.core.text.display import choices
from goalward.hosting.worker import ReadyDeps, Worker, WorkerOptions
from goalward.models import ChatMessage, Model
from goalward.testing.scripted import ScriptedModel
from goalward.testing.world import World, check_answers

T = TypeVar("T")
_Start = Callable[[Client, AgentDefinition], Awaitable[Run]]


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
        agent: AgentDefinition,
        input: Any = None,
        *,
        model: Model | None = None,
        fail: Mapping[str, BaseException] | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Sequence[Any] = (),
        deps: Any = ...,
        restart: bool = False,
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
            answers: Maps the names of actions, tools and questions to True (approve), False (deny) or an answer. For
                a tool, a dict approves it with that edit. It applies to sub-runs too. A request that has no entry is
                denied. For a wait, it gives the message that is sent once the wait has begun; a wait that has no entry
                times out at once. `TIME_OUT` lets any request time out at once, and an iterator gives one value each
                time.
            messages: Messages to send as soon as the run has started, for its waits to take in this order.
            deps: What actions and tools get as `ctx.deps`, in place of what `Agent(deps=...)` would open.
            restart: Start each action again after each of its calls, as a crash or a wait would. The run then fails if
                what goes into a side effect changes.
            **options: Run options, such as `goal` or `budget_usd`.

        Returns:
            `Completed`, `Stuck` or `Failed`.

        Raises:
            GoalwardError: `fail` names no action, `answers` names something that never waits, or the run would
                wait for ever.
        """
        world = World(answers or {}, messages if isinstance(messages, list | tuple) else [messages])
        return self._run(
            _failing(agent, fail or {}),
            model,
            deps,
            world,
            lambda client, twin: client.start(twin, input, **options),
            restart=restart,
        )

    def conversation(
        self,
        agent: AgentDefinition,
        *,
        model: Model | None = None,
        deps: Any = ...,
        restart: bool = False,
        **options: Any,
    ) -> "ConversationRunner":
        """Return a new conversation with an agent.

        Args:
            agent: The agent to talk with.
            model: Answers every model call of every turn, as for a single run.
            deps: What actions and tools get as `ctx.deps`.
            restart: Start each action again after each of its calls, as for a single run.
            **options: Run options for every turn, such as `tags`.
        """
        return ConversationRunner(self, agent, model, deps, options, restart)

    def _run(
        self,
        agent: AgentDefinition,
        model: Model | None,
        deps: Any,
        world: World,
        start: _Start,
        queue: str = "",
        *,
        restart: bool,
    ) -> Outcome:
        """Serve the agent until the run that `start` gives has ended."""
        check_answers(agent, world.answers)
        options = WorkerOptions(deps=None if deps is ... else ReadyDeps(deps, None, [agent]), restarts_bodies=restart)

        async def run(client: Client) -> Outcome:
            only_model = model or ScriptedModel()
            async with Worker(
                client.connection,
                agents=[agent],
                task_queue=client.task_queue,
                listeners=(),
                only_model=only_model,
                skips_time=True,
                options=options,
            ):
                started = await start(client, agent)
                await world.attend(client, started)
                return await started.outcome()

        return self._with_client(run, queue)

    def _with_client(self, use: Callable[[Client], Awaitable[T]], queue: str = "") -> T:
        async def connected() -> T:
            connection = await connect(await temporal.Client.connect(self._address), settings=self._settings)
            try:
                return await use(Client(connection, queue or f"test-{secrets.token_hex(6)}", is_attended=True))
            finally:
                connection.store.close()

        with ThreadPoolExecutor(1) as thread:  # An async test already has an event loop in this thread.
            return thread.submit(asyncio.run, connected()).result()


class ConversationRunner:
    """A conversation under test. Get one from `run_agent.conversation`."""

    def __init__(
        self,
        runner: AgentRunner,
        agent: AgentDefinition,
        model: Model | None,
        deps: Any,
        options: dict[str, Any],
        restart: bool = False,
    ) -> None:
        """Begin an empty conversation.

        Args:
            runner: The `run_agent` fixture, whose server and store it uses.
            agent: The agent that answers each turn.
            model: Answers every model call.
            deps: What actions and tools get as `ctx.deps`.
            options: Run options for every turn.
            restart: Whether each action starts again after each of its calls.
        """
        self._runner, self._agent, self._model, self._deps, self._options = runner, agent, model, deps, options
        self._restart = restart
        self._id = f"test-{secrets.token_hex(6)}"

    def send(
        self,
        input: Any,
        *,
        fail: Mapping[str, BaseException] | None = None,
        answers: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Outcome:
        """Run one turn to its end, and return `Completed`, `Stuck` or `Failed`.

        Args:
            input: The agent's input, or text for that input's one required field.
            fail: Maps the names of actions to the exception that each is to raise, as for `run_agent`.
            answers: Maps the names of actions, tools, questions and waits to their answers, as for `run_agent`.
            **options: Run options for this turn.
        """
        given = input_maker(self._agent)(input, ()) if isinstance(input, str) else input

        if "tenant" in options:
            self._options = {"tenant": options["tenant"], **self._options}

        def start(client: Client, twin: AgentDefinition) -> Awaitable[Run]:
            return self._chat(client, twin).send(given, **self._options | options)

        agent, world = _failing(self._agent, fail or {}), World(answers or {}, ())
        return self._runner._run(agent, self._model, self._deps, world, start, self._id, restart=self._restart)

    def messages(self) -> list[ChatMessage]:
        """Return the conversation's history."""
        return self._runner._with_client(lambda client: self._chat(client, self._agent).messages())

    def _chat(self, client: Client, agent: AgentDefinition) -> Conversation:
        tenant = self._options.get("tenant")
        return (client if tenant is None else client.for_tenant(tenant)).conversation(agent, self._id)


def _failing(agent: AgentDefinition, fail: Mapping[str, BaseException]) -> AgentDefinition:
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
