"""Stubborn sets: of the steps that can run, try only those that bear on one unmet part of the goal.

The set holds every way to meet that part. For each member that can't run yet it holds every way to meet
one of its unmet needs, and for each that can, everything that it interferes with. This keeps optimality:
any plan contains a member, the first such member can run now, and it can be moved to the front.
"""

from collections.abc import Callable, Sequence

from goalward.planning.algorithms.strips import bits
from goalward.planning.effort import Work


def stubborn_choices(
    seed: int, unmet: Callable[[int], Sequence[int]], rivals: Callable[[int], int], work: Work
) -> list[int]:
    """Grow a stubborn set from `seed`, and return its members that can run now, in rank order.

    Args:
        seed: The mask of the operators that can meet one unmet part of the goal.
        unmet: Given an operator, returns for each need that it lacks the mask of the operators that can meet it.
        rivals: Given an operator, returns the mask of the operators that it interferes with.
        work: The counter to charge.
    """
    members, agenda, runnable = seed, bits(seed), []
    for op in agenda:
        needs = unmet(op)
        if needs:
            # A need that the set already covers adds nothing to it.
            new = needs[0] & ~members if all(need & ~members for need in needs) else 0
        else:
            runnable.append(op)
            new = rivals(op) & ~members
        work.done += 12 + 3 * len(needs)
        if new:
            members |= new
            agenda += bits(new)
    return sorted(runnable)
