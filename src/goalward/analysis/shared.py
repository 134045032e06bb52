"""Helpers that the analyses share: searching an agent's routes, looking up names, and noting what was not analysed."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices
from goalward.planning import Beliefs, Goal
from goalward.planning.routes import Route, Routes
from goalward.planning.step_order import StepOrder

T = TypeVar("T")
Names = str | Iterable[str]
SPENT = "the search spent its work budget"


def routes_of(agent: AgentDefinition, budget: int) -> Routes:
    """Return the route search for an agent, with `budget` units of work for each search."""
    blueprint = agent.blueprint()
    required, optional = (tuple(c.__name__ for c in group) for group in (blueprint.inputs, blueprint.optional_inputs))
    return Routes(blueprint.domain, required, optional, agent.beliefs is not None, budget)


def predecessors(agent: AgentDefinition, goal: Goal, route: Route) -> tuple[tuple[int, ...], ...]:
    """Return, for each step of a route, the numbers of the steps that it must wait for. They count from 1."""
    blueprint, beliefs = agent.blueprint(), Beliefs()
    for name in route.given:
        beliefs = beliefs.with_message(blueprint.domain, name)
    order = StepOrder(blueprint.domain, goal, blueprint.policies, agent.beliefs is not None)
    return tuple(order.predecessors(beliefs, zip(route.steps, route.outputs, strict=True)))


def named(agent: AgentDefinition, name: str, known: Mapping[str, T], noun: str) -> T:
    """Return `known[name]`, or raise a GoalwardError that says the agent has no such `noun` and offers choices."""
    if name not in known:
        raise GoalwardError(f'{agent.name} has no {noun} "{name}". {choices(name, known, f"{noun}s")}')
    return known[name]


def actions_named(agent: AgentDefinition, names: Names) -> tuple[str, ...]:
    """Return one or several action names as a tuple without duplicates. Raises GoalwardError for an unknown one."""
    listed = [names] if isinstance(names, str) else dict.fromkeys(names)
    return tuple(named(agent, name, agent.blueprint().domain.action, "action").name for name in listed)


def notes_on(agent: AgentDefinition, *, all_routes: bool = False) -> tuple[str, ...]:
    """Return a caveat for the agent's own planner and for its belief deriver, if it has them, since neither is run.

    `all_routes` picks the wording for an analysis of every route, rather than of one plan.
    """
    planner = "It is held to the same routes." if all_routes else "This is the built-in planner's answer."
    deriver = "Any flag or condition may hold at any step." if all_routes else "It may set or clear any flag."
    hooks = ((agent.planner, "planner", planner), (agent.beliefs, "belief deriver", deriver))
    return tuple(f"{agent.name} has its own {name}, which was not run. {so}" for hook, name, so in hooks if hook)
