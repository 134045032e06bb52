"""Says why there is no plan, and what a plan hopes for."""

from dataclasses import dataclass

from goalward.planning.task import Plan, Task


@dataclass(frozen=True)
class Blocked:
    missing: tuple[str, ...] = ()
    false: tuple[str, ...] = ()
    spent: tuple[str, ...] = ()


def explain_stuck(task: Task) -> Blocked:
    domain, beliefs, goal = task.domain, task.beliefs, task.goal
    return Blocked(
        (goal.type,) if goal.type else (),
        tuple(name for name in goal.requires if not beliefs.holds(domain, name)),
        tuple(a.name for a in domain.actions if beliefs.spent(domain, a)),
    )


def assumptions(task: Task, plan: Plan) -> list[str]:
    return []
