"""Puts a plan in its final form. Dropping idle steps and reordering independent ones never adds cost."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import TypeVar

from goalward.planning.algorithms.strips import Strips
from goalward.planning.effort import Sliced, Work

State = TypeVar("State")


def tidy(strips: Strips, steps: list[int], suspect: Callable[[int], bool], work: Work) -> Sliced[list[int]]:
    """Return the plan in declaration order where possible, and without the steps that the goal does not need.

    Only the operators for which `suspect` is true are considered for dropping.
    """

    def advance(state: int, op: int) -> int | None:
        return None if strips.pre[op] & ~state else strips.apply(state, op)

    def is_goal(state: int) -> bool:
        return not strips.goal & ~state

    # A new order can leave a step idle, and dropping one can allow a new order.
    while True:
        ordered = yield from _ordered(strips, steps, work)
        steps = yield from without_idle(ordered, strips.init, advance, is_goal, suspect, work)
        if steps == ordered:
            return steps


def _ordered(strips: Strips, steps: list[int], work: Work) -> Sliced[list[int]]:
    """Sort the steps into declaration order, without swapping two of which one enables or undoes the other."""
    state, gains = strips.init, []
    for op in steps:
        gains.append(strips.add[op] & ~state)
        state = strips.apply(state, op)

    def precedes(early: int, late: int) -> bool:
        first, second = steps[early], steps[late]
        return bool(
            gains[early] & strips.pre[second]
            or strips.delete[first] & strips.add[second]
            or strips.delete[second] & (strips.pre[first] | strips.add[first])
        )

    return (yield from in_rank_order(steps, precedes, work))


def without_idle(
    steps: list[int],
    start: State,
    advance: Callable[[State, int], State | None],
    is_goal: Callable[[State], bool],
    suspect: Callable[[int], bool],
    work: Work,
) -> Sliced[list[int]]:
    """Return the plan without its idle steps.

    A step for which `suspect` is true is dropped, with the later steps that then can't run, if the goal is reached
    anyway. `advance` returns the state after a step, or None if the step can't run.
    """
    if not any(map(suspect, steps)):
        return steps
    position, before = 0, start
    while position < len(steps):
        if suspect(steps[position]):
            state, rest = before, []
            for op in steps[position + 1 :]:
                if (after := advance(state, op)) is not None:
                    state = after
                    rest.append(op)
                if work.pause_due(3):
                    yield
            if is_goal(state):
                # An earlier step may have served only the ones just dropped.
                steps, position, before = steps[:position] + rest, 0, start
                continue
        following = advance(before, steps[position])
        assert following is not None
        position, before = position + 1, following
    return steps


def in_rank_order(steps: Sequence[int], precedes: Callable[[int, int], bool], work: Work) -> Sliced[list[int]]:
    """Return the steps sorted into declaration order, as far as their dependencies allow.

    `precedes(early, late)` takes two positions in `steps`, and says whether those steps must keep their order.
    """
    followers: list[list[int]] = [[] for _ in steps]
    waiting = [0] * len(steps)
    ready: list[tuple[int, int]] = []
    for late, op in enumerate(steps):
        for early in range(late):
            if precedes(early, late):
                followers[early].append(late)
                waiting[late] += 1
        if not waiting[late]:
            heappush(ready, (op, late))
        if work.pause_due(2 * late):
            yield
    ordered = []
    while ready:
        op, position = heappop(ready)
        ordered.append(op)
        for late in followers[position]:
            waiting[late] -= 1
            if not waiting[late]:
                heappush(ready, (steps[late], late))
    return ordered
