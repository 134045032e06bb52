"""A STRIPS problem with numbered facts and operators, cut down to the operators that can run and can help.

A set of facts or of operators is a bit mask: an int in which bit n is set if n is a member.

Cutting down keeps optimality: preconditions are never negative, so a plan stays valid without the steps that add
nothing needed, and it gets no more expensive.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from goalward.planning.effort import Sliced, Work


class Op(NamedTuple):
    """An operator as `build` takes it: the numbers of the facts that it needs, adds and deletes."""

    pre: Sequence[int]
    add: Sequence[int]
    delete: Sequence[int]


def mask(members: Iterable[int]) -> int:
    """Return the bit mask of these fact or operator numbers."""
    result = 0
    for member in members:
        result |= 1 << member
    return result


def bits(members: int) -> list[int]:
    """Return the numbers in a bit mask, in ascending order."""
    found = []
    while members:
        lowest = members & -members
        found.append(lowest.bit_length() - 1)
        members ^= lowest
    return found


class Strips:
    """A STRIPS problem, indexed for search. Make one with `build`.

    Operators keep the caller's numbers, which are also their rank in a tie. Fact 0 is reserved: it always holds, and is
    the precondition of operators that have no other.

    Attributes:
        init: The mask of the facts that hold at the start.
        goal: The mask of the facts to achieve.
        ops: The numbers of the operators that were kept.
        deletable: The mask of the facts that some operator deletes.
        pre: For each operator, the mask of its preconditions. `pre_facts` has them as a list.
        add: For each operator, the mask of the facts that it adds. `add_facts` has them as a list.
        delete: For each operator, the mask of the facts that it deletes.
        achievers: For each fact, the operators that add it.
        consumers: For each fact, the operators that need it.
    """

    def __init__(self, fact_count: int, init: int, goal: int, op_count: int) -> None:
        self.fact_count = fact_count
        self.init = init | 1
        self.goal = goal
        self.ops: list[int] = []
        self.deletable = 0
        self.pre = [0] * op_count
        self.add = [0] * op_count
        self.delete = [0] * op_count
        self.pre_facts: list[Sequence[int]] = [()] * op_count
        self.add_facts: list[Sequence[int]] = [()] * op_count
        self.achievers: list[list[int]] = [[] for _ in range(fact_count)]
        self.consumers: list[list[int]] = [[] for _ in range(fact_count)]

    def include(self, op: int, pre: Sequence[int], add: Sequence[int], delete: int) -> None:
        """Add the operator numbered `op` to the problem and its indexes. `delete` is a mask."""
        self.ops.append(op)
        self.pre_facts[op], self.add_facts[op] = pre or (0,), add
        self.pre[op], self.add[op], self.delete[op] = mask(pre), mask(add), delete
        self.deletable |= delete
        for fact in self.pre_facts[op]:
            self.consumers[fact].append(op)
        for fact in add:
            self.achievers[fact].append(op)

    def apply(self, state: int, op: int) -> int:
        return state & ~self.delete[op] | self.add[op]

    def accepts(self, steps: Iterable[int]) -> bool:
        """Return whether the steps are a valid plan: each can run in its turn, and the goal holds at the end."""
        state = self.init
        for op in steps:
            if self.pre[op] & ~state:
                return False
            state = self.apply(state, op)
        return not self.goal & ~state

    def only(self, ops: Iterable[int], work: Work, *, deletes: bool = True) -> Sliced["Strips"]:
        """Return the same problem with only the operators `ops`, and without their deletes if `deletes` is false."""
        chosen = {
            op: Op(self.pre_facts[op], self.add_facts[op], bits(self.delete[op]) if deletes else ()) for op in ops
        }
        return (yield from build(self.fact_count, bits(self.init), bits(self.goal), chosen, len(self.pre), work))


def build(
    fact_count: int, init: Sequence[int], goal: Sequence[int], ops: dict[int, Op], op_count: int, work: Work
) -> Sliced[Strips]:
    """Return the problem with only the operators that can run and can help, and the facts that they need to achieve.

    Facts are numbered below `fact_count`, and operators below `op_count`. A goal fact that is out of reach even without
    deletes is left with no achievers.
    """
    start = {0, *init}
    achievers = yield from _reachable_achievers(fact_count, start, ops, work)

    # A fact that holds at the start needs its achievers only once a useful operator deletes it.
    useful: set[int] = set()
    needed, deleted, sought = set(goal), set[int](), set[int]()
    agenda = list(goal)
    for fact in agenda:
        if fact in sought or fact not in needed or (fact in start and fact not in deleted):
            continue
        sought.add(fact)
        for op in achievers[fact]:
            if op not in useful:
                useful.add(op)
                pre, add, delete = ops[op]
                needed.update(pre)
                deleted.update(lost for lost in delete if lost not in add)
                agenda += (*pre, *delete)
        if work.pause_due(8 * len(achievers[fact])):
            yield

    changing = mask(sought)
    strips = Strips(fact_count, mask(start) & changing, mask(goal) & changing, op_count)
    for op in sorted(useful):
        pre, add, delete = ops[op]
        strips.include(
            op,
            sorted(sought.intersection(pre)),
            sorted(sought.intersection(add)),
            mask(delete) & changing & ~mask(add) if delete else 0,
        )
        if work.pause_due(25 + 3 * len(pre)):
            yield
    return strips


def _reachable_achievers(fact_count: int, start: set[int], ops: dict[int, Op], work: Work) -> Sliced[list[list[int]]]:
    """Return, for each fact, the operators that add it and can be reached from `start` if deletes are ignored."""
    consumers: list[list[int]] = [[] for _ in range(fact_count)]
    achievers: list[list[int]] = [[] for _ in range(fact_count)]
    waiting = {}
    for op, (pre, _, _) in ops.items():
        waiting[op] = len(pre) or 1
        for fact in pre or (0,):
            consumers[fact].append(op)
        if work.pause_due(6 + len(pre)):
            yield
    reached = sorted(start)
    for fact in reached:
        for op in consumers[fact]:
            waiting[op] -= 1
            if not waiting[op]:
                for added in ops[op].add:
                    if not achievers[added] and added not in start:
                        reached.append(added)
                    achievers[added].append(op)
        if work.pause_due(3 + 3 * len(consumers[fact])):
            yield
    return achievers
