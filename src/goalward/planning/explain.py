"""Says why there is no plan, and what a plan hopes for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from goalward.planning.algorithms.needs import Graph, Need, Situation
from goalward.planning.task import Plan, Task


@dataclass(frozen=True)
class Blocked:
    """What stands between the beliefs and the goal. Each list starts nearest to the goal."""

    missing: tuple[str, ...] = ()
    """Message types that the goal needs and that cannot be had."""
    false: tuple[str, ...] = ()
    """Flags and conditions that are in the way."""
    spent: tuple[str, ...] = ()
    """Actions that would help, but that `max_runs` forbids."""


def explain_stuck(task: Task) -> Blocked:
    """Why the planner found no plan for this task."""
    if task.beliefs.reaches(task.domain, task.goal):
        return Blocked()
    situation = Situation(Graph(task.domain), task.beliefs)
    goal = situation.graph.goal_needs(task.goal)
    attainable = _attainable(situation, goal)
    obstacles = _trace(situation, goal, lambda need: need not in attainable) or _conflicts(situation, goal)

    def judged(name: str) -> bool:
        # A condition whose messages can't be had is neither true nor false.
        condition = task.domain.condition.get(name)
        return not condition or all(s.optional or Need("message", s.types) in attainable for s in condition.inputs)

    def names(kind: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for need in obstacles if need.kind == kind for name in need.names))

    return Blocked(names("message"), tuple(filter(judged, names("true"))), names("fresh"))


def in_words(blocked: Blocked, failures: Sequence[str] = ()) -> str:
    def some(label: str, names: tuple[str, ...]) -> str:
        more = f" and {len(names) - 12} more" if len(names) > 12 else ""
        return f"{label} {', '.join(names[:12])}{more}" if names else ""

    spent = some("already ran on these messages:", blocked.spent)
    parts = (some("missing", blocked.missing), some("false:", blocked.false), *failures, spent)
    return "; ".join(filter(None, parts)) or "each route uses up something that it needs later"


def _attainable(situation: Situation, goal: list[Need]) -> set[Need]:
    """The needs behind the goal that could be met if nothing were ever lost."""
    moves = situation.graph.moves
    gains: dict[int, list[Need]] = defaultdict(list)
    users: dict[Need, list[int]] = defaultdict(list)
    waiting: dict[int, int] = {}
    agenda, seen, met = list(goal), set(goal), []
    for need in agenda:
        if situation.met(need):
            met.append(need)
            continue
        for move in situation.providers(need):
            gains[move].append(need)
            if move not in waiting:
                needs = situation.needs(moves[move].action)
                waiting[move] = len(needs)
                for needed in needs:
                    users[needed].append(move)
                agenda += [needed for needed in needs if needed not in seen]
                seen.update(needs)

    met += [need for move, count in waiting.items() if not count for need in gains[move]]
    attainable = set()
    for need in met:
        if need not in attainable:
            attainable.add(need)
            for move in users[need]:
                waiting[move] -= 1
                if not waiting[move]:
                    met += gains[move]
    return attainable


def _trace(situation: Situation, goal: list[Need], blocked: Callable[[Need], bool]) -> list[Need]:
    """Follow blocked needs back from the goal."""
    graph = situation.graph
    found = list(filter(blocked, goal))
    seen = set(found)
    for need in found:
        for move in situation.providers(need):
            action = graph.moves[move].action
            # Anything upstream could give a spent action new inputs; only a failure there is news.
            if need.kind == "fresh" and not situation.failures(action):
                continue
            found += [n for n in situation.needs(action) if n not in seen and blocked(n)]
            seen.update(situation.needs(action))
    return found


def _conflicts(situation: Situation, goal: list[Need]) -> list[Need]:
    """Each need can be met, but not all together: name those that the way to the goal itself undoes."""
    unmet = _trace(situation, goal, lambda need: not situation.met(need))
    route = sorted({move for need in unmet for move in situation.providers(need)})
    needs = goal + [need for move in route for need in situation.needs(situation.graph.moves[move].action)]
    undone = [need for need in needs if not set(route).isdisjoint(situation.spoilers(need))]
    return [need for need in goal if not situation.met(need)] + undone


def assumptions(task: Task, plan: Plan) -> list[str]:
    """What must turn out well for the plan to work, in the order in which the plan relies on it."""
    domain = task.domain
    hopes: list[str] = []
    judged_after: dict[str, str] = {}

    def rely_on(requires: tuple[str, ...]) -> None:
        hopes.extend(f"{name} holds after {judged_after[name]}" for name in requires if name in judged_after)

    for step, output in zip(plan.steps, plan.outputs, strict=True):
        action = domain.action[step]
        rely_on(action.requires)
        if len(action.outputs) > 1:
            hopes.append(f"{step} returns {output}")
        if output is not None:
            judged_after.update(dict.fromkeys(domain.readers.get(output, ()), step))
    rely_on(task.goal.requires)
    return list(dict.fromkeys(hopes))
