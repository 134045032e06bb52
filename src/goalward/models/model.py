"""The interface between Goalward and any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Union

from goalward.errors import DefinitionError, GoalwardError
from goalward.records.chat import ChatMessage, ToolCall, ToolSchema
from goalward.records.usage import Price

declared_models: dict[str, "Model"] = {}
"""Every model of this process. Runs name their models, and workers look the names up here."""


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolSchema] = ()
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that the final answer must fit. Goalward validates it; a model need only try."""
    max_output_tokens: int | None = None
    """Set under a budget: what the rest of it buys."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    on_text: Callable[[str], None] = lambda text: None
    """Call it with each new piece of text, to show the reply while it is written."""


@dataclass(frozen=True)
class ModelResponse:
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    finish: Literal["stop", "length", "refusal", "empty"] = "stop"
    input_tokens: int | None = None
    """None means unknown, for each of the counts."""
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Opaque data that comes back on this message in later turns with the same model."""

    def __post_init__(self) -> None:
        """Checked here, so that a mistake in a user's model is reported at its own line."""
        if not isinstance(self.text, str):
            raise GoalwardError(f'ModelResponse: text must be a string, "" for none; got {type(self.text).__name__}.')
        if not isinstance(self.tool_calls, list | tuple) or not all(isinstance(c, ToolCall) for c in self.tool_calls):
            raise GoalwardError("ModelResponse: tool_calls must be a list of goalward.models.ToolCall.")
        if self.finish not in ("stop", "length", "refusal", "empty"):
            raise GoalwardError(
                f'ModelResponse: finish is "stop", "length", "refusal" or "empty", not {self.finish!r}.'
            )
        counts = (self.input_tokens, self.output_tokens, self.cached_tokens, self.reasoning_tokens)
        if not all(count is None or (isinstance(count, int) and count >= 0) for count in counts):
            raise GoalwardError("ModelResponse: a token count is a whole number from 0 up, or None if it is unknown.")


class Model(ABC):
    """Implement `complete`. Goalward adds retries, limits, pricing and the journal."""

    _is_shared: ClassVar[bool] = True

    def __init__(self, name: str, *, price: Price | None = None) -> None:
        self.name = name
        """What `model=` and the `model` option call it."""
        self.id = name
        """What traces and price lists call it."""
        self.price = price
        if self._is_shared:
            declared_models[name] = self

    @property
    def base_url(self) -> str | None:
        """Where it is hosted, which decides its list price."""
        return None

    @abstractmethod
    async def complete(self, request: ModelRequest) -> ModelResponse:
        """One request and no retries. Raise ModelError, with `retryable=True` if another try may work."""


ModelChoice = Union[str, Model, Sequence[str | Model]]  # noqa: UP007
"""A model, or a list of it and its fallbacks."""


def models_in(choice: ModelChoice | None) -> list[Model]:
    by_name: dict[str, Model] = {}
    for model in _listed(choice):
        # Runs know a model by its name alone, so a namesake would never be reached.
        if isinstance(model, Model) and by_name.setdefault(model.name, model) is not model:
            raise DefinitionError(f'Two models are named "{model.name}". Give one of them another name=.')
    return list(by_name.values())


def model_names(choice: ModelChoice | None) -> tuple[str, ...]:
    declared_models.update({model.name: model for model in models_in(choice)})
    return tuple(model if isinstance(model, str) else model.name for model in _listed(choice))


def _listed(choice: ModelChoice | None) -> list[str | Model]:
    models = [] if choice is None else list(choice) if isinstance(choice, list | tuple) else [choice]
    if not all(isinstance(model, str | Model) for model in models):
        raise GoalwardError(f"model= takes a name, a goalward.models.Model, or a list of those; got {choice!r}.")
    return models  # type: ignore[return-value]
