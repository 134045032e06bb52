"""When a plan must be searched again. Pure: no Temporal calls."""

from goalward.planning import Beliefs, Domain, Goal

Moves = tuple[tuple[str, str | None], ...]
"""A plan's actions, each with the output that is hoped for."""

PLAN_RAN_OUT = "the plan ended before the goal held"


def other_output(action: str, hoped: str | None, output: str | None) -> str | None:
    """Return the reason to replan if a step took another branch than the plan's, else None."""
    return None if output == hoped else f"{action} returned {output or 'nothing'}, not {hoped or 'nothing'}"


def contradiction(domain: Domain, goal: Goal, plan: Moves, expected: Beliefs | None, beliefs: Beliefs) -> str | None:
    """Return why what was observed calls for another plan, or None.

    A hope that failed matters only if the plan needs it: a plan that still holds is still the cheapest. Something that
    became true unexpectedly may have opened a cheaper route.
    """
    if not plan or beliefs is expected or beliefs == expected:
        return None
    if expected and (news := sorted(beliefs.true - expected.true)):
        return f"{', '.join(news)} became true"
    for name, output in plan:
        action = domain.action[name]
        if not beliefs.allows(domain, action):
            false = [need for need in action.requires if not beliefs.holds(domain, need)]
            return f"{name} cannot run" + (f": {', '.join(false)} is false" if false else "")
        beliefs = beliefs.after_success(domain, action, output)
    false = [need for need in goal.requires if not beliefs.holds(domain, need)]
    return f"{', '.join(false)} is false" if false else None
