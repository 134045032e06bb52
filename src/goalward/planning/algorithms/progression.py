"""Forward search that forgets the facts that no longer matter.

Once a fact holds and nothing deletes it, whatever served only to achieve it is of no more use. States that
differ only in such leftovers have the same cheapest plans, so merging them keeps optimality.
"""

from goalward.planning.algorithms.landmarks import Question
from goalward.planning.algorithms.strips import Strips, bits, mask
from goalward.planning.algorithms.stubborn import stubborn_choices
from goalward.planning.effort import Sliced, Work

# Stubborn sets are dropped for a problem in which they pruned next to nothing in this many states.
_TRIAL = 30


class Progression:
    """The search space that runs forwards from the initial state. A state is the mask of the facts that hold."""

    def __init__(self, strips: Strips, work: Work) -> None:
        self.strips, self.work = strips, work
        self.start = strips.init
        self._achievers = [mask(ops) for ops in strips.achievers]
        self._useful: dict[int, tuple[int, int, list[int]]] = {}
        self._rivals: dict[int, int] = {}
        self._trials = self._offered = self._kept = 0
        work.done += 2 * strips.fact_count + 3 * len(strips.ops)

    def step(self, state: int, op: int) -> int:
        after = self.strips.apply(state, op)
        return after & self._still_useful(after)[0]

    def is_goal(self, state: int) -> bool:
        return not self.strips.goal & ~state

    def question(self, state: int) -> Sliced[Question]:
        if self.work.pause_due():
            yield
        return Question(self.strips, state, self.strips.goal, self._still_useful(state)[2])

    def choices(self, state: int) -> list[int]:
        """Return the useful operators that can run, pruned to a stubborn set for as long as that pays off."""
        strips, absent = self.strips, ~state
        _, useful, ops = self._still_useful(state)
        self.work.done += len(ops) // 2
        runnable = [op for op in ops if not strips.pre[op] & absent]
        if self._trials >= _TRIAL and 10 * self._kept > 9 * self._offered:
            return runnable

        def ways(facts: int) -> list[int]:
            # Facts that nothing deletes come first. A deletable one pulls every operator that touches it into the set.
            ordered = bits(facts & ~strips.deletable) + bits(facts & strips.deletable)
            return [self._achievers[fact] for fact in ordered]

        kept = stubborn_choices(
            ways(strips.goal & absent)[0],
            lambda op: ways(strips.pre[op] & absent),
            lambda op: self._rivals_of(op) & useful,
            self.work,
        )
        self._trials += 1
        self._offered += len(runnable)
        self._kept += len(kept)
        return kept

    def _rivals_of(self, op: int) -> int:
        """Return the mask of the operators that `op` cannot be moved ahead of.

        Either it deletes what they need, or they delete what it adds.
        """
        if op not in self._rivals:
            strips = self.strips
            add, delete = strips.add[op], strips.delete[op]
            self._rivals[op] = 0
            if delete or add & strips.deletable:
                self.work.done += len(strips.ops)
                self._rivals[op] = mask(o for o in strips.ops if strips.pre[o] & delete or strips.delete[o] & add)
        return self._rivals[op]

    def _still_useful(self, state: int) -> tuple[int, int, list[int]]:
        """Return what can still serve the goal: a mask of facts, a mask of operators, and those operators as a list."""
        strips = self.strips
        settled = state & ~strips.deletable
        if settled not in self._useful:
            facts, ops = strips.goal | 1, 0
            agenda = bits(facts & ~settled)
            for fact in agenda:
                ops |= self._achievers[fact]
                needed = 0
                for op in strips.achievers[fact]:
                    needed |= strips.pre[op]
                if needed & ~facts:
                    agenda += bits(needed & ~facts & ~settled)
                    facts |= needed
            listed = bits(ops)
            self.work.done += 5 * len(agenda) + 3 * len(listed)
            self._useful[settled] = facts, ops, listed
        return self._useful[settled]
