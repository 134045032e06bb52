"""Decide: which actions of the plan start now. Pure: no Temporal calls."""

from collections.abc import Collection, Sequence

from goalward.planning import Action, Beliefs, Domain
from goalward.records.failure import failed


def actions_to_start(domain: Domain, beliefs: Beliefs, plan: Sequence[str], under_way: Collection[str]) -> list[Action]:
    """Return the plan's first action, unless another is under way. This rule alone keeps a run's steps in sequence.

    Raises FailureError if the action cannot run, which only an agent's own planner can bring about.
    """
    if under_way:
        return []
    action = domain.action[plan[0]]
    if not beliefs.allows(domain, action):
        allowed = ", ".join(other.name for other in domain.actions if beliefs.allows(domain, other)) or "none"
        raise failed("invalid", f"the planner chose {action.name}, which cannot run now; these can: {allowed}")
    return [action]
