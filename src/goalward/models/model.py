"""The interface between Goalward and any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Union

from goalward.errors import GoalwardError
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


class Model(ABC):
    """Implement `complete`. Goalward adds retries, limits, pricing and the journal."""

    def __init__(self, name: str, *, price: Price | None = None) -> None:
        self.name = name
        """What `model=` and the `model` option call it."""
        self.id = name
        """What traces and price lists call it."""
        self.price = price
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
    return [model for model in _listed(choice) if isinstance(model, Model)]


def model_names(choice: ModelChoice | None) -> tuple[str, ...]:
    declared_models.update({model.name: model for model in models_in(choice)})
    return tuple(model if isinstance(model, str) else model.name for model in _listed(choice))


def _listed(choice: ModelChoice | None) -> list[str | Model]:
    models = [] if choice is None else list(choice) if isinstance(choice, list | tuple) else [choice]
    if not all(isinstance(model, str | Model) for model in models):
        raise GoalwardError(f"model= takes a name, a goalward.models.Model, or a list of those; got {choice!r}.")
    return models  # type: ignore[return-value]
