"""Finds whether an action can help a goal, and the cheapest plan in which it does."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from goalward.planning.algorithms.needs import Graph, Need
from goalward.planning.domain import Action, Domain, Goal
from goalward.planning.planner import plan
from goalward.planning.routes import OURS
from goalward.planning.task import Plan, Task

_SERVED = f"{OURS}served"


def too_late(domain: Domain, action: Action, goal: Goal) -> bool:
    """Return whether the action needs everything that the goal needs, so that the run ends before it can start."""
    has_result = goal.type is None or any(
        not slot.optional and all(goal.type in domain.kinds(name) for name in slot.types) for slot in action.inputs
    )
    return has_result and set(goal.requires).issubset(action.requires)


def helpers(domain: Domain, goal: Goal, never: Collection[str]) -> set[str]:
    """Return the names of the actions that could bring the goal nearer from some state.

    That includes those which only let a spent action run again, with a new optional input or a revoked flag. The
    actions in `never` are known not to run, so they are left out, and so is whatever helps only them.
    """
    graph = Graph(domain)

    def providers(action: Action) -> list[int]:
        return [
            *(move for slot in graph.read(action.inputs, action.requires) for move in graph.filling(slot.types)),
            *(move for flag in action.requires for move in graph.establishing.get(flag, ())),
            *(move for flag in action.establishes for move in graph.revoking.get(flag, ())),
        ]

    agenda = providers(Action("", requires=goal.requires)) + graph.filling((goal.type,) if goal.type else ())
    found: set[str] = set()
    for move in agenda:
        action = graph.moves[move].action
        if action.name not in found and action.name not in never:
            found.add(action.name)
            agenda += providers(action)
    return found


def plan_through(task: Task, target: Action, budget: int) -> Plan:
    """Return the cheapest plan in which `target` contributes to the goal, through a chain of steps that use its result.

    Merely containing the action would not do: the cheapest such plan is often the best one plus a useless step. So the
    search tracks the chain with marker flags, one for each need. The target and each action downstream get
    copies (`twins`) that set the markers of the needs that they meet. A downstream copy also requires the marker of one
    of its own needs, and the goal requires that some copy has met one of its needs.

    Each copy counts its runs separately, so the plan found may break `max_runs`. The status is then "exhausted".
    """
    domain, graph = task.domain, Graph(task.domain)
    wanted = graph.goal_needs(task.goal)
    takers: dict[Need, list[Action]] = defaultdict(list)
    for action in domain.actions:
        for need in graph.action_needs(action):
            takers[need].append(action)
    needs = list(dict.fromkeys([*takers, *wanted]))
    markers = {need: f"{OURS}{number}" for number, need in enumerate(needs)}
    meets: dict[tuple[str, str | None], list[Need]] = defaultdict(list)
    for need in needs:
        moves = graph.filling(need.names) if need.kind == "message" else graph.establishing.get(need.names[0], [])
        for move in moves:
            meets[graph.moves[move].action.name, graph.moves[move].output].append(need)

    twins: dict[str, list[Action]] = defaultdict(list)
    agenda: list[tuple[Action, tuple[str, ...]]] = [(target, ())]
    handed: set[Need] = set()
    for action, taken in agenda:
        for output in action.outputs:
            met = meets[action.name, output]
            given = [markers[need] for need in met] + [_SERVED] * any(need in wanted for need in met)
            twin = replace(action, name=f"{action.name}{OURS}{len(twins[action.name])}", outputs=(output,))
            twins[action.name].append(
                replace(twin, requires=(*action.requires, *taken), establishes=(*action.establishes, *given))
            )
            for need in met:
                if need not in handed:
                    handed.add(need)
                    agenda += [(taker, (markers[need],)) for taker in takers[need]]

    real = {each.name: action for action in domain.actions for each in (action, *twins[action.name])}
    actions = tuple(each for action in domain.actions for each in (action, *twins[action.name]))
    goal = replace(task.goal, requires=(*task.goal.requires, _SERVED))
    found = plan(Task(replace(domain, actions=actions), task.beliefs, goal), budget)
    beliefs = task.beliefs
    for name, output in zip(found.steps, found.outputs, strict=True):
        if not beliefs.allows(domain, real[name]):
            return Plan("exhausted")
        beliefs = beliefs.after_success(domain, real[name], output)
    return replace(found, steps=tuple(real[name].name for name in found.steps))
