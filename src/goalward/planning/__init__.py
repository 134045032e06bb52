"""Finds the cheapest plan. Pure and deterministic, so that it can run in workflow code."""

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Action, Condition, Domain, Goal, Slot
from goalward.planning.effort import DEFAULT_BUDGET, Status
from goalward.planning.explain import Blocked, assumptions, explain_stuck
from goalward.planning.planner import PLANNER_VERSION, plan, plan_in_slices, solve
from goalward.planning.problem import Operator, Problem, Solution
from goalward.planning.task import Plan, Task

__all__ = [
    "DEFAULT_BUDGET",
    "PLANNER_VERSION",
    "Action",
    "Beliefs",
    "Blocked",
    "Condition",
    "Domain",
    "Goal",
    "Operator",
    "Plan",
    "Problem",
    "Slot",
    "Solution",
    "Status",
    "Task",
    "assumptions",
    "explain_stuck",
    "plan",
    "plan_in_slices",
    "solve",
]
