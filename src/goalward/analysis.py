"""Answers about an agent from its definition alone. Nothing here runs an action, or needs a server or a model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NoReturn, TypeVar

from goalward.definition.agent import Agent
from goalward.errors import GoalwardError
from goalward.planning import DEFAULT_BUDGET, Action, Blocked, Condition, Goal, Plan, Status, Task, plan
from goalward.planning.routes import OutOfBudget, Route, Routes, obstacles, running
from goalward.planning.usefulness import helpers, plan_through, too_late
from goalward.records.text import choices

__all__ = [
    "Finding",
    "Outlook",
    "Proof",
    "Report",
    "Route",
    "Undecided",
    "WhyNot",
    "check",
    "plan_for",
    "route_without",
    "why_not",
]

T = TypeVar("T")
Names = str | Iterable[str]
Level = Literal["error", "warning", "info"]
Reason = Literal["in_plan", "excluded", "cannot_run", "does_not_help", "dearer", "tie", "undecided"]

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
_SPENT = "the search spent its work budget"


class Undecided(GoalwardError):
    """The search spent its budget before it had a proof or a route."""


@dataclass(frozen=True)
class Outlook:
    agent: str
    goal: str
    without: tuple[str, ...]
    status: Status
    route: Route | None
    reason: str | None
    """Why there is no route."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class WhyNot:
    action: str
    reason: Reason
    text: str
    route: Route | None
    """The cheapest plan through the action."""
    outlook: Outlook
    """The plan that it is held against."""


@dataclass(frozen=True)
class Proof:
    proved: bool
    text: str
    route: Route | None
    """The route that refutes the claim."""
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.text, *self.notes))

    def __bool__(self) -> NoReturn:
        # `assert route_without(...)` reads as "there is a route" to some and as "it is proved" to others.
        raise TypeError("A Proof is neither true nor false. Assert on its .proved or its .route.")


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


def plan_for(agent: Agent, goal: str | None = None, *, without: Names = (), budget: int = DEFAULT_BUDGET) -> Outlook:
    """The plan that a run on the declared inputs starts with, if the actions in `without` are not to be had."""
    routes, left_out = _routes(agent, budget), _actions(agent, without)
    task = routes.task(_goal(agent, goal), left_out)
    found = plan(task, budget)
    reasons = {"exhausted": _SPENT, "unsolvable": _in_words(obstacles(task)) if found.cost is None else ""}
    route, reason = _route(routes, task, found), reasons.get(found.status)
    return Outlook(agent.name, task.goal.name, left_out, found.status, route, reason, _notes(agent))


def why_not(
    agent: Agent, action: str, goal: str | None = None, *, without: Names = (), budget: int = DEFAULT_BUDGET
) -> WhyNot:
    """Why `plan_for`, with the same arguments, leaves this action out."""
    target = _named(agent, action, agent.blueprint().domain.action, "action")
    outlook = plan_for(agent, goal, without=without, budget=budget)
    routes, best = _routes(agent, budget), outlook.route
    task = routes.task(_goal(agent, goal), outlook.without)

    def answer(reason: Reason, text: str, route: Route | None = None) -> WhyNot:
        return WhyNot(action, reason, f"{action} {text}.", route, outlook)

    if action in outlook.without:
        return answer("excluded", "is left out on request")
    if best and action in best.steps:
        return answer("in_plan", f"is in the plan, as step {best.steps.index(action) + 1}", best)
    if plan(attempt := running(task, target), budget).status == "unsolvable":
        return answer("cannot_run", f"cannot run from the declared input: {_in_words(obstacles(attempt))}")
    useless = f'does not help "{task.goal.name}"'
    if too_late(task.domain, target, task.goal):
        return answer("does_not_help", f"{useless}: it can run only once that goal holds, and then the run is over")
    if best and not best.steps:
        return answer("does_not_help", f"{useless}: that goal holds from the start")
    if outlook.status == "unsolvable":
        return answer("does_not_help", f"{useless}: no plan reaches that goal, with it or without")
    found = plan_through(task, target, budget)
    if found.status == "unsolvable":
        return answer("does_not_help", f"{useless}: no plan for that goal uses what it gives{_optional(task, target)}")
    route = _route(routes, task, found)
    if route is None or best is None:
        return answer("undecided", "may help, but the search could not settle how", route)
    through = f"the cheapest plan {'' if found.status == 'optimal' else 'found '}through it is {route}"
    if last := _ends_early(task, route):
        through += f" (a run would end after {last}, where the goal holds)"
    if route.cost > best.cost:
        extra = f"{route.cost - best.cost:.12g} more than {best.cost:.12g}"
        return answer("dearer", f"is dearer: {through}, which costs {route.cost:.12g}, {extra}", route)
    if route.cost < best.cost:
        return answer("undecided", f"was missed, as {_SPENT}: {through}, which costs only {route.cost:.12g}", route)
    return answer("tie", f"ties at {route.cost:.12g}: {through}, but {_tie_break(task, best, route)}", route)


def route_without(agent: Agent, *, reaching: str, without: Names, budget: int = DEFAULT_BUDGET) -> Proof:
    """Prove that a run reaches an action or a goal only after one of `without` has succeeded, or refute it.

    Raises Undecided if the budget runs out first.
    """
    blueprint, routes, guards = agent.blueprint(), _routes(agent, budget), _actions(agent, without)
    known: list[Goal | Action] = [*blueprint.domain.actions, *blueprint.goals.values()]
    _named(agent, reaching, {target.name: target for target in known}, "target")
    targets = [target for target in known if target.name == reaching]
    if not guards or targets[0] in [blueprint.domain.action[name] for name in guards]:
        raise GoalwardError(f"{agent.name}: without= must name one or more actions other than {reaching}.")
    claim = f"reaches {reaching} without {' or '.join(guards)}"
    try:
        route = next(filter(None, (routes.find(target, guards) for target in targets)), None)
        idle = route is None and not any(routes.find(target) for target in targets)
    except OutOfBudget:
        raise Undecided(f"{agent.name}: {_SPENT} on whether a route {claim}. Pass a larger budget=.") from None
    notes = _notes(agent, all_routes=True)
    if route:
        assuming = f", if {' and '.join(route.assumptions)}" if route.assumptions else ""
        return Proof(False, f"Given {', '.join(route.given) or 'no input'}, {route} {claim}{assuming}.", route, notes)
    return Proof(True, f"No route {claim}.", None, notes + (f"No route reaches {reaching} at all.",) * idle)


def check(agent: Agent, *, budget: int = DEFAULT_BUDGET) -> Report:
    """The faults and weak points of an agent's definition. `budget` is for each search."""
    blueprint, routes = agent.blueprint(), _routes(agent, budget)
    domain, goals = blueprint.domain, blueprint.goals.values()
    findings = [finding for goal in goals for finding in _check_goal(routes, goal)]
    stranded = any(finding.kind == "unreachable_goal" for finding in findings)

    runnable, dead = routes.surely_runnable(), set[str]()
    for action in domain.actions:
        try:
            if action.name not in runnable and routes.find(action) is None:
                dead.add(action.name)
                text = f"{action.name} can never run: {_in_words(routes.obstacles(action))}"
                findings.append(_finding("never_runs", action.name, text))
        except OutOfBudget:
            findings.append(_finding("undecided", action.name, f"{_SPENT} on whether {action.name} can run"))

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
    return Report(agent.name, tuple(findings), _notes(agent, all_routes=True))


def _check_goal(routes: Routes, goal: Goal) -> Iterator[Finding]:
    name = f'the goal "{goal.name}"'
    try:
        route = routes.find(goal, subclasses=False)
    except OutOfBudget:
        yield _finding("undecided", goal.name, f"{_SPENT} on whether {name} can be reached", goal)
        return
    if route is None:
        why = _in_words(routes.obstacles(goal, subclasses=False))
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
            yield _finding("undecided", step, f"{_SPENT} on whether {name} needs {step}", goal)


def _check_approval(routes: Routes, action: Action, approvals: Mapping[str, Condition | bool]) -> Finding:
    name = action.name
    certain = [other for other, approval in approvals.items() if approval is True]
    asking = [other for other, approval in approvals.items() if approval]
    try:
        route = routes.find(action, certain)
        unasked = route and name not in asking and routes.find(action, asking)
    except OutOfBudget:
        return _finding("undecided", name, f"{_SPENT} on whether {name} can run without an approval")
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


def _routes(agent: Agent, budget: int) -> Routes:
    blueprint = agent.blueprint()
    required, optional = (tuple(c.__name__ for c in group) for group in (blueprint.inputs, blueprint.optional_inputs))
    return Routes(blueprint.domain, required, optional, agent.beliefs is not None, budget)


def _route(routes: Routes, task: Task, found: Plan) -> Route | None:
    moves = list(zip(found.steps, found.outputs, strict=True))
    return None if found.cost is None else routes.route(task.goal, moves, routes.inputs)


def _named(agent: Agent, name: str, known: Mapping[str, T], noun: str) -> T:
    if name not in known:
        raise GoalwardError(f'{agent.name} has no {noun} "{name}". {choices(name, known, f"{noun}s")}')
    return known[name]


def _goal(agent: Agent, name: str | None) -> Goal:
    return _named(agent, name or agent.blueprint().default_goal, agent.blueprint().goals, "goal")


def _actions(agent: Agent, names: Names) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else dict.fromkeys(names)
    return tuple(_named(agent, name, agent.blueprint().domain.action, "action").name for name in listed)


def _notes(agent: Agent, *, all_routes: bool = False) -> tuple[str, ...]:
    planner = "It is held to the same routes." if all_routes else "This is the built-in planner's answer."
    deriver = "Any flag or condition may hold at any step." if all_routes else "It may set or clear any flag."
    hooks = ((agent.planner, "planner", planner), (agent.beliefs, "belief deriver", deriver))
    return tuple(f"{agent.name} has its own {name}, which was not run. {so}" for hook, name, so in hooks if hook)


def _in_words(blocked: Blocked) -> str:
    groups = (("missing", blocked.missing), ("false:", blocked.false), ("out of runs:", blocked.spent))
    parts = [f"{label} {', '.join(names[:12])}{', …' * (len(names) > 12)}" for label, names in groups if names]
    return "; ".join(parts) or "each route uses up something that it needs later"


def _optional(task: Task, action: Action) -> str:
    """The commonest surprise: a step that seems to feed another, but is never planned."""
    for taker in task.domain.actions:
        for output in filter(None, action.outputs):
            if any(slot.optional and task.domain.fits(output, slot) for slot in taker.inputs):
                return f"; {taker.name} takes {output} as an optional input, and those are never planned for"
    return ""


def _ends_early(task: Task, route: Route) -> str | None:
    beliefs = task.beliefs
    for step, output in zip(route.steps[:-1], route.outputs, strict=False):
        beliefs = beliefs.after_success(task.domain, task.domain.action[step], output)
        if beliefs.reaches(task.domain, task.goal):
            return step
    return None


def _tie_break(task: Task, best: Route, other: Route) -> str:
    ours, theirs = Counter(best.steps), Counter(other.steps)
    differing = [action for action in task.domain.actions if ours[action.name] != theirs[action.name]]
    paid = [action.name for action in differing if action.cost]
    if not ours - theirs:
        return "the goal can do without its free steps"
    if paid and ours[paid[0]] > theirs[paid[0]]:
        return f"ties go by declaration order, and {paid[0]} comes first"
    if not paid and ours[differing[-1].name] < theirs[differing[-1].name]:
        return f"ties go by declaration order, and {differing[-1].name} comes last"
    return "the planner takes the other"
