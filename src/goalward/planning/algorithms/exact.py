"""Search under the real rules, for when the relaxation's plan breaks them.

States are `Beliefs` and steps are its own methods, so every plan found is valid. The estimate comes from
each state's relaxation and never overestimates, which keeps optimality.
"""

from dataclasses import replace

from goalward.planning.algorithms.interference import interference
from goalward.planning.algorithms.landmarks import Question
from goalward.planning.algorithms.needs import Graph, Need, Situation
from goalward.planning.algorithms.relaxation import relax
from goalward.planning.algorithms.search import Found, search
from goalward.planning.algorithms.strips import mask
from goalward.planning.algorithms.stubborn import stubborn_choices
from goalward.planning.algorithms.tidy import in_rank_order, without_idle
from goalward.planning.beliefs import Beliefs
from goalward.planning.effort import Sliced, Work
from goalward.planning.task import Task


class RealRules:
    """The search space whose states are `Beliefs` and whose operators are the graph's moves."""

    def __init__(self, graph: Graph, task: Task, work: Work) -> None:
        self.graph, self.task, self.work = graph, task, work
        self.start = task.beliefs
        self._rivals: list[int] = []

    def follow(self, state: Beliefs, steps: list[int]) -> Sliced[tuple[Beliefs, list[int]]]:
        """Take steps until one is not allowed. Returns the beliefs then, and the steps taken."""
        for position, move in enumerate(steps):
            action, output = self.graph.moves[move]
            if not state.allows(self.task.domain, action):
                return state, steps[:position]
            state = state.after_success(self.task.domain, action, output)
            if self.work.pause_due(_effort(state)):
                yield
        return state, steps

    def cheapest(self, costs: list[int], limit: int, known: list[int] | None, floor: int) -> Sliced[Found]:
        """Return the cheapest plan found before `limit`, in declaration order where possible and without idle steps.

        `known` is a plan to beat, and `floor` is a lower bound on the cost of any plan.
        """
        if not self._rivals:
            self._rivals = yield from interference(self.graph, self.task, self.work)
        found, proved = yield from search(self, costs, self.work, limit, known, floor)
        while found:
            ordered = yield from self._ordered(found)
            found = yield from without_idle(
                ordered, self.start, self._step_if_allowed, self.is_goal, self._is_free, self.work
            )
            if found == ordered:
                break
        return Found(found, proved)

    def step(self, state: Beliefs, op: int) -> Beliefs:
        after = state.after_success(self.task.domain, *self.graph.moves[op])
        self.work.done += 3 * _effort(after)
        # No rule depends on the order of `uses` or `effects`, so sort them to make equivalent states compare equal.
        uses = tuple(sorted(after.uses, key=lambda use: use.action))
        return replace(after, uses=uses, effects=tuple(sorted(after.effects)))

    def is_goal(self, state: Beliefs) -> bool:
        return state.reaches(self.task.domain, self.task.goal)

    def question(self, state: Beliefs) -> Sliced[Question]:
        """Return the state's relaxation without deletes, from which its remaining cost is estimated."""
        self.work.done += 2 * _effort(state)
        strips = yield from relax(Situation(self.graph, state), self.task.goal, self.work, deletes=False)
        return Question(strips, strips.init, strips.goal, strips.ops)

    def choices(self, state: Beliefs) -> list[int]:
        """Return the moves worth trying: those of a stubborn set for the goal's first unmet need that can run now."""
        situation = Situation(self.graph, state)
        self.work.done += 2 * _effort(state)
        providers: dict[Need, int] = {}

        def ways(needs: list[Need]) -> list[int]:
            unmet = [need for need in needs if not situation.met(need)]
            for need in unmet:
                if need not in providers:
                    providers[need] = mask(situation.providers(need))
                    self.work.done += 20 + (_effort(state) if need.kind == "fresh" else 0)
            self.work.done += 10 + 3 * len(needs)
            return [providers[need] for need in unmet]

        return stubborn_choices(
            ways(self.graph.goal_needs(self.task.goal))[0],
            lambda move: ways(situation.needs(self.graph.moves[move].action)),
            self._rivals.__getitem__,
            self.work,
        )

    def _ordered(self, steps: list[int]) -> Sliced[list[int]]:
        """Sort the steps into declaration order, without swapping any two that interfere."""
        return in_rank_order(steps, lambda early, late: bool(self._rivals[steps[early]] >> steps[late] & 1), self.work)

    def _is_free(self, move: int) -> bool:
        return not self.graph.moves[move].action.cost

    def _step_if_allowed(self, state: Beliefs, move: int) -> Beliefs | None:
        allowed = state.allows(self.task.domain, self.graph.moves[move].action)
        return self.step(state, move) if allowed else None


def _effort(state: Beliefs) -> int:
    """Return the units of work to count for one pass over these beliefs."""
    return 60 + 2 * (len(state.live) + len(state.uses))
