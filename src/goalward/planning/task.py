"""The question that a run asks the planner, and the answer."""

from dataclasses import dataclass

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal
from goalward.planning.effort import Status


@dataclass(frozen=True)
class Task:
    """A planning question: how to reach a goal from the current beliefs."""

    domain: Domain
    """The actions that may be used."""
    beliefs: Beliefs
    """The state to start from."""
    goal: Goal
    """What the plan must achieve."""


@dataclass(frozen=True)
class Plan:
    """The planner's answer to a `Task`."""

    status: Status
    """"optimal" or "feasible" if there is a plan, "unsolvable" or "exhausted" if not. See `Status`."""
    steps: tuple[str, ...] = ()
    """The names of the actions to run, in order. Empty if there is no plan, or if the goal holds already."""
    outputs: tuple[str | None, ...] = ()
    """For each step, the message class that the plan assumes it returns, or None for no message."""
    cost: float | None = None
    """The sum of the steps' costs, or None when there is no plan."""
