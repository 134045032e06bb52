"""A tool's rules: the functions in `requires=`, which must all hold before it runs."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from goalward.authoring.definition.callables import docstring_of, name_of, open_parameters
from goalward.authoring.definition.signature import BaseContext, Unresolved, hints_of, is_context
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError
from goalward.core.text.display import choices, one_line
from goalward.protocol.calls import ToolPolicy

Rules = Callable[..., Any] | Iterable[Callable[..., Any]]
"""What `requires=` takes."""


@dataclass(frozen=True)
class Rule:
    """One function of `requires=`, `safe_if=` or `approval=`, with what is needed to call it and to explain a no."""

    function: Callable[..., Any]
    name: str
    text: str
    """What a caller whom it refuses is told."""
    context: str | None
    """The name of the parameter that takes the `Context`, if there is one."""

    def check_names(self, known: Collection[str], label: str, called: str = "") -> None:
        """Raise DefinitionError if it takes an argument that the tool lacks. It would never see the real one."""
        called = called or f"rule {self.name}"
        for p in open_parameters(self.function):
            if p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY):
                raise DefinitionError(f'{label}: its {called} must take "{p.name}" by name.')
            if p.name not in (*known, self.context) and p.kind is not p.VAR_KEYWORD:
                hint = choices(p.name, known, "arguments")
                raise DefinitionError(f'{label}: its {called} takes "{p.name}". {hint}')

    def ask(self, arguments: Mapping[str, Any], context: BaseContext) -> Any:
        """Return its verdict, or an awaitable of that. It gets the arguments that it names, or with `**` all."""
        parameters = open_parameters(self.function)
        names, takes_all = {p.name for p in parameters}, any(p.kind is p.VAR_KEYWORD for p in parameters)
        bound = set(inspect.signature(self.function).parameters) - names
        given = {name: value for name, value in arguments.items() if name in names or (takes_all and name not in bound)}
        return self.function(**given | ({self.context: context} if self.context else {}))


def read_rules(requires: Rules, label: str, scope: Mapping[str, Any], option: str = "requires") -> tuple[Rule, ...]:
    """Return the rules in `requires=` or `safe_if=`, or raise DefinitionError."""
    functions = list(requires) if isinstance(requires, Iterable) and not isinstance(requires, str) else [requires]
    for function in functions:
        if not callable(function) or hasattr(function, "__goalward_tool__"):
            mend = "A rule can ask `ctx.calls(tool)` whether another tool has run"
            what = name_of(function) if callable(function) else repr(function)[:80]
            raise DefinitionError(f"{label}: {option}= takes functions that return True or False, not {what}. {mend}.")
    return tuple(read_rule(function, label, scope) for function in functions)


def with_rules(policy: ToolPolicy, requires: Collection[Rule], safe_if: Collection[Rule]) -> ToolPolicy:
    """Return the policy of a tool that has these rules."""

    def what_they_read(rules: Collection[Rule]) -> Literal["arguments", "context"] | None:
        return "context" if any(rule.context for rule in rules) else "arguments" if rules else None

    return with_fields(policy, rules=what_they_read(requires), safe_if=what_they_read(safe_if))


def read_rule(function: Callable[..., Any], label: str, scope: Mapping[str, Any]) -> Rule:
    """Return the rule for a predicate of a tool's arguments."""
    hints, name = {}, name_of(function)
    with contextlib.suppress(Unresolved):  # A hint names a class further down. The context is then found by its name.
        hints = hints_of(function, label, scope)
    context = next((p.name for p in open_parameters(function) if is_context(p.name, hints.get(p.name))), None)
    text = one_line(docstring_of(function), 2000) or f"the rule {name} does not allow this call"
    return Rule(function, name, text, context)
