"""The faults and weak points of a definition."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from goalward.analysis.shared import SPENT, notes_on, routes_of
from goalward.definition.agent import Agent
from goalward.planning import DEFAULT_BUDGET, Action, Condition, Goal
from goalward.planning.explain import in_words
from goalward.planning.routes import OutOfBudget, Route, Routes
from goalward.planning.usefulness import helpers, too_late

Level = Literal["error", "warning", "info"]


_LEVELS: dict[str, Level] = {
    "unreachable_goal": "error",
    "never_runs": "error",
    "never_helps": "warning",
    "no_approval": "warning",
    "conditional_approval": "warning",
    "undecided": "warning",
    "earlier_approval": "info",
    "single_point_of_failure": "info",
}


@dataclass(frozen=True)
class Finding:
    level: Level
    kind: str
    subject: str
    """An action's name, or a goal's."""
    text: str
    goal: str | None = None
    route: Route | None = None


@dataclass(frozen=True)
class Report:
    agent: str
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    def passes(self, *, strict: bool = False) -> bool:
        return not any(f.level == "error" or (strict and f.level == "warning") for f in self.findings)

    def __str__(self) -> str:
        return "\n".join([*(f"{finding.level}: {finding.text}" for finding in self.findings), *self.notes])


def check(agent: Agent, *, budget: int = DEFAULT_BUDGET) -> Report:
    """The faults and weak points of an agent's definition. `budget` is for each search."""
    blueprint, routes = agent.blueprint(), routes_of(agent, budget)
    domain, goals = blueprint.domain, blueprint.goals.values()
    findings = [finding for goal in goals for finding in _check_goal(routes, goal)]
    stranded = any(finding.kind == "unreachable_goal" for finding in findings)

    runnable, dead = routes.surely_runnable(), set[str]()
    for action in domain.actions:
        try:
            if action.name not in runnable and routes.find(action) is None:
                dead.add(action.name)
                text = f"{action.name} can never run: {in_words(routes.obstacles(action))}"
                findings.append(_finding("never_runs", action.name, text))
        except OutOfBudget:
            findings.append(_finding("undecided", action.name, f"{SPENT} on whether {action.name} can run"))

    useful: set[str] = set()
    for goal in goals:
        late = {action.name for action in domain.actions if too_late(domain, action, goal)}
        if routes.derives_beliefs:  # It may set a flag from any message at all.
            useful |= domain.action.keys() - late
        else:
            useful |= helpers(routes.kindest(goal).domain, goal, dead | late)
    approvals = {name: policy.approval for name, policy in blueprint.policies.items()}
    for action in domain.actions:
        if action.name in dead:
            continue
        # While a goal is out of reach, all that leads towards it would be blamed too.
        if action.name not in useful and not stranded:
            over = all(too_late(domain, action, goal) for goal in goals)
            why = "the goal holds before it can run" if over else "no goal needs what it gives"
            findings.append(_finding("never_helps", action.name, f"{action.name} never helps: {why}"))
        if action.side_effect and approvals[action.name] is not True:
            findings.append(_check_approval(routes, action, approvals))
    findings.sort(key=lambda finding: list(_LEVELS).index(finding.kind))
    return Report(agent.name, tuple(findings), notes_on(agent, all_routes=True))


def _check_goal(routes: Routes, goal: Goal) -> Iterator[Finding]:
    name = f'the goal "{goal.name}"'
    try:
        route = routes.find(goal, subclasses=False)
    except OutOfBudget:
        yield _finding("undecided", goal.name, f"{SPENT} on whether {name} can be reached", goal)
        return
    if route is None:
        why = in_words(routes.obstacles(goal, subclasses=False))
        yield _finding("unreachable_goal", goal.name, f"{name} cannot be reached: {why}", goal)
        return
    suspects = set(route.steps)
    for step in dict.fromkeys(route.steps):
        try:
            if step not in suspects:
                continue
            if detour := routes.find(goal, [step], subclasses=False):
                suspects.intersection_update(detour.steps)
            else:
                yield _finding("single_point_of_failure", step, f"every plan for {name} needs {step}", goal)
        except OutOfBudget:
            yield _finding("undecided", step, f"{SPENT} on whether {name} needs {step}", goal)


def _check_approval(routes: Routes, action: Action, approvals: Mapping[str, Condition | bool]) -> Finding:
    name = action.name
    certain = [other for other, approval in approvals.items() if approval is True]
    asking = [other for other, approval in approvals.items() if approval]
    try:
        route = routes.find(action, certain)
        unasked = route and name not in asking and routes.find(action, asking)
    except OutOfBudget:
        return _finding("undecided", name, f"{SPENT} on whether {name} can run without an approval")
    if route is None:
        return _finding("earlier_approval", name, f"{name} has no sure approval of its own, but always follows one")
    if unasked:
        text = f"the side effect {name} can run without an approval: {unasked}"
        return _finding("no_approval", name, text, route=unasked)
    predicates = dict.fromkeys(f'"{a.name}"' for step in route.steps if isinstance(a := approvals[step], Condition))
    text = f"the side effect {name} has a conditional approval: nobody is asked unless {' or '.join(predicates)} holds"
    return _finding("conditional_approval", name, text, route=route)


def _finding(kind: str, subject: str, text: str, goal: Goal | None = None, route: Route | None = None) -> Finding:
    return Finding(_LEVELS[kind], kind, subject, text, goal.name if goal else None, route)
