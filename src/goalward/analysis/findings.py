"""Finds the faults and weak points of an agent's definition."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from goalward.analysis.flow_search import untrusted_flows
from goalward.analysis.flows import run_can_tell
from goalward.analysis.plans import plan_for
from goalward.analysis.shared import SPENT, notes_on, routes_of
from goalward.analysis.tools import unguarded_tools
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.planning import DEFAULT_BUDGET, Action, Condition, Domain, Goal
from goalward.planning.explain import in_words
from goalward.planning.routes import OutOfBudget, Route, Routes
from goalward.planning.usefulness import helpers, too_late

Level = Literal["error", "warning", "info"]


_LEVELS: dict[str, Level] = {
    "unreachable_goal": "error",
    "never_runs": "error",
    "never_helps": "warning",
    "skipped_rewrite": "warning",
    "no_approval": "warning",
    "conditional_approval": "warning",
    "unguarded_tool": "warning",
    "unguarded_flow": "warning",
    "undecided": "warning",
    "guarded_flow": "info",
    "only_at_run_time": "info",
    "earlier_approval": "info",
    "could_overlap": "info",
    "single_point_of_failure": "info",
}


@dataclass(frozen=True)
class Finding:
    """One fault or weak point that `check` found.

    Some kinds need a word. "skipped_rewrite" is an action that returns a class which it takes, as `redact(Text) ->
    Text` does, so that plans go on without it. "unguarded_tool" is a side-effect tool with neither a rule nor an
    approval. "earlier_approval" is a side effect that has no approval of its own, but always follows one.
    "could_overlap" says that steps could run at once while `max_parallel` is 1.
    """

    level: Level
    """An "error" fails the check, a "warning" fails only a strict check, and "info" never does."""
    kind: str
    """What was found.

    - Errors: "unreachable_goal" and "never_runs".
    - Warnings: "never_helps", "skipped_rewrite", "no_approval", "conditional_approval", "unguarded_tool",
      "unguarded_flow", and "undecided" if a search spent its budget.
    - Info: "guarded_flow", "only_at_run_time", "earlier_approval", "could_overlap" and "single_point_of_failure".
    """
    subject: str
    """The name of the action, goal or tool that the finding is about."""
    text: str
    """The finding in words."""
    goal: str | None = None
    """The name of the goal, if the finding concerns one goal."""
    route: Route | None = None
    """For "no_approval" and "conditional_approval", a route on which the side effect may run with nobody asked."""


@dataclass(frozen=True)
class Report:
    """The result of `check`. Its `str` has a line for each finding and note."""

    agent: str
    """The agent's name."""
    findings: tuple[Finding, ...]
    """The findings: errors first, then warnings, then info."""
    notes: tuple[str, ...]
    """Caveats about what was not analysed: the agent's own planner or belief deriver."""

    def passes(self, *, strict: bool = False) -> bool:
        """Return whether the report has no errors.

        Args:
            strict: Whether a warning fails it too.
        """
        return not any(f.level == "error" or (strict and f.level == "warning") for f in self.findings)

    def __str__(self) -> str:
        return "\n".join([*(f"{finding.level}: {finding.text}" for finding in self.findings), *self.notes])


def check(agent: AgentDefinition, *, budget: int = DEFAULT_BUDGET) -> Report:
    """Find the faults and weak points of an agent's definition.

    It looks for goals that cannot be reached, actions that never run or never help, side effects that can run without
    an approval, side-effect tools with neither a rule nor an approval, and actions that every plan depends on. It also
    lists what `untrusted_flows` finds.

    Args:
        agent: The agent to check.
        budget: The units of work for each search. A search that spends them gives an "undecided" finding.
    """
    blueprint, routes = agent.blueprint(), routes_of(agent, budget)
    domain, goals = blueprint.domain, blueprint.goals.values()
    findings = [finding for goal in goals for finding in _check_goal(routes, goal)]
    findings += [finding for goal in goals for finding in _check_overlap(agent, goal, budget)]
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
        if routes.derives_beliefs:  # A deriver may set a flag from any message, so any action may help.
            useful |= domain.action.keys() - late
        else:
            useful |= helpers(routes.most_permissive(goal).domain, goal, dead | late)
    approvals = {name: policy.approval for name, policy in blueprint.policies.items()}
    for action in domain.actions:
        if action.name in dead:
            continue
        # Skipped while a goal is unreachable, since the actions that lead towards it would be reported too.
        if action.name not in useful and not stranded:
            over = all(too_late(domain, action, goal) for goal in goals)
            why = "the goal holds before it can run" if over else "no goal needs what it gives"
            findings.append(_finding("never_helps", action.name, f"{action.name} never helps: {why}"))
        elif not routes.derives_beliefs and (kind := _rewritten_in_vain(domain, action)):
            text = f"{action.name} is never needed while all goes well, since a {kind} exists before it runs"
            findings.append(_finding("skipped_rewrite", action.name, f"{text}; give its output a class of its own"))
        if action.side_effect and approvals[action.name] is not True:
            findings.append(_check_approval(routes, action, approvals))
    for tool, action_name in unguarded_tools(agent).items():
        text = f"the tool {tool}, which {action_name} uses, has a side effect and neither a rule nor an approval"
        findings.append(_finding("unguarded_tool", tool, f"{text}; give it requires= or approval="))
    findings += _check_flows(agent)
    findings.sort(key=lambda finding: list(_LEVELS).index(finding.kind))
    return Report(agent.name, tuple(findings), notes_on(agent, all_routes=True))


def _check_flows(agent: AgentDefinition) -> Iterator[Finding]:
    report = untrusted_flows(agent)
    for flow in report.flows:
        kind = "unguarded_flow" if flow.guard == "nothing" else "guarded_flow"
        yield _finding(kind, flow.effect, f"untrusted text: {flow}")
    for name in report.only_at_run_time if report.sources else ():
        yield _finding("only_at_run_time", name, run_can_tell(name))


def _rewritten_in_vain(domain: Domain, action: Action) -> str | None:
    """Return the class that the action takes and gives again, if no branch or condition could ask for a new one."""
    taken = [slot.types[0] for slot in action.inputs if len(slot.types) == 1 and not slot.optional]
    may_loop = domain.conditions or any(len(other.outputs) > 1 for other in domain.actions)
    if may_loop or action.establishes or action.revokes:
        return None
    return next((kind for kind in taken if action.outputs == (kind,)), None)


def _check_goal(routes: Routes, goal: Goal) -> Iterator[Finding]:
    """Yield a finding if the goal is unreachable, or else one for each action that every plan for it needs."""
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


def _check_overlap(agent: AgentDefinition, goal: Goal, budget: int) -> Iterator[Finding]:
    """Yield a finding if the agent takes one step at a time, though some steps of its plan could run at once."""
    if agent.options.max_parallel > 1:
        return
    outlook = plan_for(agent, goal.name, budget=budget)
    if outlook.route and outlook.can_overlap:
        depths: list[int] = []
        for after in outlook.after:
            depths.append(1 + max((depths[number - 1] for number in after), default=0))
        gain = f"its {len(depths)} steps could take the time of {max(depths)}"
        text = f'the plan for "{goal.name}" has steps that can run at once: with a higher max_parallel, {gain}'
        yield _finding("could_overlap", goal.name, text, goal)


def _check_approval(routes: Routes, action: Action, approvals: Mapping[str, Condition | bool]) -> Finding:
    """Return a finding on whether a side effect that does not always ask for approval can run with nobody asked.

    `approvals` says when each action asks: always (True), never (False), or when a condition holds.
    """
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
