"""Translates an agent's task into STRIPS, under rules a little more permissive than the real ones.

Messages made during the plan are retired only where that is certain, and `max_runs` restricts only the actions that are
spent already. Every real plan is therefore a plan here too, at the same cost: the optimum here is a lower bound, and an
optimal plan that also passes the real rules is optimal under them.
"""

from collections import defaultdict
from collections.abc import Mapping

from goalward.planning.algorithms.needs import Need, Situation
from goalward.planning.algorithms.strips import Op, Strips, build
from goalward.planning.domain import Goal
from goalward.planning.effort import Sliced, Work


def relax(
    situation: Situation,
    goal: Goal,
    work: Work,
    *,
    deletes: bool = True,
    certain: Mapping[str, set[int]] | None = None,
) -> Sliced[Strips]:
    """Return the STRIPS problem of reaching `goal` from the situation, with a fact for each need.

    Its operators are numbered as the graph's moves, followed by some free ones that are only bookkeeping. If `deletes`
    is false, the situation's `spoilers` are ignored. `certain` gives, for each class, the moves that retire a message
    of that class no matter how it was made.
    """
    moves = situation.graph.moves
    facts: dict[Need, int] = {}
    agenda: list[Need] = []

    def number(needs: list[Need]) -> list[int]:
        for need in needs:
            if need not in facts:
                agenda.append(need)
                # Needs get even numbers. The next odd number is the fact "met by a message made during the plan".
                facts[need] = 2 * len(agenda)
        return [facts[need] for need in needs]

    target = number(situation.graph.goal_needs(goal))
    init = []
    pre: dict[int, list[int]] = {}
    add: dict[int, list[int]] = defaultdict(list)
    delete: dict[int, list[int]] = defaultdict(list)
    restorers = []
    for need in agenda:
        fact = facts[need]
        spoilers = situation.spoilers(need) if deletes else []
        if certain and need.kind == "message":
            fitting = [certain[name] for name in situation.graph.domain.fitting(need.names) if name in certain]
            for move in sorted(set.intersection(*fitting)) if fitting else ():
                delete[move] += (fact, fact + 1)
        if situation.met(need):
            init.append(fact)
            if work.pause_due(10 + (3 * len(situation.beliefs.live) if deletes else 0)):
                yield
            if not spoilers:
                continue
        for move in spoilers:
            delete[move].append(fact)
        gains = [fact]
        if spoilers and need.kind == "message":
            # A spoiler retires the message that is live now. One made during the plan may have other sources and
            # survive, so a free operator restores the fact in that case.
            gains.append(fact + 1)
            restorers.append(Op([fact + 1], [fact], ()))
        for move in situation.providers(need):
            add[move] += gains
            if move not in pre:
                pre[move] = number(situation.needs(moves[move].action))
            if work.pause_due(30 + 5 * len(pre[move])):
                yield
        work.done += 20 + len(spoilers) + (len(situation.beliefs.uses) if need.kind == "fresh" else 0)

    ops = {move: Op(needed, add[move], delete[move]) for move, needed in pre.items()}
    ops.update(enumerate(restorers, len(moves)))
    return (yield from build(2 * len(agenda) + 2, init, target, ops, len(moves) + len(restorers), work))
