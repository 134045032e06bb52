"""Proves a goal impossible when it takes two facts that can never hold together (the h² test).

The pairs found here include every pair in every reachable state, so no solvable problem is refused.
"""

from goalward.planning.algorithms.strips import Strips, bits
from goalward.planning.effort import Sliced, Work


def goal_is_impossible(strips: Strips, work: Work, limit: int) -> Sliced[bool]:
    """Return True if the goal is proved unreachable. False proves nothing, and is also returned at `limit`."""
    reached = strips.init
    # For each fact, the mask of the facts that may hold at the same time.
    beside = [reached if reached >> fact & 1 else 0 for fact in range(strips.fact_count)]
    growing = True
    while growing:
        growing = False
        for op in strips.ops:
            if work.pause_due(5 + len(strips.pre_facts[op])):
                yield
            if work.done >= limit:
                return False
            possible = reached
            for fact in strips.pre_facts[op]:
                possible &= beside[fact]
            if not possible or strips.pre[op] & ~possible:
                continue
            after = strips.apply(possible, op)
            reached |= after
            for fact in strips.add_facts[op]:
                for other in bits(after & ~beside[fact]):
                    beside[other] |= 1 << fact
                    work.done += 2
                    growing = True
                beside[fact] |= after
    return any(strips.goal & ~beside[fact] for fact in bits(strips.goal))
