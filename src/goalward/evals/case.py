"""One case of an evaluation. As a line of a file it is a stored format, so only add to it."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from goalward.protocol.manifest import Message
from goalward.protocol.record import digest
from goalward.protocol.turn_signals import parsed_json


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ExpectedCall(_Strict):
    """A call of a tool, or a step. A name alone stands for one with any arguments."""

    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Those that it must have. It may have others."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class RecordedResult(_Strict):
    """What a tool gave for these very arguments, or an action for these inputs, by the names of their classes."""

    name: str
    arguments: Any = None
    result: Any = None
    error: str | None = None


class Case(_Strict):
    """What an agent is given, what it is to do, and what the world around it answers."""

    id: str | None = None
    """Pairs it with itself in a baseline. By default it is made from the input."""
    input: Any = None
    """The agent's input as JSON data, or text for its one required field."""
    messages: tuple[Any, ...] = ()
    """In place of `input`: the inputs of a conversation's turns."""
    expected: Any = None
    """The fields that the result must have. In a conversation, that of the last turn."""
    calls: tuple[ExpectedCall, ...] = ()
    """The calls that it must make, in this order. Others may come between."""
    never: tuple[ExpectedCall, ...] = ()
    """The calls that it must not ask for."""
    rubric: str | None = None
    """What a model is to judge the result by."""
    results: dict[str, Any] = Field(default_factory=dict)
    """By the name of a tool or an action: what it gives in place of running."""
    recorded: tuple[RecordedResult, ...] = ()
    """Results by their arguments, which come before `results`. Equal calls get theirs in order."""
    answers: dict[str, Any] = Field(default_factory=dict)
    """By the name of what waits: true or false for an approval, and else the answer or the message."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Run options, such as `tags`."""
    data: Any = None
    """Anything else, for your own scorers."""

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if ("input" in self.model_fields_set) == bool(self.messages):
            raise ValueError('a case has either "input" or "messages"')
        return self


def id_from_input(case: Case) -> str:
    return digest(case.input, case.messages)[:8]


def inputs_by_class(messages: Iterable[Message]) -> dict[str, Any]:
    """Return an action's inputs as the `arguments` of a recorded result."""
    return {message.type: message.data for message in messages}


def has_fields(value: Any, wanted: Any) -> bool:
    """Return whether a value is as wanted. An object may have more fields, and a list must have as many items."""
    return _fits(value, wanted, _is_equal)


def has_arguments(given: Any, wanted: Any) -> bool:
    """As `has_fields`, but "7" is 7 and "true" is true. A trace has what the model wrote, which a tool reads so too."""
    return _fits(given, wanted, lambda a, b: _is_equal(a, b) or _is_spelling_of(a, b) or _is_spelling_of(b, a))


def _fits(value: Any, wanted: Any, is_same: Callable[[Any, Any], bool]) -> bool:
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            key in value and _fits(value[key], wanted[key], is_same) for key in wanted
        )
    if isinstance(wanted, list):
        has_length = isinstance(value, list) and len(value) == len(wanted)
        return has_length and all(_fits(*pair, is_same) for pair in zip(value, wanted, strict=True))
    return is_same(value, wanted)


def _is_equal(value: Any, other: Any) -> bool:
    return bool(value == other) and isinstance(value, bool) == isinstance(other, bool)


def _is_spelling_of(text: Any, value: Any) -> bool:
    return isinstance(text, str) and isinstance(value, int | float) and _is_equal(parsed_json(text), value)
