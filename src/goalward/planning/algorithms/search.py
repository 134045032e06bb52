"""Anytime A*, which estimates a state only when it reaches the front of the queue.

Until then, a state's priority comes from the landmarks that it inherits from its parent, which never overestimate. When
a proof is slow to come, the estimate is given more weight for a while, to find a good plan early. That keeps optimality
because no state is dropped unless it can't beat that plan, and one that is reached again more cheaply is reopened: the
plan is called optimal only once the queue is empty, or the plan meets a known lower bound.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from math import inf
from typing import Generic, NamedTuple, Protocol, TypeVar

from goalward.planning.algorithms.landmarks import Estimate, Question, estimate
from goalward.planning.effort import Sliced, Work

State = TypeVar("State", bound=Hashable)

# Weights of the estimate, in tenths: plain A*, three rounds of weighted A*, and nearly greedy search.
_EXACT, _WEIGHTED, _GREEDY = 10, (20, 15, 12), 50


class Space(Protocol[State]):
    """A state space that `search` can explore. Operators are known by their numbers."""

    start: State

    def step(self, state: State, op: int) -> State:
        """Return the state after `op`, which is one of the state's `choices`."""

    def is_goal(self, state: State) -> bool:
        """Return whether the search is complete in this state."""

    def question(self, state: State) -> Sliced[Question]:
        """Return the relaxed problem from which to estimate the cost that remains in this state."""

    def choices(self, state: State) -> Iterable[int]:
        """Return the operators to try, in rank order. At least one must begin a cheapest plan from this state."""


class Found(NamedTuple):
    """The result of a search."""

    steps: list[int] | None
    """The operators of the best plan found, or None if none was found."""
    proved: bool
    """Whether it is proved that no plan is cheaper than `steps` or, if that is None, that no plan exists."""


@dataclass(slots=True)
class _Node(Generic[State]):
    """An expanded state, with the node and the operator that led to it."""

    state: State
    estimate: Estimate
    parent: "_Node[State] | None"
    op: int | None


def search(
    space: Space[State],
    costs: list[int],
    work: Work,
    limit: int,
    known: list[int] | None = None,
    floor: int = 0,
) -> Sliced[Found]:
    """Return the cheapest plan found before `work` reaches `limit`.

    Plain A* runs first. If it does not finish, greedier rounds look for better plans, and plain A* gets the work that
    is left. `known` is a plan to beat, and `floor` is a lower bound on the cost of any plan.
    """
    run = _Search(space, costs, work, known, floor)
    yield from run.advance(_EXACT, work.share(limit, 20))
    yield from run.advance(_GREEDY, limit if run.best is None else work.share(limit, 30), until_plan=True)
    for weight in _WEIGHTED:
        yield from run.advance(weight, work.share(limit, 25), until_plan=True)
    yield from run.advance(_EXACT, limit)
    return Found(run.best, run.finished)


class _Search(Generic[State]):
    """The state of one search, kept across rounds of different weights. `bound` is the cost of the plan `best`."""

    def __init__(self, space: Space[State], costs: list[int], work: Work, known: list[int] | None, floor: int) -> None:
        self.space, self.costs, self.work, self.floor = space, costs, work, floor
        self.best = known
        self.bound: float = inf if known is None else sum(costs[op] for op in known)
        self.weight = _EXACT
        self.arrivals = 0
        # Each entry: priority, estimate, order of arrival, cost so far, parent node, and the operator to apply to it.
        self.queue: list[tuple[int, int, int, int, _Node[State] | None, int | None]] = []
        self.estimates: dict[State, Estimate | None] = {}
        self.expanded: dict[State, int] = {}
        self._push(0, 0, None, None)

    @property
    def finished(self) -> bool:
        return not self.queue or self.bound <= self.floor

    def advance(self, weight: int, limit: int, *, until_plan: bool = False) -> Sliced[None]:
        """Search with this weight until the search is finished, `limit` is reached or, if asked, the plan improves."""
        if self.finished or self.work.done >= limit:
            return
        if weight != self.weight:
            self.weight = weight
            self._sort()
        bound = self.bound
        while not self.finished and self.work.done < limit and not (until_plan and self.bound < bound):
            yield from self._visit()
            if self.work.pause_due(25):
                yield

    def _visit(self) -> Sliced[None]:
        """Take the first entry of the queue, and record it as a plan, requeue it, expand it or drop it.

        It is requeued if its own estimate turns out higher than the inherited one under which it was queued.
        """
        _, queued_at, _, cost, parent, op = heappop(self.queue)
        space = self.space
        state = space.start if parent is None or op is None else space.step(parent.state, op)
        if self.expanded.get(state, inf) <= cost:
            return
        if space.is_goal(state):
            self.best, self.bound = _path(parent, op), cost
            self._sort()
            return
        if state not in self.estimates:
            inherited = parent.estimate.after(op) if parent else Estimate(0, [], self.costs.copy())
            question = yield from space.question(state)
            self.estimates[state] = yield from estimate(question, inherited, self.work)
        found = self.estimates[state]
        if found is None:
            return
        if found.value > queued_at:
            self._push(cost, found.value, parent, op)
            return
        self.expanded[state] = cost
        node = _Node(state, found, parent, op)
        for choice in space.choices(state):
            price = self.costs[choice]
            inherits = found.value - price + found.unspent[choice]
            self._push(cost + price, max(inherits, queued_at - price), node, choice)

    def _push(self, cost: int, ahead: int, parent: _Node[State] | None, op: int | None) -> None:
        """Queue a step, unless its `cost` so far plus the estimate `ahead` cannot beat the best plan."""
        self.work.done += 6
        if cost + ahead < self.bound:
            self.arrivals += 1
            heappush(self.queue, (_EXACT * cost + self.weight * ahead, ahead, self.arrivals, cost, parent, op))

    def _sort(self) -> None:
        """Rebuild the queue for the current weight, without the entries that cannot beat the best plan."""
        self.work.done += 2 * len(self.queue)
        self.queue = [
            (_EXACT * cost + self.weight * ahead, ahead, arrival, cost, parent, op)
            for _, ahead, arrival, cost, parent, op in self.queue
            if cost + ahead < self.bound
        ]
        heapify(self.queue)


def _path(parent: _Node[State] | None, op: int | None) -> list[int]:
    """Return the operators that lead from the start to `parent`, followed by `op`."""
    steps = []
    while parent is not None and op is not None:
        steps.append(op)
        op, parent = parent.op, parent.parent
    return steps[::-1]
