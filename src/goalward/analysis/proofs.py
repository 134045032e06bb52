"""Claims about every route, proved or refuted."""

from dataclasses import dataclass
from typing import NoReturn

from goalward.analysis.shared import SPENT, Names, actions_named, named, notes_on, routes_of
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.errors import GoalwardError
from goalward.planning import DEFAULT_BUDGET, Action, Goal
from goalward.planning.routes import OutOfBudget, Route


class Undecided(GoalwardError):
    """The search spent its budget before it had a proof or a route."""


@dataclass(frozen=True)
class Proof:
    """The result of `route_without`. Using it as a boolean raises TypeError: assert on `proved` or `route`."""

    proved: bool
    """True if no route reaches the target without one of the named actions."""
    text: str
    """The verdict as a sentence."""
    route: Route | None
    """A route that refutes the claim, or None if the claim is proved."""
    notes: tuple[str, ...]
    """Caveats: the agent's own planner or belief deriver was not run, or no route reaches the target at all."""

    def __str__(self) -> str:
        return " ".join((self.text, *self.notes))

    def __bool__(self) -> NoReturn:
        # `assert route_without(...)` reads as "there is a route" to some and as "it is proved" to others.
        raise TypeError("A Proof is neither true nor false. Assert on its .proved or its .route.")


def route_without(agent: AgentDefinition, *, reaching: str, without: Names, budget: int = DEFAULT_BUDGET) -> Proof:
    """Prove that a run reaches an action or a goal only after one of `without` has succeeded, or refute it.

    The proof covers every branch, every verdict of a predicate and every input that the agent accepts. Predicates are
    not looked into, so a refuting route may be one that no real data takes.

    Args:
        agent: The agent to analyse.
        reaching: The name of the action or goal. If it names both, the claim covers both.
        without: The name of the action that must come first, or several names of which any one will do.
        budget: The units of work for each search.

    Raises:
        Undecided: The budget ran out before there was a proof or a route.
        GoalwardError: A name is unknown, or `without` is empty or includes `reaching`.
    """
    blueprint, routes, guards = agent.blueprint(), routes_of(agent, budget), actions_named(agent, without)
    known: list[Goal | Action] = [*blueprint.domain.actions, *blueprint.goals.values()]
    named(agent, reaching, {target.name: target for target in known}, "target")
    targets = [target for target in known if target.name == reaching]
    if not guards or targets[0] in [blueprint.domain.action[name] for name in guards]:
        raise GoalwardError(f"{agent.name}: without= must name one or more actions other than {reaching}.")
    claim = f"reaches {reaching} without {' or '.join(guards)}"
    try:
        route = next(filter(None, (routes.find(target, guards) for target in targets)), None)
        idle = route is None and not any(routes.find(target) for target in targets)
    except OutOfBudget:
        raise Undecided(f"{agent.name}: {SPENT} on whether a route {claim}. Pass a larger budget=.") from None
    notes = notes_on(agent, all_routes=True)
    if route:
        assuming = f", if {' and '.join(route.assumptions)}" if route.assumptions else ""
        return Proof(False, f"Given {', '.join(route.given) or 'no input'}, {route} {claim}{assuming}.", route, notes)
    return Proof(True, f"No route {claim}.", None, notes + (f"No route reaches {reaching} at all.",) * idle)
