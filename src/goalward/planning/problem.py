"""Plain STRIPS problems: facts, and operators that need, add and delete them."""

import json
import math
from dataclasses import dataclass
from typing import Any

from goalward.planning.effort import Status


@dataclass(frozen=True)
class Operator:
    """An action of a STRIPS problem. Its deletes apply before its adds."""

    name: str
    """The name by which a solution lists it."""
    pre: tuple[str, ...] = ()
    """The facts that must hold before it runs."""
    add: tuple[str, ...] = ()
    """The facts that it makes true."""
    delete: tuple[str, ...] = ()
    """The facts that it makes false, unless it also adds them."""
    cost: float = 1
    """What one use adds to the cost of a plan. A finite number, zero or more."""


@dataclass(frozen=True)
class Problem:
    """A STRIPS problem for `solve`. Facts are strings."""

    init: tuple[str, ...]
    """The facts that hold at the start. All others are false."""
    goal: tuple[str, ...]
    """The facts that must all hold at the end."""
    actions: tuple[Operator, ...]
    """The operators. Their order breaks ties between equally cheap plans."""

    @classmethod
    def from_json(cls, text: str | bytes) -> "Problem":
        """Read a problem from JSON.

        Args:
            text: JSON of the form `{"init": [...], "goal": [...], "actions": [{"name", "pre", "add", "del", "cost"}]}`.
                An action needs only its name: the lists default to empty, and the cost to 1.

        Raises:
            ValueError: The text is not JSON of that form, or two actions have the same name.
        """
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The problem is not valid JSON: {error}") from None
        if not isinstance(data, dict):
            raise ValueError('The problem must be an object with "init", "goal" and "actions".')
        for key in ("init", "goal", "actions"):
            if not isinstance(data.get(key), list):
                raise ValueError(f'The problem needs "{key}", a list.')
        actions: dict[str, Operator] = {}
        for position, entry in enumerate(data["actions"]):
            action = _operator(entry, position)
            if actions.setdefault(action.name, action) is not action:
                raise ValueError(f'Two actions are named "{action.name}". Rename one.')
        return cls(_facts(data, "init", "The problem"), _facts(data, "goal", "The problem"), (*actions.values(),))


@dataclass(frozen=True)
class Solution:
    """The planner's answer to a `Problem`."""

    status: Status
    """"optimal" or "feasible" if there is a plan, "unsolvable" or "exhausted" if not. See `Status`."""
    steps: list[str]
    """The names of the operators to apply, in order. Empty if there is no plan, or if the goal holds already."""
    cost: float | None
    """The sum of the steps' costs, or None when there is no plan."""
    work: int
    """The units of work that the search spent."""


_ACTION_FIELDS = ("name", "pre", "add", "del", "cost")


def _operator(entry: object, position: int) -> Operator:
    """Read the entry at `position` of a problem's "actions". Raises ValueError if it is malformed."""
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise ValueError(f'actions[{position}] must be an object with a "name", a string.')
    owner = f'Action "{entry["name"]}"'
    for key in entry:
        if key not in _ACTION_FIELDS:
            raise ValueError(f'{owner} has an unknown field "{key}". Use {", ".join(_ACTION_FIELDS)}.')
    cost = entry.get("cost", 1)
    if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost < math.inf:
        raise ValueError(f'{owner}: "cost" must be a finite number, zero or more, not {cost!r}.')
    pre, add, delete = (_facts(entry, key, owner) for key in ("pre", "add", "del"))
    return Operator(entry["name"], pre, add, delete, cost)


def _facts(entry: dict[str, Any], key: str, owner: str) -> tuple[str, ...]:
    facts = entry.get(key, [])
    if not isinstance(facts, list) or not all(isinstance(fact, str) for fact in facts):
        raise ValueError(f'{owner}: "{key}" must be a list of strings.')
    return tuple(facts)
