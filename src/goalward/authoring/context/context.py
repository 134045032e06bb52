"""What an action can reach: models, tools, sub-agents, the mailbox and saved facts."""

import asyncio
import contextlib
import functools
import inspect
import json
import linecache
import math
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from numbers import Real
from types import FrameType, MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, cast, overload

from typing_extensions import TypeVar

from goalward.authoring.context.backend import ContextBackend
from goalward.authoring.context.earlier_calls import Call, calls_of
from goalward.authoring.context.llm import ConversationLlm, Llm
from goalward.authoring.context.mailbox import Mailbox
from goalward.authoring.context.memory import Memory
from goalward.authoring.context.once import once_identity
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.read_input import input_json
from goalward.authoring.definition.read_options import run_options
from goalward.authoring.definition.signature import BaseContext
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.parts import check_no_field_is_lost, holds_records
from goalward.authoring.serialization.typed_json import from_typed_json, to_typed_json
from goalward.authoring.serialization.validation import Invalid, check_nesting, check_size
from goalward.authoring.serialization.values import plain_input
from goalward.authoring.tools.tool_interface import Tool, as_tool
from goalward.core.awaiting import must_await
from goalward.core.errors import GoalwardError, NotApplied, SubRunFailed, ToolError
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.protocol.calls import CallTool, RunAgent, Sleep
from goalward.protocol.supervision import MAX_SECONDS
from goalward.protocol.tenants import tenant_of

if TYPE_CHECKING:
    from openai import AsyncOpenAI

T = TypeVar("T")
P = ParamSpec("P")
Deps = TypeVar("Deps", default=Any)


@dataclass(frozen=True)
class Approval:
    """A person's yes, as `ctx.approval` gives it.

    Attributes:
        by: Who gave it, or None if the answer had no name.
        note: The remark that came with it.
        at: When the run received it.
    """

    by: str | None
    note: str | None
    at: datetime


class Context(BaseContext, Generic[Deps]):
    """An action's access to models, tools, sub-agents, the run's messages and saved facts.

    Take it as a parameter: `ctx: Context`. In a plain `def`, wrap its awaitable calls in `asyncio.run(...)`.
    """

    def __init__(
        self,
        backend: ContextBackend,
        classes: Mapping[str, type],
        memory: Memory,
        run_id: str,
        idempotency_key: str,
        deps: Any = ...,
        tags: Mapping[str, str] | None = None,
        conversation: str | None = None,
        approval: Approval | None = None,
    ) -> None:
        """Create the context for one attempt at an action or a tool. The worker does this; users' code does not.

        Args:
            backend: The connection to the run's workflow, which carries out calls and holds the messages.
            classes: The agent's message classes, by name.
            memory: The agent's saved facts.
            run_id: The run's Temporal workflow id.
            idempotency_key: The key by which an outside system can recognise a repeat of this work.
            deps: The value of the agent's open `deps`, or `...` if it has none.
            tags: The run's tags.
            conversation: The id of the conversation that the run belongs to.
            approval: The approval that has let the action or the tool run.
        """
        self.llm: Llm = Llm(backend)
        """Makes model calls: `await ctx.llm.chat(...)` or `await ctx.llm.create(...)`."""
        self.conversation: ConversationLlm = ConversationLlm(backend, conversation)
        """Like `llm`, but the conversation so far goes in front of each prompt, and each exchange is added to it.

        Its `id` is the conversation's, also in a sub-run of a turn. Outside a conversation that is None, and the
        history is empty.
        """
        self.tags: Mapping[str, str] = MappingProxyType(dict(tags or {}))
        """The run's `tags` option, such as a user. No model is given them."""
        self.tenant: str | None = tenant_of(run_id)
        """The tenant that the run belongs to, or None."""
        self.mailbox: Mailbox = Mailbox(backend.mailbox, classes)
        """The run's messages, to read."""
        self.memory: Memory = memory
        """Saved facts, which outlive the run: in a turn its conversation's, and otherwise the agent's."""
        self.run_id: str = run_id
        """The run's id, which is its Temporal workflow id."""
        self.approval: Approval | None = approval
        """Who has approved this very action or tool call, and when. None if it needed no approval."""
        self._key = idempotency_key
        self._classes = classes
        self._backend = backend
        self._deps = deps

    @property
    def idempotency_key(self) -> str:
        """A key for outside systems. It stays the same across attempts, crashes and resets, and differs by run.

        By reading it, a side effect says that it passes the key on, and so may be sent again after a crash.
        """
        self._backend.note_key_read()
        return self._key

    @property
    def deps(self) -> Deps:
        """What was passed as `deps=`, or what `Agent(deps=...)` opened. Hint `Context[Type]` to give it a type."""
        if self._deps is ...:
            raise GoalwardError(
                "ctx.deps needs Agent(..., deps=open_deps), or deps= in serve or agent.run. If you do pass deps=, "
                "another worker without them, such as `goalward dev`, shares the task queue."
            )
        self._backend.note_deps_read()
        return cast(Deps, self._deps)

    @overload
    async def call(self, tool: Callable[..., Awaitable[T]], /, **arguments: Any) -> T: ...

    @overload
    async def call(self, tool: Callable[..., T], /, **arguments: Any) -> T: ...

    @overload
    async def call(self, tool: object, /, **arguments: Any) -> Any: ...

    @must_await("ctx.call")
    async def call(self, tool: object, /, **arguments: Any) -> Any:
        """Run a tool without a model, as an activity of its own.

        The result is recorded. If the action starts again after a crash, it gets that result back, and the tool does
        not run again.

        Arguments and results travel as JSON, for a model's calls too. Results are not validated.

        - What pydantic can write, such as models, dataclasses, dates and decimals, goes as pydantic writes it. A
          `datetime` keeps its `ZoneInfo` here, while a model gets its offset.
        - A mapping, a row such as `sqlite3.Row` and a pandas `DataFrame` become objects. Keys that would coincide are
          an error. Arrays, sets, generators and cursors become lists.
        - `NaT` and `NA` become null. NaN and infinity become the texts "NaN", "Infinity" and "-Infinity".
        - A pandas or numpy time with nanoseconds becomes ISO text. In a model's field, or as a numpy duration, it is an
          error.
        - A `SecretStr` or a field with `exclude=True` is hidden from a model, and is an error here. A subclass with
          more fields than its hint declares is an error here too.

        If a side effect has returned a result that cannot be sent, its caller is told that it succeeded, and it is not
        repeated.

        Args:
            tool: A `@tool` function, or what `McpServer.tool` returned.
            **arguments: The tool's arguments. They travel as JSON, and are validated before it runs.

        Returns:
            The tool's result, as its hinted return type if it fits that, and otherwise as JSON data.

        Raises:
            NotApplied: The tool raised `NotApplied`.
            ToolError: The tool failed in another way, or the arguments do not fit.
        """
        found = as_tool(tool)
        try:
            sent = {name: plain_input(value, f'the argument "{name}"') for name, value in arguments.items()}
            _check_arrive_whole(found, arguments, sent)
        except Invalid as error:
            raise ToolError(f"{found.policy.name}: {error}") from None
        result = await self._backend.call(
            CallTool(tool=found.offer(), arguments=found.arguments_with_zones(sent, arguments))
        )
        if result.failure and result.failure.kind == "not_applied":
            raise NotApplied(result.failure.message.removeprefix("NotApplied: "))
        if result.failure:
            raise ToolError(f"{found.policy.name}: {result.failure.message}")
        return found.read_result(result.value)

    def openai(self) -> "AsyncOpenAI":
        """Return a client whose chat completions and responses are this run's own model calls.

        They are recorded, priced, budgeted, hooked and traced. So a loop or another framework's agent that takes this
        client, and calls its tools by `ctx.call`, pays for nothing again after a crash. The model "default" is the
        run's own.

        - It opens no connection itself. Any other endpoint raises `NotFoundError`. Hosted tools, audio, `logprobs`, `n`
          above 1 and stored conversations raise `BadRequestError`. A `previous_response_id` must be from the same
          client.
        - A reply that is cut off or refused has its finish reason, and no text.
        - Errors are the `openai` package's own, after the run's retries. An outage that the action lets through is
          outwaited. A spent budget raises `RateLimitError`, and ends the run even if that is caught.
        """
        from goalward.authoring.context.openai_client import openai_client

        return openai_client(self._backend)

    def calls(self, tool: object, /, *others: object, parents: bool = False) -> list[Call]:
        """Return the calls of a tool that have succeeded in this run and in its conversation, oldest first.

        It leaves out calls that failed or were refused, those of undone steps, and by default those of other runs.
        An action that has read its own calls of a tool cannot use that tool again.

        That limit on an action exists because it would read more calls after a restart, and might take another path. It
        may read them before its first use of the tool, or after its last.

        Calls of earlier attempts and of summarised turns are there. Repeats that got an earlier result, and calls of
        erased turns, are not. A run keeps 4 MiB of each tool's calls. Past that, in a run that 0.1 continued as new, or
        if a call in an earlier turn has an unknown outcome, this raises. With `parents` it also raises if one of the
        added calls has long arguments or an unknown outcome. Two sub-runs that ask at the same moment do not see each
        other's call, though a tool's `key` holds even then.

        Args:
            tool: A `@tool` function or another tool, or the name that a model knows it by.
            *others: More tools, where the order among their calls matters.
            parents: True for a rule that delegating must not escape. It adds the calls of the runs above this one, and
                the side effects of all the other sub-runs of the top run, whose `result` may be None. The calls are
                then in order only within each run.

        Raises:
            GoalwardError: There is no such tool, or its calls are not all known.
        """
        return calls_of(self._backend, (tool, *others), parents)

    @must_await("ctx.run")
    async def run(self, agent: AgentDefinition, input: Any = None, *, key: str | None = None, **options: Any) -> Any:
        """Run another agent as a child workflow, and return its goal's message.

        The sub-run shares this run's budget and is cancelled with it. Run several at once with `asyncio.gather`.

        Args:
            agent: The agent to run.
            input: A message, a list of messages, or the same as JSON data. None if the agent takes no input.
            key: What identifies this sub-run, such as an order's id. Its idempotency keys are derived from this, or by
                default from its input. Pass one if a model writes the input, since other wording on a second attempt
                would give other keys.
            **options: Run options for the sub-run, such as `goal` or `max_steps`.

        Raises:
            SubRunFailed: The sub-run ended stuck or failed.
        """
        if not isinstance(agent, AgentDefinition):
            raise GoalwardError(f"ctx.run takes an Agent, not {agent!r}.")
        blueprint = agent.blueprint()
        result = await self._backend.call(
            RunAgent(
                agent=agent.name,
                input=input_json(input, blueprint),
                options=run_options(options, declared_agents.identify(agent.name, agent)),
                key=key,
                has_side_effects=any(action.side_effect for action in blueprint.domain.actions),
            )
        )
        if result.failure:
            raise SubRunFailed(result.failure.message)
        name, data = result.value
        return message_type(blueprint.classes[name]).decode(data) if name in blueprint.classes else data

    @must_await("ctx.sleep")
    async def sleep(self, duration: float | timedelta | datetime) -> None:
        """Wait for a length of time, or until a time. The wait holds no worker, and outlives restarts and deploys.

        It does not count towards the action's time-out. Afterwards the action starts again from its top, and its
        earlier `ctx` calls return what they returned before.

        A sleep is known by its function and the text of its line, so a deploy that changes those starts it anew.
        Otherwise it keeps its first deadline. A side effect that must not start again keeps its worker while it sleeps.

        Args:
            duration: Seconds, a `timedelta`, or a `datetime` with a time zone. One that is past returns at once.

        Raises:
            GoalwardError: `duration` is none of those, or is more than ten years away.
        """
        result = await self._backend.sleep(_sleep_for(duration), _site_of(sys._getframe(1)))
        if result.failure:
            raise GoalwardError(f"ctx.sleep: {result.failure.message}")

    @overload
    def once(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def once(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]: ...

    @must_await("ctx.once")
    def once(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call a function once, and give its recorded value whenever the action starts again.

        Use it for clocks, random ids and live reads whose values go into a side effect: `await ctx.once(datetime.now)`.
        A crash just after the function has returned calls it again, so it must have no side effect of its own.

        Args:
            function: A `def` or an `async def`. Its value goes into the run's history, so it must hold no secret.
            *args: Arguments for the function. With other ones, or from another line, it is another call.
            **kwargs: Keyword arguments for the function.

        Returns:
            The value, with its type: plain data, a time, a UUID, a Decimal, a pydantic model, a dataclass and the like.

        Raises:
            GoalwardError: The value cannot be stored as JSON.
        """
        if not callable(function):
            raise GoalwardError(f"ctx.once takes a function, as in ctx.once(datetime.now), not {function!r:.80}.")
        identity = once_identity(_site_of(sys._getframe(2)), function, args, kwargs)
        return self._once(identity, functools.partial(function, *args, **kwargs))

    async def _once(self, identity: str, call: Callable[[], Any]) -> Any:
        async def make() -> Any:
            value = await value if inspect.isawaitable(value := call()) else value
            with _as_error_of_once():
                data = to_typed_json(value, self._classes)
                check_nesting(data, "its value")
                check_size(len(json.dumps(data)), "its value")
            return data

        result = await self._backend.once(identity, make)
        if result.failure:
            raise GoalwardError(f"ctx.once: {result.failure.message}")
        with _as_error_of_once():
            return from_typed_json(result.value, self._classes)

    def spend(self, usd: float, what: str) -> Awaitable[None]:
        """Count money that was spent outside `ctx.llm`, such as on a search API, in the trace and the budget.

        It works in actions and tools, with or without `await`. Code that runs again after a crash or a failure, and
        names the same amount and purpose, is not counted again. An amount that goes over the budget ends the run.

        In a tool that fails and is retried, each attempt counts, unless the tool is a side effect.

        Args:
            usd: The amount in dollars, from 0 up.
            what: What it paid for.

        Raises:
            GoalwardError: `usd` is no such amount, or `what` is not text.
        """
        if isinstance(usd, bool) or not isinstance(usd, Real | Decimal) or not 0 <= float(usd) < math.inf:
            raise GoalwardError(f"ctx.spend takes an amount in dollars from 0 up, not {usd!r:.80}.")
        if not isinstance(what, str) or not what.strip():
            raise GoalwardError(f"ctx.spend takes the amount, and then text that says what for, not {what!r:.80}.")
        return _Started(self._backend.spend(float(usd), one_line(scrub(what))))


@dataclass(frozen=True)
class _Started:
    """Work that goes on whether or not it is awaited."""

    future: Future[None]

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.shield(asyncio.wrap_future(self.future)).__await__()


def _site_of(caller: FrameType) -> str:
    """Return what names a line of code: its text and not its number, which any deploy may change."""
    return f"{caller.f_code.co_name}: {linecache.getline(caller.f_code.co_filename, caller.f_lineno).strip()}"


@contextlib.contextmanager
def _as_error_of_once() -> Iterator[None]:
    try:
        yield
    except (Invalid, RecursionError) as error:
        raise GoalwardError(f"ctx.once: {error}.") from None


def _sleep_for(duration: object) -> Sleep:
    if isinstance(duration, datetime):
        if duration.utcoffset() is None:
            raise GoalwardError("ctx.sleep needs a datetime with a time zone, since workers may be in different ones.")
        length = (duration - datetime.now(UTC)).total_seconds()
    elif isinstance(duration, timedelta):
        length = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration
    else:
        raise GoalwardError(f"ctx.sleep takes seconds, a timedelta or a datetime, not {duration!r:.80}.")
    if not length <= MAX_SECONDS:
        raise GoalwardError(f"ctx.sleep can wait for up to ten years, not for {duration}.")
    return Sleep(until=duration) if isinstance(duration, datetime) else Sleep(seconds=max(0, length))


def _check_arrive_whole(tool: Tool, arguments: dict[str, Any], sent: dict[str, Any]) -> None:
    """Raise Invalid if the tool would get a parent class in place of an argument's own, without some of its fields."""
    try:
        read = tool.read_arguments(sent) if holds_records(arguments) else {}
    except Exception:  # The call itself reports arguments that do not fit.
        return
    for name in arguments.keys() & read.keys():
        check_no_field_is_lost(arguments[name], read[name], f'the argument "{name}"')
