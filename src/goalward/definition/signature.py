"""Reads what a function takes and returns from its type hints."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from goalward.errors import DefinitionError
from goalward.planning import Slot
from goalward.records.manifest import Message
from goalward.serialization.messages import message_type, problem_with
from goalward.serialization.validation import Invalid

_WRAP_IT = "use a pydantic model or a dataclass"


class BaseContext:
    """The base class of `Context`, by which signatures recognise a context parameter without importing it."""


class Unresolved(DefinitionError):
    """A hint names something that does not exist, or not yet."""


@dataclass(frozen=True)
class Parameter:
    name: str
    classes: tuple[type, ...]
    optional: bool
    positional: bool = False
    has_default: bool = False

    @property
    def slot(self) -> Slot:
        return Slot(self.name, tuple(cls.__name__ for cls in self.classes), self.optional)


@dataclass(frozen=True)
class Signature:
    function: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    context: str | None
    outputs: tuple[type | None, ...]

    @property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(parameter.slot for parameter in self.parameters)

    @property
    def classes(self) -> list[type]:
        return [*(cls for p in self.parameters for cls in p.classes), *(cls for cls in self.outputs if cls)]

    def call(
        self, messages: Sequence[Message], known: Mapping[str, type], context: BaseContext | None
    ) -> Callable[[], Any]:
        """Bind by type, not by name, so that a deploy may rename a parameter."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {self.context: context} if self.context else {}
        for parameter in self.parameters:
            fitting = [m for m in messages if m.type in known and issubclass(known[m.type], parameter.classes)]
            if not fitting and not parameter.optional:
                raise Invalid(f"it needs {' | '.join(parameter.slot.types)}, which this run does not give it")
            value = message_type(known[fitting[-1].type]).decode(fitting[-1].data) if fitting else None
            if parameter.positional:
                args.append(value)
            elif fitting or not parameter.has_default:
                kwargs[parameter.name] = value
        return lambda: self.function(*args, **kwargs)


def hints_of(
    function: Callable[..., Any], label: str, scope: Mapping[str, Any], extras: bool = False
) -> dict[str, Any]:
    target = function if inspect.isroutine(function) else getattr(function, "func", type(function).__call__)
    try:
        return typing.get_type_hints(target, localns=dict(scope) or None, include_extras=extras)
    except NameError as error:
        raise Unresolved(f"{label}: a type hint cannot be resolved ({error}). Import it at run time.") from None


def is_context(name: str, hint: Any) -> bool:
    if hint is None:
        return name == "ctx"
    return any(isinstance(cls, type) and issubclass(cls, BaseContext) for cls in (hint, *typing.get_args(hint)))


def read_signature(
    function: Callable[..., Any],
    label: str,
    scope: Mapping[str, Any],
    inputs: Sequence[Any] | None = None,
    output: Any = ...,
) -> Signature:
    """`inputs` and `output` stand in for the hints."""
    hints = hints_of(function, label, scope)
    declared = inspect.signature(function).parameters.values()
    context = next((p.name for p in declared if is_context(p.name, hints.get(p.name))), None)
    others = [p for p in declared if p.name != context]
    if inputs is not None:
        parameters = _given(function, label, inputs, others, context)
    else:
        parameters = []
        for p in others:
            if p.name not in hints or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                raise DefinitionError(
                    f'{label}: the parameter "{p.name}" has no type hint. Say which message it takes.'
                )
            default = p.default is not p.empty
            classes, optional = _classes(hints[p.name], f'{label}: the parameter "{p.name}"')
            parameters.append(Parameter(p.name, classes, optional or default, p.kind is p.POSITIONAL_ONLY, default))
    seen: set[tuple[type, ...]] = set()
    for parameter in parameters:
        if parameter.classes in seen:
            name = parameter.classes[0].__name__
            raise DefinitionError(
                f"{label}: two parameters take {name}. Keep one; ctx.mailbox.all({name}) has the rest."
            )
        seen.add(parameter.classes)
    if output is ... and "return" not in hints:
        raise DefinitionError(
            f"{label}: there is no return type hint. Add `-> Message`, or `-> None` if it only sets flags."
        )
    classes, nothing = _classes(hints["return"] if output is ... else output, f"{label}: the return type")
    return Signature(function, tuple(parameters), context, (*classes, *([None] if nothing else [])))


def _given(
    function: Callable[..., Any],
    label: str,
    inputs: Sequence[Any],
    others: list[inspect.Parameter],
    context: str | None,
) -> list[Parameter]:
    spread = any(p.kind is p.VAR_POSITIONAL for p in others)
    names = [f"input_{n}" for n in range(len(inputs))] if spread else [p.name for p in others][: len(inputs)]
    positional = spread or any(p.kind is p.POSITIONAL_ONLY for p in others)
    try:
        keywords = dict.fromkeys([context] if context else []) | ({} if positional else dict.fromkeys(names))
        inspect.signature(function).bind(*(inputs if positional else ()), **keywords)
        pairs = list(zip(names, inputs, strict=True))
    except (TypeError, ValueError):
        raise DefinitionError(
            f"{label}: the function cannot take the {len(inputs)} messages that inputs= lists."
        ) from None
    return [Parameter(name, *_classes(hint, f"{label}: inputs="), positional) for name, hint in pairs]


def _classes(hint: Any, label: str) -> tuple[tuple[type, ...], bool]:
    members = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    classes = tuple(member for member in members if member not in (None, type(None)))
    for cls in classes:
        if problem := problem_with(cls):
            raise DefinitionError(f"{label}: {problem}; {_WRAP_IT}.")
    return classes, len(classes) < len(members)


def caller_scope(depth: int = 2) -> dict[str, Any]:
    """The names where a decorator stands, for hints that are strings and name local classes."""
    frame = sys._getframe(depth)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
