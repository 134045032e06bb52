"""Solves a STRIPS problem. If few of its facts can be deleted, it is first solved without its deletes.

Ignoring deletes can only make a plan cheaper, so the optimum without them is a lower bound (`floor`), and a real plan
that costs no more is optimal. For an agent, the operators of that relaxed plan (`sketch`) usually make a real plan once
they are reordered.
"""

from goalward.planning.algorithms.greedy import greedy_plan, improved
from goalward.planning.algorithms.mutex import goal_is_impossible
from goalward.planning.algorithms.progression import Progression
from goalward.planning.algorithms.regression import Regression
from goalward.planning.algorithms.search import Found, search
from goalward.planning.algorithms.strips import Strips, bits
from goalward.planning.algorithms.tidy import tidy
from goalward.planning.effort import Sliced, Work


def cheapest(strips: Strips, costs: list[int], work: Work, limit: int) -> Sliced[Found]:
    """Return the cheapest plan found before `work` reaches `limit`, with idle steps dropped and the rest in order."""
    if not all(strips.achievers[fact] for fact in bits(strips.goal & ~strips.init)):
        return Found(None, proved=True)
    steps, proved = yield from _find(strips, costs, work, limit)
    if steps:
        steps = yield from tidy(strips, steps, lambda op: not (proved and costs[op]), work)
    return Found(steps, proved)


def _find(strips: Strips, costs: list[int], work: Work, limit: int) -> Sliced[Found]:
    """Search backwards if nothing is deleted. Otherwise search forwards, with any bounds from the relaxed problem."""
    if not strips.deletable:
        return (yield from _regress(strips, costs, work, limit))

    known, floor = None, 0
    if 2 * strips.deletable.bit_count() <= sum(map(bool, strips.achievers)):
        relaxed = yield from strips.only(strips.ops, work, deletes=False)
        sketch, proved = yield from _regress(relaxed, costs, work, work.share(limit, 50))
        if sketch is not None:
            floor = sum(costs[op] for op in sketch) if proved else 0
            known = yield from _repair(strips, sketch, costs, work, work.share(limit, 30), floor)
        if known is None and (yield from goal_is_impossible(strips, work, work.share(limit, 30))):
            return Found(None, proved=True)
    return (yield from search(Progression(strips, work), costs, work, limit, known, floor))


def _regress(strips: Strips, costs: list[int], work: Work, limit: int) -> Sliced[Found]:
    """Solve a problem without deletes by backward search, and return the steps first to last.

    A greedy plan is the one to beat. If the search ends without a proof, the rest of the work goes to local
    improvement.
    """
    known = yield from greedy_plan(strips, costs, work)
    steps, proved = yield from search(Regression(strips, work), costs, work, work.share(limit, 88), known)
    if steps and not proved:
        steps = yield from improved(strips, steps, costs, work, limit)
    return Found(steps and steps[::-1], proved)


def _repair(
    strips: Strips, sketch: list[int], costs: list[int], work: Work, limit: int, floor: int
) -> Sliced[list[int] | None]:
    """Turn a plan that ignores deletes into a valid one, or return None if none is found.

    The search uses only the sketch's operators and those that add a deletable fact.
    """
    if strips.accepts(sketch):
        return sketch
    restorers = [op for op in strips.ops if strips.add[op] & strips.deletable]
    narrow = yield from strips.only(sketch + restorers, work)
    return (yield from search(Progression(narrow, work), costs, work, limit, floor=floor)).steps
