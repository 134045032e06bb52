"""Reads what a function takes and returns from its type hints."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from goalward.authoring.definition.callables import function_behind, open_parameters
from goalward.authoring.serialization.list_types import as_class
from goalward.authoring.serialization.message_types import message_type, problem_with
from goalward.authoring.serialization.validation import Invalid
from goalward.core.errors import DefinitionError
from goalward.planning import Slot
from goalward.protocol.manifest import Message


class BaseContext:
    """The base class of `Context`, by which signatures recognise a context parameter without importing it."""


class Unresolved(DefinitionError):
    """A type hint names something that is not defined, perhaps because it comes further down the file."""


@dataclass(frozen=True)
class Parameter:
    """A parameter that takes a message."""

    name: str
    classes: tuple[type, ...]
    """The classes that it accepts. There are several if its hint is a union."""
    optional: bool
    """Whether the function can run without the message, because the hint allows None or there is a default."""
    positional: bool = False
    has_default: bool = False

    @property
    def slot(self) -> Slot:
        """The parameter as the planner sees it, with class names in place of classes."""
        return Slot(self.name, tuple(cls.__name__ for cls in self.classes), self.optional)


@dataclass(frozen=True)
class Signature:
    """The messages that an action, an undo or a predicate takes and returns."""

    function: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    context: str | None
    """The name of the parameter that takes the `Context`, if there is one."""
    outputs: tuple[type | None, ...]
    """The classes that it may return. None among them means that it may return nothing."""

    @property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(parameter.slot for parameter in self.parameters)

    @property
    def classes(self) -> list[type]:
        """Every message class that it takes or returns."""
        return [*(cls for p in self.parameters for cls in p.classes), *(cls for cls in self.outputs if cls)]

    def call(
        self, messages: Sequence[Message], known: Mapping[str, type], context: BaseContext | None
    ) -> Callable[[], Any]:
        """Bind messages to the parameters, and return a callable with no arguments that runs the function.

        Each parameter gets a fresh copy of the last message that fits its type. Names play no part, so a deploy may
        rename a parameter while runs are open.

        Args:
            messages: The stored messages to choose from.
            known: The agent's message classes, by name.
            context: The value for the context parameter, if there is one.

        Raises:
            Invalid: No message fits a required parameter.
        """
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
    """Return the resolved type hints of a function, a `functools.partial` or a callable object.

    Args:
        function: The callable.
        label: The words that name it in an error message.
        scope: Local names that hints may use, from `caller_scope`.
        extras: Whether to keep `Annotated` metadata.

    Raises:
        Unresolved: A hint names something that is not defined.
    """
    try:
        return typing.get_type_hints(function_behind(function), localns=dict(scope) or None, include_extras=extras)
    except NameError as error:
        raise Unresolved(f"{label}: a type hint cannot be resolved ({error}). Import it at run time.") from None


def is_context(name: str, hint: Any) -> bool:
    """Return whether a parameter takes the `Context`: its hint says so, or it has no hint and is named `ctx`."""
    if hint is None:
        return name == "ctx"
    classes = (typing.get_origin(one) or one for one in (hint, *typing.get_args(hint)))
    return any(isinstance(cls, type) and issubclass(cls, BaseContext) for cls in classes)


def read_signature(
    function: Callable[..., Any],
    label: str,
    scope: Mapping[str, Any],
    inputs: Sequence[Any] | None = None,
    output: Any = ...,
) -> Signature:
    """Read which messages a function takes and returns.

    Args:
        function: The action, undo or predicate.
        label: The words that name it in an error message.
        scope: Local names that hints may use, from `caller_scope`.
        inputs: Types to use in place of the parameters' hints, or None to use the hints.
        output: A type to use in place of the return hint, None for no output, or `...` to use the hint.

    Raises:
        DefinitionError: A hint is missing or is no message type, or two parameters take the same type.
    """
    hints = hints_of(function, label, scope)
    declared = open_parameters(function)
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
    """Return the parameters for the types listed in `inputs=`, matched in order to the function's own or to `*args`."""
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
    """Return the message classes in a hint, which may be a union, and whether the hint also allows None."""
    members = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    classes = tuple(as_class(member) for member in members if member not in (None, type(None)))
    for cls in classes:
        if problem := problem_with(cls):
            raise DefinitionError(f"{label}: {problem}.")
    return classes, len(classes) < len(members)


def caller_scope(depth: int = 2) -> dict[str, Any]:
    """Return the local names of the code `depth` frames up, which by default is the code that applies a decorator.

    A hint that is a string needs them to find a class defined inside a function. At module level the result is empty,
    since hints are resolved against the module's globals anyway.
    """
    frame = sys._getframe(depth)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
