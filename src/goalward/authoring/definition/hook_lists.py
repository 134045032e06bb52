"""Reads what `hooks=` was given. `context/hooks.py`, in the layer above, has the class that users subclass."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping

from goalward.authoring.definition.declarations import listed
from goalward.core.errors import DefinitionError
from goalward.protocol.hook_records import HookName, Method
from goalward.protocol.identity import AgentName


class BaseHooks(ABC):
    """The base class of `Hooks`."""

    @abstractmethod
    def _methods(self) -> tuple[Method, ...]:
        """Return the methods that it defines."""

    @abstractmethod
    def _problem(self) -> str | None:
        """Return why one of its methods would never run or would always fail, or None."""


def read_hooks(given: Iterable[BaseHooks], label: str) -> dict[str, BaseHooks]:
    """Return the hooks by the names that runs know them by: those of their classes. Raises DefinitionError."""
    hooks, seen = {}, Counter[str]()
    for hook in listed(given):
        if not isinstance(hook, BaseHooks):
            mend = f"write {hook.__name__}()" if isinstance(hook, type) else f"unlike {hook!r:.80}"
            raise DefinitionError(f"{label}: hooks= takes instances of subclasses of Hooks; {mend}.")
        seen[name := type(hook).__name__] += 1
        if problem := hook._problem():
            raise DefinitionError(f"{label}: the hook {name} {problem}.")
        hooks[name if seen[name] == 1 else f"{name} {seen[name]}"] = hook
    return hooks


def names_of(hooks: Mapping[str, BaseHooks], owner: AgentName | None) -> tuple[HookName, ...]:
    return tuple(HookName(name=name, methods=hook._methods(), owner=owner) for name, hook in hooks.items())
