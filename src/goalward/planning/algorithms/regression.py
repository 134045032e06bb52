"""Backward search for problems without deletes: a state is the set of facts still to be achieved.

Only the achievers of one open fact are tried, with those of the open facts that may depend on them. That
keeps optimality: in any plan, the last step that achieves one of those facts feeds no later step, and so
can be moved to the end. The many orders of independent steps become one.
"""

from goalward.planning.algorithms.landmarks import Question
from goalward.planning.algorithms.strips import Strips, bits, mask
from goalward.planning.effort import Sliced, Work


class Regression:
    """The search space that runs backwards from the goal, so its plans come out last step first."""

    def __init__(self, strips: Strips, work: Work) -> None:
        self.strips, self.work = strips, work
        self.start = strips.goal & ~strips.init
        self._upstream: dict[int, tuple[int, int]] = {}

    def step(self, state: int, op: int) -> int:
        return (state & ~self.strips.add[op] | self.strips.pre[op]) & ~self.strips.init

    def is_goal(self, state: int) -> bool:
        return not state

    def question(self, state: int) -> Sliced[Question]:
        """Return the problem of achieving the open facts from the start, with the operators that can lead to them."""
        ops = 0
        for fact in bits(state):
            ops |= self._behind(fact)[0]
            if self.work.pause_due(4):
                yield
        useful = bits(ops)
        self.work.done += 2 * len(useful)
        return Question(self.strips, self.strips.init, state, useful)

    def choices(self, state: int) -> list[int]:
        """Return the operators to try as the last step.

        These are the achievers of one open fact that is not added on the way to any open fact. If there is no such
        fact, they are the achievers of a group of open facts that depend on one another.
        """
        achievers = self.strips.achievers
        facts = bits(state)
        self.work.done += 5 * len(facts)
        feeding = 0
        for fact in facts:
            feeding |= self._behind(fact)[1]
        last = [fact for fact in facts if not feeding >> fact & 1]
        if last:
            # Deepest first, so that a fact which several others share is settled after all of them.
            return achievers[max(last, key=lambda f: (self._behind(f)[0].bit_count(), -len(achievers[f])))]
        group = [facts[0]]
        for member in group:
            group += [f for f in facts if self._behind(f)[1] >> member & 1 and f not in group]
            self.work.done += 2 * len(facts)
        return sorted({op for fact in group for op in achievers[fact]})

    def _behind(self, goal: int) -> tuple[int, int]:
        """Return two masks that describe what lies upstream of the fact `goal`.

        The first holds the operators that can lead to it. The second holds every fact added by those of them that
        achieve a precondition of another.
        """
        if goal not in self._upstream:
            strips = self.strips
            ops = feeding = seen = 0
            agenda = [goal]
            for fact in agenda:
                if fact in self._upstream:
                    known_ops, known_feeding = self._upstream[fact]
                    ops, feeding = ops | known_ops, feeding | known_feeding
                    continue
                needed = 0
                for op in strips.achievers[fact]:
                    needed |= strips.pre[op]
                ops |= mask(strips.achievers[fact])
                agenda += bits(needed & ~seen)
                seen |= needed
            for fact in bits(seen):
                for op in strips.achievers[fact]:
                    feeding |= strips.add[op]
            self.work.done += 15 * len(agenda)
            self._upstream[goal] = ops, feeding
        return self._upstream[goal]
