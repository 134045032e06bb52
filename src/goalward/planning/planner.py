"""The planner's entry points. Agents and plain STRIPS problems go through the same engine."""

from collections.abc import Callable

from goalward.planning.algorithms.costs import Costs
from goalward.planning.algorithms.needs import Graph
from goalward.planning.algorithms.refinement import Refinement
from goalward.planning.algorithms.search import Found
from goalward.planning.algorithms.strategy import cheapest
from goalward.planning.algorithms.strips import Op, build
from goalward.planning.effort import DEFAULT_BUDGET, Sliced, Status, Work, finish
from goalward.planning.problem import Problem, Solution
from goalward.planning.task import Plan, Task

PLANNER_VERSION = 1
"""The version of the planner's behaviour.

A replayed workflow must get the same plans and pause at the same points, so a change to either raises this and
the engine's number.
"""


def solve(problem: Problem, budget: int = DEFAULT_BUDGET) -> Solution:
    """Return the cheapest plan for a STRIPS problem, or the best one found within the budget.

    Args:
        problem: The problem to solve.
        budget: The units of work to spend, each about one pass through an inner loop. It is checked between states, so
            the search can overrun it.

    Returns:
        The solution. Its status says whether there is a plan, and whether that plan is proved cheapest.

    Raises:
        ValueError: An operator's cost is negative or not finite.
    """
    work = Work()
    facts: dict[str, int] = {}

    def number(names: tuple[str, ...]) -> list[int]:
        return [facts.setdefault(name, len(facts) + 1) for name in names]

    init, goal = number(problem.init), number(problem.goal)
    ops = {rank: Op(number(a.pre), number(a.add), number(a.delete)) for rank, a in enumerate(problem.actions)}
    work.done += 15 * len(ops)
    strips = finish(build(len(facts) + 1, init, goal, ops, len(ops), work))
    costs = Costs([action.cost for action in problem.actions])
    outcome = finish(_best(lambda prices, limit: cheapest(strips, prices, work, limit), costs, work, budget))
    if outcome.steps is None:
        return Solution(_status(outcome), [], None, work.done)
    names = [problem.actions[op].name for op in outcome.steps]
    return Solution(_status(outcome), names, costs.total(outcome.steps), work.done)


def plan(task: Task, budget: int = DEFAULT_BUDGET) -> Plan:
    """Return the cheapest plan for an agent's task, or the best one found within the budget.

    Costs are read to 15 significant digits and summed exactly, so 0.1 + 0.2 ties with 0.3. Of two plans with equal
    cost, the one with the earliest-declared action that the other lacks wins. Free actions are compared last, and one
    that the goal can do without is never planned. Independent steps are in declaration order. Settling ties gets a
    tenth of the budget. Past that, the choice is still the same in every process, but may be another.

    The default budget is 5,000,000 units, in slices of 150,000, and a small agent needs less than one slice. Optimal
    planning is NP-hard, so hundreds of actions with densely shared alternatives may end "feasible". A large agent whose
    plan turns on `max_runs`, a side effect's single run or a retirement that depends on the route needs a far slower
    search, and may also end "exhausted".

    Args:
        task: The domain, the beliefs to start from and the goal.
        budget: The units of work to spend, each about one pass through an inner loop. It is checked between states, so
            the search can overrun it.

    Returns:
        The plan. Its status says whether one was found, and whether it is proved cheapest.

    Raises:
        ValueError: An action's cost is negative or not finite.
    """
    return finish(plan_in_slices(task, budget))


def plan_in_slices(task: Task, budget: int = DEFAULT_BUDGET) -> Sliced[Plan]:
    """Run `plan` as a generator, so that the caller can pause between slices of a long search.

    Args:
        task: The domain, the beliefs to start from and the goal.
        budget: The units of work to spend over all slices, as for `plan`.

    Returns:
        A generator that yields None after each slice of work. Its return value is the plan.
    """
    if task.beliefs.reaches(task.domain, task.goal):
        return Plan("optimal", cost=0.0)
    work = Work()
    graph = Graph(task.domain)
    moves = graph.moves
    costs = Costs([move.action.cost for move in moves])
    if work.pause_due(15 * len(moves)):
        yield
    outcome = yield from _best(Refinement(graph, task, work).cheapest, costs, work, budget)
    if outcome.steps is None:
        return Plan(_status(outcome))
    chosen = [moves[move] for move in outcome.steps]
    return Plan(
        _status(outcome),
        tuple(move.action.name for move in chosen),
        tuple(move.output for move in chosen),
        costs.total(outcome.steps),
    )


def _best(attempt: Callable[[list[int], int], Sliced[Found]], costs: Costs, work: Work, budget: int) -> Sliced[Found]:
    """Call `attempt(costs, limit)` with tie-breaking costs and, unless that ends in a proof, again with plain costs.

    Settling every tie can be far harder than finding a cheapest plan, so the first try gets only a tenth of the budget.
    Returns the cheaper of the two results.
    """
    first = yield from attempt(costs.ranked(), work.share(budget, 10))
    if first.proved:
        return first
    second = yield from attempt(costs.exact, budget)
    if first.steps is None:
        return second
    if second.steps is None or costs.total(first.steps) < costs.total(second.steps):
        return first
    return second


def _status(outcome: Found) -> Status:
    if outcome.steps is None:
        return "unsolvable" if outcome.proved else "exhausted"
    return "optimal" if outcome.proved else "feasible"
