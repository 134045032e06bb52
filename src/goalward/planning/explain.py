"""Says why there is no plan, and what a plan assumes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from goalward.planning.algorithms.needs import Graph, Need, Situation
from goalward.planning.task import Plan, Task


@dataclass(frozen=True)
class Blocked:
    """What stands between the beliefs and the goal. In each field, the names nearest to the goal come first."""

    missing: tuple[str, ...] = ()
    """Message types that the goal needs, directly or not, and that cannot be obtained."""
    false: tuple[str, ...] = ()
    """Flags and conditions that are required and cannot be made, or kept, true."""
    spent: tuple[str, ...] = ()
    """Actions that would help, but that `max_runs` forbids."""


def explain_stuck(task: Task) -> Blocked:
    """Return the obstacles that keep a task from having a plan.

    The answer is precise when some need cannot be met at all. When each can be met, but not all together, it names the
    unmet parts of the goal and whatever the route to them revokes or retires.

    Args:
        task: A task for which `plan` found no plan.

    Returns:
        The obstacles. There are none if the goal holds already.
    """
    if task.beliefs.reaches(task.domain, task.goal):
        return Blocked()
    situation = Situation(Graph(task.domain), task.beliefs)
    goal = situation.graph.goal_needs(task.goal)
    attainable = _attainable(situation, goal)
    obstacles = _trace(situation, goal, lambda need: need not in attainable) or _conflicts(situation, goal)

    def judged(name: str) -> bool:
        # A condition whose messages cannot be obtained is never evaluated, so it is not reported as false.
        condition = task.domain.condition.get(name)
        return not condition or all(s.optional or Need("message", s.types) in attainable for s in condition.inputs)

    def names(kind: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for need in obstacles if need.kind == kind for name in need.names))

    return Blocked(names("message"), tuple(filter(judged, names("true"))), names("fresh"))


def in_words(blocked: Blocked, failures: Sequence[str] = ()) -> str:
    """Return the obstacles as one line of text, with up to 12 names of each kind and any `failures` as given."""

    def some(label: str, names: tuple[str, ...]) -> str:
        more = f" and {len(names) - 12} more" if len(names) > 12 else ""
        return f"{label} {', '.join(names[:12])}{more}" if names else ""

    spent = some("already ran on these messages:", blocked.spent)
    parts = (some("missing", blocked.missing), some("false:", blocked.false), *failures, spent)
    return "; ".join(filter(None, parts)) or "each route uses up something that it needs later"


def _attainable(situation: Situation, goal: list[Need]) -> set[Need]:
    """Return the needs of the goal, direct or not, that could be met if no step revoked or retired anything."""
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
    """Return the goal's `blocked` needs, then the blocked needs of the actions that provide those, and so on."""
    graph = situation.graph
    found = list(filter(blocked, goal))
    seen = set(found)
    for need in found:
        for move in situation.providers(need):
            action = graph.moves[move].action
            # Any action upstream could give a spent action new inputs, so only those that failed are worth reporting.
            if need.kind == "fresh" and not situation.failures(action):
                continue
            found += [n for n in situation.needs(action) if n not in seen and blocked(n)]
            seen.update(situation.needs(action))
    return found


def _conflicts(situation: Situation, goal: list[Need]) -> list[Need]:
    """Return the goal's unmet needs, and the needs that an action on the way to the goal revokes or retires.

    This is the explanation when each need can be met, but not all together.
    """
    unmet = _trace(situation, goal, lambda need: not situation.met(need))
    route = sorted({move for need in unmet for move in situation.providers(need)})
    needs = goal + [need for move in route for need in situation.needs(situation.graph.moves[move].action)]
    undone = [need for need in needs if not set(route).isdisjoint(situation.spoilers(need))]
    return [need for need in goal if not situation.met(need)] + undone


def assumptions(task: Task, plan: Plan) -> list[str]:
    """Return what must turn out well for the plan to work, in the order in which the plan relies on it.

    Args:
        task: The task that was planned.
        plan: The plan that was found for it.

    Returns:
        Phrases such as "review returns Approval", for an action with several branches, and "is_short holds after edit",
        for a condition that reads a message which the plan makes.
    """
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
