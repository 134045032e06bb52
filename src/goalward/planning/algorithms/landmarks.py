"""The LM-cut heuristic (Helmert and Domshlak, 2009), resumed from the parent state's landmarks.

A landmark is a set of operators of which every plan uses one. Each is paid for out of its operators'
costs, and no cost is spent twice, so the sum never overestimates. A landmark that a step is not part of
still stands after that step, so only the others have to be found again.
"""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from goalward.planning.algorithms.strips import Strips, bits
from goalward.planning.effort import Sliced, Work


class Estimate(NamedTuple):
    """A lower bound on the cost from a state to the goal, with the landmarks that it was summed from."""

    value: int
    landmarks: list[tuple[set[int], int]]
    """Each landmark's operators, and the cost charged for it."""
    unspent: list[int]
    """What is left of each operator's cost."""

    def after(self, op: int | None) -> "Estimate":
        """Return a copy for the state after `op`. Landmarks that contain `op` are dropped, and their cost refunded."""
        value, kept, unspent = self.value, [], self.unspent.copy()
        for landmark in self.landmarks:
            if op in landmark[0]:
                members, charge = landmark
                value -= charge
                for member in members:
                    unspent[member] += charge
            else:
                kept.append(landmark)
        return Estimate(value, kept, unspent)


class Question(NamedTuple):
    """What to estimate: the least cost of getting from the facts `state` to the facts `goal`, using only `ops`."""

    strips: Strips
    state: int
    goal: int
    ops: Sequence[int]


def estimate(question: Question, inherited: Estimate, work: Work) -> Sliced[Estimate | None]:
    """Return `inherited` extended by the landmarks that it lacks, or None if the goal is out of reach.

    The lists of `inherited` are changed in place.
    """
    value, landmarks, unspent = inherited
    goals = bits(question.goal & ~question.state)
    if not goals:
        return inherited
    graph = _Justification(question, unspent, work)
    work.done += 30 + len(landmarks) + (len(unspent) + question.strips.fact_count) // 20
    while True:
        if work.pause_due(15 + len(goals)):
            yield
        dearest = max(goals, key=graph.reach.__getitem__)
        if graph.reach[dearest] == 0:
            return Estimate(value, landmarks, unspent)
        if graph.reach[dearest] == inf:
            return None
        cut = graph.cut(dearest)
        charge = min(map(unspent.__getitem__, cut))
        for op in cut:
            unspent[op] -= charge
        value += charge
        landmarks.append((set(cut), charge))
        graph.cheapen(cut)


class _Justification:
    """LM-cut's justification graph.

    `reach` holds each fact's h-max cost. `support` holds each operator's most expensive precondition, or -1 if the
    operator cannot be reached.
    """

    def __init__(self, question: Question, cost: list[int], work: Work) -> None:
        self.strips = strips = question.strips
        self.cost, self.work = cost, work
        reach: list[float] = [inf] * strips.fact_count
        support = [-1] * len(cost)
        self.reach, self.support = reach, support
        consumers, add_facts, pre_facts = strips.consumers, strips.add_facts, strips.pre_facts

        waiting = [-1] * len(cost)
        for op in question.ops:
            waiting[op] = len(pre_facts[op])
        queue: list[tuple[float, int]] = [(0, fact) for fact in bits(question.state | 1)]
        for _, fact in queue:
            reach[fact] = 0
        units = 3 * len(question.ops) + 2 * len(queue)
        while queue:
            level, fact = heappop(queue)
            if level > reach[fact]:
                continue
            units += 4 + len(consumers[fact])
            for op in consumers[fact]:
                waiting[op] -= 1
                if not waiting[op]:
                    support[op] = fact
                    through = level + cost[op]
                    for added in add_facts[op]:
                        if through < reach[added]:
                            reach[added] = through
                            heappush(queue, (through, added))
        work.done += units

    def cut(self, goal: int) -> list[int]:
        """Return the next landmark: the operators that enter the zone of facts from which `goal` costs nothing."""
        achievers, support, cost = self.strips.achievers, self.support, self.cost
        zone, agenda, entering = {goal}, [goal], []
        for fact in agenda:
            for op in achievers[fact]:
                source = support[op]
                if source < 0 or source in zone:
                    continue
                if cost[op]:
                    entering.append(op)
                else:
                    zone.add(source)
                    agenda.append(source)
        self.work.done += 4 * len(agenda) + 5 * len(entering)
        return [op for op in dict.fromkeys(entering) if support[op] not in zone]

    def cheapen(self, ops: Iterable[int]) -> None:
        """Bring `reach` and `support` up to date after the cost of `ops` fell."""
        reach, support, cost = self.reach, self.support, self.cost
        consumers, add_facts, pre_facts = self.strips.consumers, self.strips.add_facts, self.strips.pre_facts
        queue: list[tuple[float, int]] = []
        units = 0
        fact = -1
        while True:
            for op in ops:
                if fact >= 0 and support[op] != fact:
                    continue
                dearest = support[op]
                level = reach[dearest]
                for needed in pre_facts[op]:
                    if reach[needed] > level:
                        dearest, level = needed, reach[needed]
                support[op] = dearest
                units += 3 + len(pre_facts[op]) // 2
                through = level + cost[op]
                for added in add_facts[op]:
                    if through < reach[added]:
                        reach[added] = through
                        heappush(queue, (through, added))
            while queue:
                level, fact = heappop(queue)
                if level == reach[fact]:
                    break
            else:
                self.work.done += units
                return
            ops = consumers[fact]
            units += 4 + len(ops) // 3
