"""Actions and goals as they were declared, each checked on its own."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, get_origin

from goalward.authoring.definition.callables import docstring_of
from goalward.authoring.definition.signature import Signature, read_signature
from goalward.authoring.serialization.list_types import list_of
from goalward.authoring.serialization.message_types import problem_with
from goalward.core.errors import DefinitionError
from goalward.core.limits import MAX_ITEMS_AT_ONCE
from goalward.identity.origins import Origin, current_origin
from goalward.protocol.supervision import MAX_SECONDS, Escalate, Fail, Replan, Retry, Supervision

Requirement = str | Callable[..., Any]
"""A flag's name, a typed function of messages that returns bool, or an Expression."""


_ANSWER = "a question's answer"


def listed(value: Any) -> tuple[Any, ...]:
    """Return a value as a tuple, wrapping a single item. So `requires="paid"` means one flag, not four letters."""
    is_one = isinstance(value, str | type) or get_origin(value) is not None or not isinstance(value, Iterable)
    return (value,) if is_one else tuple(value)


def seconds(value: float | timedelta | None) -> float | None:
    return value.total_seconds() if isinstance(value, timedelta) else value


def is_duration(value: Any) -> bool:
    """Return whether a value can be a time-out: None, or seconds over 0 and up to MAX_SECONDS."""
    return value is None or (isinstance(value, int | float) and 0 < value <= MAX_SECONDS)


def _needs_no_arguments(cls: Any) -> bool:
    try:
        return isinstance(cls, type) and isinstance(cls(), cls)
    except Exception:
        return False


@dataclass(frozen=True)
class ActionDeclaration:
    """An action, a question or a wait, with the options that `Agent` describes. Creating one validates them."""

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
    idempotent: bool | None = None
    undo: Callable[..., Any] | None = None
    approval: bool | Callable[..., Any] = False
    answer_timeout: float | None = None
    """Seconds to wait: an action's `approval_timeout`, or a question's or wait's `timeout`."""
    inputs: tuple[Any, ...] | None = None
    output: Any = ...
    """The type to use in place of the return hint. `...` means not given, since None means that it posts nothing."""
    is_question: bool = False
    """True for a question and for a wait: the function returns only a text, and the output comes from outside."""
    is_wait: bool = False
    otherwise: Any = None
    each: Any = None
    at_once: int | None = None
    tolerate: int = 0
    on_denial: str = "end_run"
    untrusted: bool = False
    outbound: bool = False
    safe_if: tuple[Callable[..., Any], ...] = ()
    origin: Origin = field(default_factory=current_origin)

    def __post_init__(self) -> None:
        can_do_harm = self.side_effect or self.outbound
        may_ask = self.approval or can_do_harm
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
                "a time-out must be over 0 seconds, as a number or a timedelta",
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
            (isinstance(self.idempotent, bool | None), "idempotent= takes True or False"),
            (
                self.idempotent is not False or self.side_effect,
                "idempotent=False is for side effects; add side_effect=True",
            ),
            (
                self.on_denial == "end_run" or (self.on_denial == "skip" and self.each and may_ask),
                'on_denial= is "end_run", or "skip" for an action that has each= and approval= or a side effect',
            ),
            (
                isinstance(self.untrusted, bool) and isinstance(self.outbound, bool),
                "untrusted= and outbound= take True or False",
            ),
            (all(map(callable, self.safe_if)), "safe_if= takes predicates"),
            (can_do_harm or not self.safe_if, "safe_if= needs side_effect=True or outbound=True"),
            (self.undo is None or callable(self.undo), "undo= takes a function"),
            (self.undo is None or self.side_effect, "only side effects are undone; add side_effect=True"),
            (
                isinstance(self.approval, bool) or callable(self.approval),
                "approval= takes True or a predicate",
            ),
            (
                self.is_question or may_ask or not self.answer_timeout,
                "approval_timeout= needs approval=",
            ),
            (
                not self.is_question or isinstance(self.output, type),
                f"{'what it waits for' if self.is_wait else _ANSWER} must be one message class",
            ),
            (self.otherwise is None or self.answer_timeout, "otherwise= is what a time-out posts; add timeout="),
            (
                self.otherwise is None or _needs_no_arguments(self.otherwise),
                "otherwise= takes a message class that needs no arguments, such as `class Late(BaseModel): pass`",
            ),
            (self.otherwise is None or self.otherwise is not self.output, "otherwise= needs a class of its own"),
            (self.each is None or isinstance(self.each, type), "each= takes the class of the list's items"),
            (self.each or (self.at_once is None and not self.tolerate), "at_once= and tolerate= need each="),
            (
                self.at_once is None or (type(self.at_once) is int and 1 <= self.at_once <= MAX_ITEMS_AT_ONCE),
                f"at_once is {self.at_once!r}; make it 1 to {MAX_ITEMS_AT_ONCE:,}",
            ),
            (
                type(self.tolerate) is int and self.tolerate >= 0,
                f"tolerate is {self.tolerate!r}; make it a number of items, 0 or more",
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
        signature = read_signature(self.function, self.label, self.scope, self.inputs, self.output)
        if self.otherwise and (problem := problem_with(self.otherwise)):
            raise DefinitionError(f"{self.label}: otherwise=: {problem}.")
        return replace(signature, outputs=(*signature.outputs, self.otherwise)) if self.otherwise else signature

    @cached_property
    def step_signature(self) -> Signature:
        """What a whole step takes and gives. With `each=`, that is lists where the function has one item."""
        signature = self.signature
        if self.each is None:
            return signature
        name, results = self.each.__name__, [cls for cls in signature.outputs if cls]
        item = next((p for p in signature.parameters if p.classes == (self.each,) and not p.optional), None)
        if item is None:
            raise DefinitionError(f"{self.label}: each={name} needs a parameter that takes one {name}.")
        if len(results) > 1:
            raise DefinitionError(f"{self.label}: with each=, return one class, since the results make one list.")
        whole = replace(item, classes=(list_of(self.each),))
        parameters = tuple(whole if parameter is item else parameter for parameter in signature.parameters)
        return replace(signature, parameters=parameters, outputs=(list_of(results[0]) if results else None,))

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
    description: str = ""
    origin: Origin = field(default_factory=current_origin)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise DefinitionError(f'{self.agent}: a goal takes a name, then a type: agent.goal("done", Report).')
        if not isinstance(self.description, str):
            raise DefinitionError(f"{self.label}: description= takes text, not {type(self.description).__name__}.")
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
