"""The question that a run asks the planner, and the answer."""

from dataclasses import dataclass

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal
from goalward.planning.work import Status


@dataclass(frozen=True)
class Task:
    domain: Domain
    beliefs: Beliefs
    goal: Goal


@dataclass(frozen=True)
class Plan:
    status: Status
    steps: tuple[str, ...] = ()
    outputs: tuple[str | None, ...] = ()
    """The branch hoped for at each step."""
    cost: float | None = None
    """None when there is no plan."""
