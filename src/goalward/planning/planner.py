"""The planner's entry points."""

from decimal import Decimal
from heapq import heappop, heappush

from goalward.planning.problem import Problem, Solution
from goalward.planning.task import Plan, Task
from goalward.planning.work import DEFAULT_BUDGET, Sliced, Work, finish

PLANNER_VERSION = 1


def solve(problem: Problem, budget: int = DEFAULT_BUDGET) -> Solution:
    queue = [(Decimal(0), (), frozenset(problem.init))]
    seen, work = set(), 0
    while queue:
        cost, path, state = heappop(queue)
        if state.issuperset(problem.goal):
            return Solution("optimal", [problem.actions[i].name for i in path], float(cost), work)
        if state in seen:
            continue
        seen.add(state)
        work += 10 * len(problem.actions)
        if work > budget:
            return Solution("exhausted", [], None, work)
        for i, a in enumerate(problem.actions):
            if state.issuperset(a.pre):
                heappush(
                    queue, (cost + Decimal(str(a.cost)), (*path, i), state.difference(a.delete).union(a.add))
                )
    return Solution("unsolvable", [], None, work)


def plan(task: Task, budget: int = DEFAULT_BUDGET) -> Plan:
    return finish(plan_in_slices(task, budget))


def plan_in_slices(task: Task, budget: int = DEFAULT_BUDGET) -> Sliced[Plan]:
    domain, work, seen = task.domain, Work(), set()
    queue = [(Decimal(0), 0, (), task.beliefs)]
    while queue:
        cost, _, path, beliefs = heappop(queue)
        if beliefs.reaches(domain, task.goal):
            steps = tuple(domain.actions[i].name for i, _ in path)
            return Plan("optimal", steps, tuple(domain.actions[i].outputs[b] for i, b in path), float(cost))
        if beliefs in seen:
            continue
        seen.add(beliefs)
        if work.pause_due(100 * len(domain.actions)):
            yield
        if work.done > budget:
            return Plan("exhausted")
        for i, action in enumerate(domain.actions):
            if beliefs.allows(domain, action):
                for b, output in enumerate(action.outputs):
                    after = beliefs.after_success(domain, action, output)
                    heappush(queue, (cost + Decimal(str(action.cost)), len(path) + 1, (*path, (i, b)), after))
    return Plan("unsolvable")
