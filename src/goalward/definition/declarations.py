"""Actions and goals as they were declared, each checked on its own."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import Any

from goalward.definition.callables import docstring_of
from goalward.definition.signature import Signature, read_signature
from goalward.errors import DefinitionError
from goalward.identity.origins import Origin, current_origin
from goalward.records.supervision import MAX_SECONDS, Escalate, Fail, Replan, Retry, Supervision
from goalward.serialization.messages import problem_with

Requirement = str | Callable[..., Any]
"""A flag's name, a typed function of messages that returns bool, or an Expression."""


def listed(value: Any) -> tuple[Any, ...]:
    """Return a value as a tuple, wrapping a single item. So `requires="paid"` means one flag, not four letters."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | type) else (value,)


def seconds(value: float | timedelta | None) -> float | None:
    return value.total_seconds() if isinstance(value, timedelta) else value


def is_duration(value: Any) -> bool:
    """Return whether a value can be a time-out: None, or seconds over 0 and up to MAX_SECONDS."""
    return value is None or (isinstance(value, int | float) and 0 < value <= MAX_SECONDS)


@dataclass(frozen=True)
class ActionDeclaration:
    """An action or a question, with the options that `Agent.action` describes. Creating one validates those options."""

    agent: str
    name: str
    function: Callable[..., Any]
    scope: Mapping[str, Any]
    """The local names at the place of the declaration, for resolving type hints that are strings."""
    cost: float = 1
    requires: tuple[Requirement, ...] = ()
    establishes: tuple[str, ...] = ()
    revokes: tuple[str, ...] = ()
    supervision: Supervision | None = None
    timeout: float | None = None
    max_runs: int = 1
    side_effect: bool = False
    idempotent: bool = True
    undo: Callable[..., Any] | None = None
    approval: bool | Callable[..., Any] = False
    answer_timeout: float | None = None
    """Seconds to wait for a person: an action's `approval_timeout`, or a question's `timeout`."""
    inputs: tuple[Any, ...] | None = None
    output: Any = ...
    """The type to use in place of the return hint. `...` means not given, since None means that it posts nothing."""
    is_question: bool = False
    origin: Origin = field(default_factory=current_origin)

    def __post_init__(self) -> None:
        flags = (*self.establishes, *self.revokes)
        generator = inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function)
        rules = [
            (
                callable(self.function) and not generator,
                "it must be a plain `def` or `async def`; options go by keyword",
            ),
            (
                0 < len(self.name) <= 200 and self.name != "<lambda>",
                "it needs a name of up to 200 characters; pass name=",
            ),
            (
                isinstance(self.cost, int | float) and math.isfinite(self.cost) and self.cost >= 0,
                f"the cost is {self.cost!r}; give it a finite cost of 0 or more",
            ),
            (
                isinstance(self.max_runs, int) and self.max_runs >= 1,
                f"max_runs is {self.max_runs!r}; make it 1 or more",
            ),
            (
                is_duration(self.timeout) and is_duration(self.answer_timeout),
                "a time-out must be over 0 seconds",
            ),
            (
                all(isinstance(flag, str) and flag for flag in flags),
                "establishes= and revokes= take names of flags",
            ),
            (
                not any(flag in self.revokes for flag in self.establishes),
                "it establishes and revokes one flag; keep one",
            ),
            (
                isinstance(self.supervision, Replan | Retry | Fail | Escalate | None),
                f"supervision= takes Replan(), Retry(...), Fail() or Escalate(), not {self.supervision!r}",
            ),
            (self.idempotent or self.side_effect, "idempotent=False is for side effects; add side_effect=True"),
            (self.undo is None or callable(self.undo), "undo= takes a function"),
            (self.undo is None or self.side_effect, "only side effects are undone; add side_effect=True"),
            (
                isinstance(self.approval, bool) or callable(self.approval),
                "approval= takes True or a predicate",
            ),
            (
                self.is_question or self.approval or not self.answer_timeout,
                "approval_timeout= needs approval=",
            ),
            (
                not self.is_question or isinstance(self.output, type),
                "a question's answer must be one message class",
            ),
        ]
        for holds, mend in rules:
            if not holds:
                raise DefinitionError(f"{self.label}: {mend}.")

    @property
    def label(self) -> str:
        """The words that name this action at the start of an error message."""
        return f'{self.agent}: action "{self.name}"'

    @property
    def description(self) -> str:
        """The first paragraph of the function's docstring, on one line."""
        return " ".join(docstring_of(self.function).split("\n\n")[0].split())

    @cached_property
    def signature(self) -> Signature:
        """What the function takes and returns. It is read on first use, since a hint may name a class defined later."""
        return read_signature(self.function, self.label, self.scope, self.inputs, self.output)

    @cached_property
    def undo_signature(self) -> Signature | None:
        """What the undo takes, or None if there is none. It may require only the action's inputs and output."""
        if self.undo is None:
            return None
        signature = read_signature(self.undo, f"{self.label}: its undo", self.scope, output=None)
        for parameter in signature.parameters:
            if not parameter.optional and not any(issubclass(c, parameter.classes) for c in self.signature.classes):
                raise DefinitionError(
                    f'{self.label}: its undo takes "{parameter.name}", but gets only the action\'s inputs and output.'
                )
        return signature


@dataclass(frozen=True)
class GoalDeclaration:
    """A goal, with the arguments that `Agent.goal` describes. Creating one validates them."""

    agent: str
    name: str
    type: type | None
    requires: tuple[Requirement, ...]
    scope: Mapping[str, Any]
    origin: Origin = field(default_factory=current_origin)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise DefinitionError(f'{self.agent}: a goal takes a name, then a type: agent.goal("done", Report).')
        if self.type is None and not self.requires:
            raise DefinitionError(f"{self.label}: give it a message type, or requires=.")
        if self.type is not None and (problem := problem_with(self.type)):
            raise DefinitionError(f"{self.label}: {problem}.")

    @property
    def label(self) -> str:
        """The words that name this goal at the start of an error message."""
        return f'{self.agent}: goal "{self.name}"'


def made_from(declaration: ActionDeclaration | GoalDeclaration) -> tuple[object, ...]:
    """Return all that decides how an action or a goal behaves."""
    values = (getattr(declaration, one.name) for one in fields(declaration) if one.name not in ("scope", "origin"))
    return tuple(repr(value) if isinstance(value, Replan | Retry | Fail | Escalate) else value for value in values)
