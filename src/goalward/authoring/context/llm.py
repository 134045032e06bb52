"""Model calls, as an action makes them."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from goalward.authoring.context.backend import ContextBackend
from goalward.authoring.context.loop_errors import LoopInterrupted, TurnLimitReached
from goalward.authoring.context.structured import Shape, shape_of
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.tools.tool_interface import gather_tools
from goalward.core.attachment import Attachment
from goalward.core.awaiting import must_await
from goalward.core.copying import with_fields
from goalward.core.errors import (
    GoalwardError,
    InvalidOutput,
    ModelError,
)
from goalward.core.limits import SCHEMA_ATTEMPTS
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.models.faults import MODEL_ERRORS
from goalward.models.messages import read_message, read_prompt
from goalward.models.model import ModelChoice, declared_models, model_identities, model_names
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, RequestSpec, asking_again
from goalward.protocol.usage import Usage

T = TypeVar("T")
_NO_REASON = "it failed a check"
Prompt = str | Attachment | Sequence[str | Attachment | ChatMessage | Mapping[str, Any]]


@dataclass(frozen=True)
class Reply:
    """What `ctx.llm.chat` returns."""

    text: str
    """The model's final answer."""
    usage: Usage
    """The tokens and cost of all the requests that led to this reply."""
    messages: tuple[ChatMessage, ...]
    """The conversation, as any compaction has left it. Add a message and pass it as the next prompt to go on."""


class Llm:
    """An action's access to models, as `ctx.llm` and as `ctx.conversation`.

    Each request to a model is an activity of its own, and its reply is recorded. An action that starts again after a
    crash gets those replies back without paying for them again.
    """

    def __init__(self, backend: ContextBackend, in_conversation: bool = False) -> None:
        """Create the `llm` of a context.

        Args:
            backend: The connection to the run's workflow, which makes the calls.
            in_conversation: Whether this is `ctx.conversation`, whose calls follow and extend the history.
        """
        self._backend = backend
        self._in_conversation = in_conversation

    @must_await("ctx.llm.chat")
    async def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Iterable[Any] = (),
        model: ModelChoice | None = None,
        settings: Mapping[str, Any] | None = None,
        max_turns: int | None = None,
        max_tool_calls: int | None = None,
    ) -> Reply:
        """Ask a model, run the tools that it calls, and return its final reply.

        Args:
            prompt: Text, or a list of messages such as `{"role": "user", "content": "..."}`. Texts and
                `Attachment`s that stand together in the list are one user's message. To go on with a conversation,
                pass `reply.messages` and one more message.
            system: A system prompt, which is put first. It replaces the one that `system` put in `reply.messages`.
            tools: The `@tool` functions and `McpServer`s that the model may call.
            model: A name, a `Model`, or a list in which the later ones are fallbacks. By default, the run's.
            settings: Passed to the endpoint unchanged, such as `{"temperature": 0}`.
            max_turns: How many replies the model may give in this call. By default, the run's option.
            max_tool_calls: How many tool calls it may make in all. By default, the run's option.

        Returns:
            The text of the last reply, the usage of all requests, and the whole conversation.

        Raises:
            ModelError: The model gave no usable answer.
            TurnLimitReached: The model still called tools in its last reply.
            LoopInterrupted: The model made too many tool calls.
        """
        limits = {"max_turns": max_turns, "max_tool_calls": max_tool_calls}
        return await self._ask(_messages(prompt, system), tools, model, settings, limits, None)

    @must_await("ctx.llm.create")
    async def create(
        self,
        type: type[T],
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Iterable[Any] = (),
        model: ModelChoice | None = None,
        settings: Mapping[str, Any] | None = None,
        max_turns: int | None = None,
        max_tool_calls: int | None = None,
        check: Callable[[T], object] | None = None,
    ) -> T:
        """Ask a model for a value of a type, and return it validated.

        An answer that does not fit goes back to the model with the errors, for 3 tries in all. With tools, those tries
        come after a first answer that may use the tools, and are made without them.

        The model is also asked again if its answer holds two different values that both fit, repeats the schema, or has
        none of the type's fields. What it wrote before a `</think>` is never taken for the answer. With tools, the
        schema is only described in the prompt, since some servers drop tools when one is enforced.

        Args:
            type: Any type that pydantic can validate, such as a model class or `list[str]`.
            prompt: Text, or a list of messages such as `{"role": "user", "content": "..."}`. Texts and
                `Attachment`s that stand together in the list are one user's message.
            system: A system prompt, which is put first. It replaces the one that `system` put in `reply.messages`.
            tools: The `@tool` functions and `McpServer`s that the model may call.
            model: A name, a `Model`, or a list in which the later ones are fallbacks. By default, the run's.
            settings: Passed to the endpoint unchanged, such as `{"temperature": 0}`.
            max_turns: How many replies the model may give in one try. By default, the run's option.
            max_tool_calls: How many tool calls it may make in all. By default, the run's option.
            check: Judges a value that fits the type, and may be async. If it raises ValueError or returns False, the
                answer goes back to the model as one that does not fit.

        Raises:
            InvalidOutput: No answer fitted the type and passed the check.
            ModelError: The model gave no usable answer.
            TurnLimitReached: The model still called tools in its last reply.
            LoopInterrupted: The model made too many tool calls.
        """
        hint: Any = type
        if isinstance(hint, str):
            raise GoalwardError("ctx.llm.create takes the type first, then the prompt.")
        if check is not None and not callable(check):
            raise GoalwardError(f"check= takes a function of the value, not {check!r:.80}.")
        shape, messages = shape_of(hint), _messages(prompt, system)
        limits = {"max_turns": max_turns, "max_tool_calls": max_tool_calls}
        tools = _listed(tools)
        # A turn that offers tools cannot enforce the schema, so it does not count as a try.
        for _ in range(SCHEMA_ATTEMPTS + bool(tools)):
            reply = await self._ask(messages, tools, model, settings, limits, shape)
            try:
                value: T = shape.read(reply.text)
            except Invalid as error:
                problem: str | None = str(error)
            else:
                if (problem := await _objection(check, value)) is None:
                    return value
            messages, tools = [*reply.messages, asking_again(problem)], []
        raise InvalidOutput(f"the model gave no valid {shape.name} in {SCHEMA_ATTEMPTS} tries: {problem}")

    async def _ask(
        self,
        messages: list[ChatMessage],
        tools: Iterable[Any],
        model: ModelChoice | None,
        settings: Mapping[str, Any] | None,
        limits: dict[str, int | None],
        shape: Shape | None,
    ) -> Reply:
        """Have the workflow run one whole tool loop. Return its reply, or raise the error that matches its failure."""
        request = with_fields(
            await request_for(messages, _listed(tools), model, shape, settings),
            limits={name: limit for name, limit in limits.items() if limit is not None},
            purpose=("create" if shape else "chat") if self._in_conversation else None,
        )
        if any(tool.hands_to for tool in request.tools):
            raise GoalwardError("handoff is a tool of an agent with system=. In an action, use other.as_tool().")
        result, transcript = await self._backend.ask(request)
        marked = {message.text: message for message in messages if message.is_from_system_argument}
        transcript = [marked.get(one.text, one) if one.role == "system" else one for one in transcript]
        if failure := result.failure:
            if failure.kind == "turn_limit":
                raise TurnLimitReached(failure.message, transcript)
            if failure.kind == "interrupted":
                raise LoopInterrupted(failure.message, transcript)
            raise MODEL_ERRORS.get(failure.kind, ModelError)(failure.message, retryable=failure.model_fault == "outage")
        return Reply(transcript[-1].text, result.usage, tuple(transcript))


class ConversationLlm(Llm):
    """`ctx.conversation`: like `ctx.llm`, but the conversation so far goes in front of each prompt."""

    def __init__(self, backend: ContextBackend, id: str | None) -> None:
        """Create the `conversation` of a context.

        Args:
            backend: The connection to the run's workflow, which makes the calls.
            id: The conversation's id.
        """
        super().__init__(backend, in_conversation=True)
        self.id: str | None = id
        """The id that `Client.conversation` was given, also in a sub-run of a turn. None outside a conversation."""


async def request_for(
    messages: Sequence[ChatMessage],
    tools: Iterable[Any],
    model: ModelChoice | None,
    shape: Shape | None,
    settings: Mapping[str, Any] | None = None,
) -> AskModel:
    """Return the tool loop that the workflow is to run on these messages."""
    found, names = await gather_tools(tools), model_names(model)
    offer = RequestSpec(
        tools=tuple(tool.schema for tool in found),
        output_schema=shape.schema if shape else None,
        settings=dict(settings or {}),
    )
    return AskModel(
        messages=tuple(map(_unmarked, messages)),
        offer=offer,
        tools=tuple(tool.offer() for tool in found),
        models=names,
        declared_models=tuple(name for name in names if name in declared_models),
        model_identities=model_identities(model),
    )


async def _objection(check: Callable[[T], object] | None, value: T) -> str | None:
    """Return what the user's check has against a value, in words for the model, or None if it passes."""
    try:
        verdict = check(value) if check else None
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
    except ValueError as error:
        return one_line(scrub(str(error)), 2000).rstrip(".") or _NO_REASON
    return _NO_REASON if verdict is False else None


def _listed(tools: Any) -> list[Any]:
    return list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]


def _messages(prompt: Prompt, system: str | None) -> list[ChatMessage]:
    """Return a prompt as chat messages, with `system` first and in place of any that an earlier call put there."""
    if not isinstance(prompt, str | Attachment | list | tuple) or not prompt:
        raise GoalwardError(f"A prompt is a string or a list of messages, and not empty; got {type(prompt).__name__}.")
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str | Attachment) else prompt
    messages = read_prompt(given)
    if not system:
        return messages
    opening = read_message({"role": "system", "content": system, "is_from_system_argument": True})
    rest = [message for message in messages if not message.is_from_system_argument]
    return rest if rest[:1] == [_unmarked(opening)] else [opening, *rest]


def _unmarked(message: ChatMessage) -> ChatMessage:
    """Return the message as the run gets it. The mark must not change the hash by which a finished call is found."""
    return with_fields(message, is_from_system_argument=False) if message.is_from_system_argument else message
