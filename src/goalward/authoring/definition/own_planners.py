"""An agent's own planners and belief derivers, and which of them a run uses.

`Agent(planner=...)` and `Agent(beliefs=...)` each take one function, or a mapping from names to functions. A run
chooses by name, because its options travel as JSON to whichever worker takes it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from goalward.authoring.serialization.validation import Invalid
from goalward.core.errors import DefinitionError
from goalward.core.text.display import choices, one_line

Function = Callable[..., Any]
Declared = Function | Mapping[str, Function | None] | None


def check_declared(agent: str, option: str, declared: object) -> None:
    """Raise DefinitionError unless `declared` is None, a function, or a mapping from names to functions or None."""
    if declared is None or callable(declared):
        return
    if not isinstance(declared, Mapping):
        found = type(declared).__name__
        raise DefinitionError(f"{agent}: {option}= takes a function, or a dict of functions by name, not {found}.")
    if not any(function is not None for function in declared.values()):
        raise DefinitionError(f"{agent}: {option}= holds no function. Add one, or leave {option}= out.")
    for name, function in declared.items():
        if not (isinstance(name, str) and name and name.isprintable() and (function is None or callable(function))):
            raise DefinitionError(f"{agent}: {option}= maps names to functions, unlike {name!r}: {function!r}.")


def by_name(declared: Declared) -> Mapping[str, Function | None]:
    """Return what a run can choose from, with the default first. A single function goes by its own name."""
    if callable(declared):
        return {getattr(declared, "__name__", type(declared).__name__): declared}
    return declared or {}


def choose(declared: Declared, option: str, asked: str | None) -> str | None:
    """Return the name that a new run keeps, so that a deploy which changes the default does not change that run.

    It is None if the run asks for none and there is no choice. The agent's one function can then be renamed freely.

    Raises:
        Invalid: The agent declares nothing under the name `asked`.
    """
    known = by_name(declared)
    if asked is not None and asked not in known:
        hint = choices(asked, known, "names") if known else f"Declare it: Agent(..., {option}={{NAME: FUNCTION}})."
        raise Invalid(f'the agent declares no {option} "{one_line(asked)}". {hint}')
    return asked or (None if callable(declared) else next(iter(known), None))


def function_for(declared: Declared, name: str | None) -> Function | None:
    """Return the function with this name, or else the default one. Raises KeyError for a name that is not declared."""
    known = by_name(declared)
    return next(iter(known.values()), None) if name is None else known[name]
