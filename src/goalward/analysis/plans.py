"""What a run would do, and why it would leave an action out."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from goalward.analysis.shared import SPENT, Names, actions_named, named, notes_on, predecessors, routes_of
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.planning import DEFAULT_BUDGET, Action, Goal, Plan, Status, Task, plan
from goalward.planning.explain import in_words
from goalward.planning.routes import Route, Routes, obstacles, running
from goalward.planning.usefulness import plan_through, too_late

Reason = Literal["in_plan", "excluded", "cannot_run", "does_not_help", "dearer", "tie", "undecided"]


@dataclass(frozen=True)
class Outlook:
    """The result of `plan_for`: the plan that a run would start with, or why there is none."""

    agent: str
    """The agent's name."""
    goal: str
    """The name of the goal that was planned for."""
    without: tuple[str, ...]
    """The actions that were left out on request."""
    status: Status
    """"optimal" or "feasible" if there is a plan, "unsolvable" or "exhausted" if not. See `planning.Status`."""
    route: Route | None
    """The plan, or None if none was found."""
    reason: str | None
    """Why there is no route, or None if there is one."""
    notes: tuple[str, ...]
    """Caveats about what was not analysed: the agent's own planner or belief deriver."""
    after: tuple[tuple[int, ...], ...] = ()
    """For each step of the route, the numbers of the steps that it waits for when `max_parallel` is above 1."""
    max_parallel: int = 1
    """The agent's default for the `max_parallel` option."""
    goal_description: str = ""
    """What the goal is for, if its declaration says."""

    @property
    def can_overlap(self) -> bool:
        """Whether any two steps of the route can run at once."""
        return any(number not in after for number, after in enumerate(self.after[1:], 1))


@dataclass(frozen=True)
class WhyNot:
    """The result of `why_not`: why an action is not in the plan."""

    action: str
    """The action's name."""
    reason: Reason
    """The kind of answer.

    - "in_plan": it is in the plan after all.
    - "excluded": it was named in `without`.
    - "cannot_run": no steps lead to it from the declared inputs.
    - "does_not_help": no plan for the goal uses what it gives.
    - "dearer": the cheapest plan through it costs more.
    - "tie": a plan through it costs the same, and lost the tie-break.
    - "undecided": the search could not settle the question.
    """
    text: str
    """The answer as a sentence."""
    route: Route | None
    """The cheapest plan found through the action, if any."""
    outlook: Outlook
    """The result of `plan_for`, with which `route` is compared."""


def plan_for(
    agent: AgentDefinition, goal: str | None = None, *, without: Names = (), budget: int = DEFAULT_BUDGET
) -> Outlook:
    """Return the plan that a run on the agent's declared inputs would start with.

    Args:
        agent: The agent to plan for.
        goal: The goal's name. By default, the agent's `goal` option, or else its first goal.
        without: The name of an action to plan without, or several names.
        budget: The units of work for the search.

    Raises:
        GoalwardError: The agent has no such goal or action.
    """
    routes, left_out = routes_of(agent, budget), actions_named(agent, without)
    task = routes.task(_goal(agent, goal), left_out)
    found = plan(task, budget)
    reasons = {"exhausted": SPENT, "unsolvable": in_words(obstacles(task)) if found.cost is None else ""}
    route, reason = _route(routes, task, found), reasons.get(found.status)
    order = predecessors(agent, task.goal, route) if route else (), agent.options.max_parallel
    notes, about = notes_on(agent), task.goal.description
    return Outlook(agent.name, task.goal.name, left_out, found.status, route, reason, notes, *order, about)


def why_not(
    agent: AgentDefinition, action: str, goal: str | None = None, *, without: Names = (), budget: int = DEFAULT_BUDGET
) -> WhyNot:
    """Explain why `plan_for`, with the same arguments, leaves an action out.

    Args:
        agent: The agent to plan for.
        action: The name of the action to ask about.
        goal: The goal's name. By default, the agent's `goal` option, or else its first goal.
        without: The name of an action to plan without, or several names.
        budget: The units of work for each search.

    Raises:
        GoalwardError: The agent has no such goal or action.
    """
    target = named(agent, action, agent.blueprint().domain.action, "action")
    outlook = plan_for(agent, goal, without=without, budget=budget)
    routes, best = routes_of(agent, budget), outlook.route
    task = routes.task(_goal(agent, goal), outlook.without)

    def answer(reason: Reason, text: str, route: Route | None = None) -> WhyNot:
        return WhyNot(action, reason, f"{action} {text}.", route, outlook)

    if action in outlook.without:
        return answer("excluded", "is left out on request")
    if best and action in best.steps:
        return answer("in_plan", f"is in the plan, as step {best.steps.index(action) + 1}", best)
    if plan(attempt := running(task, target), budget).status == "unsolvable":
        return answer("cannot_run", f"cannot run from the declared input: {in_words(obstacles(attempt))}")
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
        return answer("undecided", f"was missed, as {SPENT}: {through}, which costs only {route.cost:.12g}", route)
    return answer("tie", f"ties at {route.cost:.12g}: {through}, but {_tie_break(task, best, route)}", route)


def _route(routes: Routes, task: Task, found: Plan) -> Route | None:
    moves = list(zip(found.steps, found.outputs, strict=True))
    return None if found.cost is None else routes.route(task.goal, moves, routes.inputs)


def _goal(agent: AgentDefinition, name: str | None) -> Goal:
    return named(agent, name or agent.blueprint().default_goal, agent.blueprint().goals, "goal")


def _optional(task: Task, action: Action) -> str:
    """Return a clause to append if some action takes this one's output as an optional input, or else "".

    This is the commonest surprise: the action seems to feed another, but optional inputs are never planned for.
    """
    for taker in task.domain.actions:
        for output in filter(None, action.outputs):
            if any(slot.optional and task.domain.fits(output, slot) for slot in taker.inputs):
                return f"; {taker.name} takes {output} as an optional input, and those are never planned for"
    return ""


def _ends_early(task: Task, route: Route) -> str | None:
    """Return the step after which the goal holds, if that is before the route's last step, or else None."""
    beliefs = task.beliefs
    for step, output in zip(route.steps[:-1], route.outputs, strict=False):
        beliefs = beliefs.after_success(task.domain, task.domain.action[step], output)
        if beliefs.reaches(task.domain, task.goal):
            return step
    return None


def _tie_break(task: Task, best: Route, other: Route) -> str:
    """Return a clause that says why the planner prefers `best` to the equally cheap `other`."""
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
