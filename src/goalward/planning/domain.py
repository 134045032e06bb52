"""An agent as the planner sees it: names and costs, no code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Slot:
    """A parameter, filled by the newest live message that counts as one of `types`."""

    name: str
    types: tuple[str, ...]
    optional: bool = False


@dataclass(frozen=True)
class Condition:
    """A predicate or an expression. It is true or false once its required slots can be filled."""

    name: str
    inputs: tuple[Slot, ...]


@dataclass(frozen=True)
class Action:
    name: str
    cost: float = 1
    inputs: tuple[Slot, ...] = ()
    outputs: tuple[str | None, ...] = (None,)
    """The branches. One comes true each time the action succeeds; None posts no message."""
    requires: tuple[str, ...] = ()
    """Names of flags and conditions."""
    establishes: tuple[str, ...] = ()
    revokes: tuple[str, ...] = ()
    max_runs: int = 1
    side_effect: bool = False


@dataclass(frozen=True)
class Goal:
    name: str
    type: str | None
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class Domain:
    actions: tuple[Action, ...]
    """In declaration order, which breaks ties."""
    parents: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Every class above a message class, nearest first. A class without parents may be left out."""
    conditions: tuple[Condition, ...] = ()

    @cached_property
    def action(self) -> Mapping[str, Action]:
        return {action.name: action for action in self.actions}

    @cached_property
    def condition(self) -> Mapping[str, Condition]:
        return {condition.name: condition for condition in self.conditions}

    @cached_property
    def readers(self) -> Mapping[str, list[str]]:
        """For each message class, the conditions that can read it."""
        readers: dict[str, list[str]] = {}
        for condition in self.conditions:
            for name in dict.fromkeys(name for slot in condition.inputs for name in self.fitting(slot.types)):
                readers.setdefault(name, []).append(condition.name)
        return readers

    @cached_property
    def _subclasses(self) -> Mapping[str, list[str]]:
        subclasses: dict[str, list[str]] = {}
        for name in sorted(self.parents):
            for parent in self.parents[name]:
                subclasses.setdefault(parent, []).append(name)
        return subclasses

    def fitting(self, types: tuple[str, ...]) -> tuple[str, ...]:
        """The classes that count as one of these types."""
        if not self.parents:
            return types
        return (*types, *(name for kind in types for name in self._subclasses.get(kind, ())))

    def kinds(self, type_name: str) -> tuple[str, ...]:
        """The types that a message of this class counts as."""
        return (type_name, *self.parents.get(type_name, ()))

    def fits(self, type_name: str, slot: Slot) -> bool:
        return any(kind in slot.types for kind in self.kinds(type_name))
