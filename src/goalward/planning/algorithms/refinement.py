"""Plans for an agent by the cheapest means that works: a loose relaxation, a tighter one, the real rules.

A relaxation's optimum is never above the real one, so its plan is optimal if the real rules accept it, and
if it has no plan there is none.
"""

from goalward.planning.algorithms.exact import RealRules
from goalward.planning.algorithms.lineage import certain_retirements
from goalward.planning.algorithms.needs import Graph, Situation
from goalward.planning.algorithms.relaxation import relax
from goalward.planning.algorithms.search import Found
from goalward.planning.algorithms.strategy import cheapest
from goalward.planning.algorithms.strips import Strips
from goalward.planning.beliefs import Beliefs
from goalward.planning.effort import Sliced, Work
from goalward.planning.task import Task


class Refinement:
    """Plans one task in up to three stages. It keeps its relaxations, so that a second search can reuse them."""

    def __init__(self, graph: Graph, task: Task, work: Work) -> None:
        self.graph, self.task, self.work = graph, task, work
        self.rules = RealRules(graph, task, work)
        self._relaxations: dict[bool, Strips] = {}

    def cheapest(self, costs: list[int], limit: int) -> Sliced[Found]:
        """Return the cheapest plan found before `limit`, as the numbers of the graph's moves.

        It solves the loose relaxation and then the tight one, and stops at the first plan that the real rules accept.
        Failing that, it searches under the real rules.
        """
        floor = 0
        sketch: list[int] | None = None
        for tight in (False, True):
            if tight not in self._relaxations:
                self._relaxations[tight] = yield from self._relax(self.task.beliefs, tight=tight)
            steps, proved = yield from self._solve(self._relaxations[tight], costs, self.work.share(limit, 70))
            if steps is None:
                if proved:
                    return Found(None, proved)
                break
            state, taken = yield from self.rules.follow(self.task.beliefs, steps)
            if taken == steps and self.rules.is_goal(state):
                return Found(steps, proved)
            sketch = steps
            if proved:
                floor = sum(costs[move] for move in steps)
        known = yield from self._patch(sketch, costs, self.work.share(limit, 50))
        return (yield from self.rules.cheapest(costs, limit, known, floor))

    def _patch(self, sketch: list[int] | None, costs: list[int], limit: int) -> Sliced[list[int] | None]:
        """Return a valid plan made from a relaxed one (`sketch`) for the search to fall back on, or None.

        It follows the sketch as far as the real rules allow, solves the relaxation again from there, and repeats.
        """
        state = self.task.beliefs
        steps: list[int] = []
        while sketch:
            state, taken = yield from self.rules.follow(state, sketch)
            steps += taken
            if self.rules.is_goal(state):
                return steps
            if not taken or self.work.done >= limit:
                break
            strips = yield from self._relax(state, tight=False)
            sketch, _ = yield from self._solve(strips, costs, self.work.share(limit, 50))
        return None

    def _relax(self, beliefs: Beliefs, *, tight: bool) -> Sliced[Strips]:
        """Return the relaxation from these beliefs. A `tight` one includes the retirements that are certain."""
        situation = Situation(self.graph, beliefs)
        certain = (yield from certain_retirements(situation, self.work)) if tight else None
        return (yield from relax(situation, self.task.goal, self.work, certain=certain))

    def _solve(self, strips: Strips, costs: list[int], limit: int) -> Sliced[Found]:
        """Solve a relaxation, and drop its bookkeeping operators from the plan."""
        bookkeeping = [0] * (len(strips.pre) - len(costs))
        steps, proved = yield from cheapest(strips, costs + bookkeeping, self.work, limit)
        return Found(steps and [op for op in steps if op < len(costs)], proved)
