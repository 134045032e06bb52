"""Finds a first plan for a problem without deletes, in one pass that picks the cheapest achiever of each fact.

It counts a shared step once for each use, so it may miss the optimum. That loses nothing: it is only the plan to beat.
Where no step is shared it is optimal, and the first estimate proves it. Where the search ends without a proof, the same
pass serves to improve its plan.
"""

from heapq import heappop, heappush

from goalward.planning.algorithms.strips import Strips, bits
from goalward.planning.effort import Sliced, Work

_DISCOUNT = 1000


def greedy_plan(strips: Strips, costs: list[int], work: Work) -> Sliced[list[int]]:
    """Return a plan that takes the cheapest achiever of each fact, last step first. The goal must be reachable."""
    waiting = {op: len(strips.pre_facts[op]) for op in strips.ops}
    total = costs.copy()
    queue = [(0, -1, fact) for fact in bits(strips.init)]
    achiever: dict[int, int] = {}
    while queue:
        price, by, fact = heappop(queue)
        if fact in achiever:
            continue
        achiever[fact] = by
        for op in strips.consumers[fact]:
            total[op] += price
            waiting[op] -= 1
            if not waiting[op]:
                for added in strips.add_facts[op]:
                    heappush(queue, (total[op], op, added))
        if work.pause_due(5 + 6 * len(strips.consumers[fact])):
            yield

    steps, wanted = [], strips.goal & ~strips.init
    for fact, op in reversed(achiever.items()):
        if wanted >> fact & 1:
            steps.append(op)
            wanted = (wanted & ~strips.add[op] | strips.pre[op]) & ~strips.init
    return steps


def improved(strips: Strips, steps: list[int], costs: list[int], work: Work, limit: int) -> Sliced[list[int]]:
    """Return `steps`, or a cheaper plan found by local search. Both are last step first.

    For each step in turn, it plans greedily with that step very expensive and the plan's other steps nearly free, and
    keeps the result if its real cost is lower.
    """
    cost = sum(costs[op] for op in steps)
    untried = steps.copy()
    while untried and work.done < limit:
        prices = [price * _DISCOUNT for price in costs]
        for op in steps:
            prices[op] = costs[op]
        prices[untried.pop()] = cost * _DISCOUNT**2
        work.done += len(costs) + 5 * len(steps)
        other = yield from greedy_plan(strips, prices, work)
        if (other_cost := sum(costs[op] for op in other)) < cost:
            steps, cost, untried = other, other_cost, other.copy()
    return steps
