"""An agent as the planner sees it: names and costs, no code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Slot:
    """A parameter, filled by the newest live message that counts as one of `types`."""

    name: str
    """The parameter's name."""
    types: tuple[str, ...]
    """The message classes that it accepts. Their subclasses fit too."""
    optional: bool = False
    """Whether the slot may stay empty. The action or condition does not wait for a message to fill it."""


@dataclass(frozen=True)
class Condition:
    """A predicate or an expression over messages. It is true or false once its required slots can be filled."""

    name: str
    """The name by which actions and goals require it."""
    inputs: tuple[Slot, ...]
    """The messages that it reads. The planner assumes that it holds after a step posts one of them."""


@dataclass(frozen=True)
class Action:
    """What the planner knows of an action: what it needs, what it gives and what it costs."""

    name: str
    """The action's name, unique in its domain."""
    cost: float = 1
    """What one run adds to the cost of a plan. A finite number, zero or more."""
    inputs: tuple[Slot, ...] = ()
    """The messages that it takes."""
    outputs: tuple[str | None, ...] = (None,)
    """The message classes that it can return, called its branches. Each success gives one; None is no message."""
    requires: tuple[str, ...] = ()
    """The names of the flags and conditions that must hold before it runs."""
    establishes: tuple[str, ...] = ()
    """The flags that it sets when it succeeds."""
    revokes: tuple[str, ...] = ()
    """The flags that it clears when it succeeds. A flag that it also establishes ends up set."""
    max_runs: int = 1
    """How often it may run on the same input messages, whether it succeeds or fails."""
    side_effect: bool = False
    """Whether it changes the outside world.

    If so, `max_runs` also limits its successes on all inputs together, and its output is not retired when one of its
    inputs is superseded.
    """


@dataclass(frozen=True)
class Goal:
    """What a run must achieve: a message of some type, flags and conditions that hold, or both."""

    name: str
    """The goal's name."""
    type: str | None
    """The class of which a message (or one of a subclass) must be live, or None if the goal needs no message."""
    requires: tuple[str, ...] = ()
    """The names of the flags and conditions that must hold."""
    description: str = ""
    """What the goal is for, in words for people. The planner does not read it."""


@dataclass(frozen=True)
class Domain:
    """An agent's actions and conditions, and the hierarchy of its message classes."""

    actions: tuple[Action, ...]
    """The actions in declaration order, which breaks ties between equally cheap plans."""
    parents: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each message class, all its ancestors, nearest first. A class without parents may be left out."""
    conditions: tuple[Condition, ...] = ()
    """The conditions. A required name that is not among them is a flag."""

    @cached_property
    def action(self) -> Mapping[str, Action]:
        """The actions by name."""
        return {action.name: action for action in self.actions}

    @cached_property
    def condition(self) -> Mapping[str, Condition]:
        """The conditions by name."""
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
        """Return the message classes that count as one of `types`: those types, and then their subclasses.

        Args:
            types: Names of message classes.
        """
        if not self.parents:
            return types
        return (*types, *(name for kind in types for name in self._subclasses.get(kind, ())))

    def kinds(self, type_name: str) -> tuple[str, ...]:
        """Return the types that a message of this class counts as: the class, and then its ancestors.

        Args:
            type_name: The name of a message class.
        """
        return (type_name, *self.parents.get(type_name, ()))

    def fits(self, type_name: str, slot: Slot) -> bool:
        """Return whether a message of this class can fill the slot.

        Args:
            type_name: The name of the message's class.
            slot: The parameter to fill.
        """
        return any(kind in slot.types for kind in self.kinds(type_name))
