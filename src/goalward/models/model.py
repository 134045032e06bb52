"""The interface between Goalward and any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Union

from goalward.core.errors import DefinitionError, GoalwardError
from goalward.identity.registry import Registry
from goalward.models.hosts import provider_at
from goalward.models.text_mapping import map_call, map_message, map_string
from goalward.protocol.chat import ChatMessage, ToolCall, ToolSchema
from goalward.protocol.identity import Identity
from goalward.protocol.usage import Price

declared_models: Registry["Model"] = Registry(
    lambda model: f'Two models are named "{model.name}". Give one of them another name=.',
    lambda model: model._made_from(),
)
"""The models declared in this process, by name. Runs name their models, and workers look the names up here."""


@dataclass(frozen=True)
class ModelRequest:
    """One request to a model, as `Model.complete` receives it.

    It is a frozen dataclass. To change one, as in a hook or in a model that wraps another, make a copy: `map_text` and
    `with_model` return one, and `dataclasses.replace(request, settings={**request.settings, "temperature": 0})` changes
    any other field. A copy keeps `on_text` and `max_output_tokens`, which a request that you build anew would lose.

    A hook may not set `max_output_tokens`, which is the budget's. Put a limit of your own into `settings`.
    """

    messages: Sequence[ChatMessage]
    """The conversation so far, oldest first."""
    tools: Sequence[ToolSchema] = ()
    """The tools that the model may call."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that the final answer must fit, if any. Goalward validates it; a model need only try."""
    max_output_tokens: int | None = None
    """The output tokens that the rest of the budget pays for, or None. Pass it on, or the budget will not hold."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The caller's settings for the endpoint, such as `{"temperature": 0}`."""
    on_text: Callable[[str], None] = lambda text: None
    """Call it with each new piece of text, to show the reply while it is written."""
    model: str | None = None
    """In a hook, the name of the model that is to get it. None if none is configured."""

    def map_text(self, change: Callable[[str], str]) -> "ModelRequest":
        """Return the request with a function applied to all its text.

        That is the messages, the tools' results, the strings in the calls' arguments, text files, and files' names. It
        is not the content of images and PDFs, or the model's own opaque reasoning.

        Args:
            change: Takes a text, and returns the text to send.
        """
        return replace(self, messages=[map_message(message, change) for message in self.messages])

    def with_model(self, model: "str | Model") -> "ModelRequest":
        """Return the request for another model.

        Args:
            model: Its name, or a `Model` that is declared at module level.
        """
        return replace(self, model=model.name if isinstance(model, Model) else model)


@dataclass(frozen=True)
class ModelResponse:
    """A model's reply, as `Model.complete` returns it. A token count of None means unknown.

    It is a frozen dataclass, so change one with `map_text` or `dataclasses.replace`.
    """

    text: str = ""
    """The text of the reply, or "" for none."""
    tool_calls: Sequence[ToolCall] = ()
    """The tool calls that the model asks for."""
    finish: Literal["stop", "length", "refusal", "empty"] = "stop"
    """How the reply ended.

    - "stop": it is complete, with or without tool calls.
    - "length": it was cut off at the output limit.
    - "refusal": the model or a content filter declined.
    - "empty": no whole reply came, so Goalward retries the request.
    """
    input_tokens: int | None = None
    """The tokens of the prompt, including cached ones."""
    output_tokens: int | None = None
    """The tokens of the reply, including reasoning."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that the provider read from its cache."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was spent on reasoning."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Opaque data, such as reasoning. It is kept on this message for later requests to the same model."""
    cache_write_tokens: int | None = None
    """The part of `input_tokens` that the provider wrote to its cache."""
    long_cache_write_tokens: int | None = None
    """The part of `cache_write_tokens` that is kept for an hour, which has a higher list price."""
    tier: str | None = None
    """The service tier that answered, such as "flex", "priority" or "fast". None stands for the one asked for."""
    files: Sequence[str] = ()
    """The media types of any files in the reply. Goalward takes only text and tool calls, and says what it left out."""

    def map_text(self, change: Callable[[str], str]) -> "ModelResponse":
        """Return the reply with a function applied to its text, and to the strings in its calls' arguments.

        Args:
            change: Takes a text, and returns the text to keep.
        """
        calls = [map_call(call, change) for call in self.tool_calls]
        return replace(self, text=map_string(self.text, change), tool_calls=calls)

    def __post_init__(self) -> None:
        """Validate the fields, so that a mistake in a user's model is reported at the line that made it."""
        if not isinstance(self.text, str):
            raise GoalwardError(f'ModelResponse: text must be a string, "" for none; got {type(self.text).__name__}.')
        if not isinstance(self.tool_calls, list | tuple) or not all(isinstance(c, ToolCall) for c in self.tool_calls):
            raise GoalwardError("ModelResponse: tool_calls must be a list of goalward.models.ToolCall.")
        if self.finish not in ("stop", "length", "refusal", "empty"):
            raise GoalwardError(
                f'ModelResponse: finish is "stop", "length", "refusal" or "empty", not {self.finish!r}.'
            )
        counts = (self.input_tokens, self.output_tokens, self.cached_tokens, self.reasoning_tokens)
        writes = (self.cache_write_tokens, self.long_cache_write_tokens)
        if not all(count is None or (isinstance(count, int) and count >= 0) for count in counts + writes):
            raise GoalwardError("ModelResponse: a token count is a whole number from 0 up, or None if it is unknown.")


class Model(ABC):
    """The base class of all models. To add your own, implement `complete`.

    Goalward adds retries, limits and pricing, and records each reply so that it is not paid for twice.
    """

    takes_attachments = False
    """Set this if `complete` sends attachments to the model. Otherwise a prompt that has any is refused."""
    context_window: int | None = None
    """How many tokens the model takes. By default, its listed window if one is known, or what a refusal reveals."""
    _is_shared: ClassVar[bool] = True

    def __init__(self, name: str, *, price: Price | None = None) -> None:
        """Create the model, and register it under its name. Do so at module level, so that every worker finds it.

        Args:
            name: The name by which `model=` and the `model` run option choose it. Each model needs its own.
            price: Its price in dollars per million tokens. By default, its list price if one is known. The `prices` run
                option overrides both.
        """
        self.name: str = name
        """The name by which `model=` and the `model` run option choose it."""
        self.id = name
        """The name that traces show and that price lists are searched for."""
        self.price = price
        """The price that the model was declared with, or None to use its list price."""
        if self._is_shared:
            declared_models.add(name, self)

    @property
    def base_url(self) -> str | None:
        """The URL at which the model is hosted, or None. It decides which provider's list price applies."""
        return None

    @abstractmethod
    async def complete(self, request: ModelRequest) -> ModelResponse:
        """Send one request to the model and return its reply. Do not retry: Goalward does.

        Args:
            request: The conversation, and the tools, schema and limits that apply to the reply.

        Raises:
            ModelError: The request failed. Set `retryable=True` if another try may work.
        """

    def _otel_provider_name(self) -> str:
        """Return OpenTelemetry's name for whoever runs the model."""
        return provider_at(self.base_url) or "custom"

    def _tier_for(self, request: ModelRequest) -> str | None:
        """Return the service tier that the request asks for, which may have prices of its own."""
        return None

    def _lowest_output_cap(self) -> int:
        """Return the lowest output cap that the endpoint takes."""
        return 1

    def _made_from(self) -> object:
        """Return all that decides how the model behaves. By default that is unknown, so no other model is like it."""
        return self


ModelChoice = Union[str, Model, Sequence[str | Model]]  # noqa: UP007
"""A model or its name, or a list of those in which the later ones are fallbacks."""


def models_in(choice: ModelChoice | None) -> list[Model]:
    """Return the `Model` objects in a choice, skipping plain names. Raises DefinitionError if two share a name."""
    by_name: dict[str, Model] = {}
    for model in _listed(choice):
        # Runs know a model by its name alone, so one of two models with the same name would never be used.
        if isinstance(model, Model) and by_name.setdefault(model.name, model) is not model:
            raise DefinitionError(f'Two models are named "{model.name}". Give one of them another name=.')
    return list(by_name.values())


def model_names(choice: ModelChoice | None) -> tuple[str, ...]:
    """Return the names of the models in a choice, in order, and register its `Model` objects under those names."""
    for model in models_in(choice):
        declared_models.add(model.name, model)
    return tuple(model if isinstance(model, str) else model.name for model in _listed(choice))


def model_identities(choice: ModelChoice | None) -> dict[str, Identity]:
    """Return the identities of the `Model` objects in a choice, by name."""
    return {model.name: declared_models.identify(model.name, model) for model in models_in(choice)}


def _listed(choice: ModelChoice | None) -> list[str | Model]:
    """Return a choice as a list. Raises GoalwardError if it holds anything but names and models."""
    models = [] if choice is None else list(choice) if isinstance(choice, list | tuple) else [choice]
    if not all(isinstance(model, str | Model) for model in models):
        raise GoalwardError(f"model= takes a name, a goalward.models.Model, or a list of those; got {choice!r}.")
    return models  # type: ignore[return-value]
