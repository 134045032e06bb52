import pytest

from goalward.planning import DEFAULT_BUDGET, Blocked, explain_stuck, plan, solve
from goalward.planning.algorithms.costs import Costs
from goalward.planning.algorithms.exact import RealRules
from goalward.planning.algorithms.lineage import certain_retirements
from goalward.planning.algorithms.needs import Graph, Situation
from goalward.planning.algorithms.relaxation import relax
from goalward.planning.algorithms.strategy import cheapest
from goalward.planning.effort import Work, finish

from .cases import (
    TooBig,
    achieves,
    problem_optimum,
    random_problem,
    random_rewriting_task,
    random_task,
    solves,
    task_optimum,
)

BUDGETS = [0, 700, 1500, 4000, DEFAULT_BUDGET]


def check_claims(answer, optimum, budget):
    if budget == DEFAULT_BUDGET:
        assert answer.status in ("optimal", "unsolvable")
    if answer.status in ("optimal", "unsolvable"):
        assert answer.cost == optimum
    if answer.status in ("unsolvable", "exhausted"):
        assert answer.cost is None and not answer.steps


def check_steps(steps, prices, cost, valid):
    assert valid(steps)
    assert cost == pytest.approx(sum(prices))
    for position, price in enumerate(prices):
        assert price or not valid(steps[:position] + steps[position + 1 :])


def check_problem(seed):
    problem = random_problem(seed)
    optimum = problem_optimum(problem)
    prices = {a.name: a.cost for a in problem.actions}
    for budget in BUDGETS:
        answer = solve(problem, budget)
        check_claims(answer, optimum, budget)
        if answer.cost is not None:
            paid = [prices[step] for step in answer.steps]
            check_steps(answer.steps, paid, answer.cost, lambda steps: solves(problem, steps))


def check_task(task):
    try:
        optimum = task_optimum(task)
    except TooBig:
        return
    for budget in BUDGETS:
        answer = plan(task, budget)
        check_claims(answer, optimum, budget)
        if answer.cost is not None:
            moves = list(zip(answer.steps, answer.outputs, strict=True))
            paid = [task.domain.action[step].cost for step in answer.steps]
            check_steps(moves, paid, answer.cost, lambda moves: achieves(task, moves))
    if optimum is None:
        assert explain_stuck(task) != Blocked()
        return

    # Few tasks get as far as the tighter relaxation or the real rules, so give both every solvable one.
    graph = Graph(task.domain)
    costs = Costs([move.action.cost for move in graph.moves])
    steps, proved = finish(RealRules(graph, task, Work()).cheapest(costs.exact, DEFAULT_BUDGET, None, 0))
    assert proved and costs.total(steps) == optimum
    assert achieves(task, [(graph.moves[step].action.name, graph.moves[step].output) for step in steps])

    situation, work = Situation(graph, task.beliefs), Work()
    tight = finish(relax(situation, task.goal, work, certain=finish(certain_retirements(situation, work))))
    prices = costs.exact + [0] * (len(tight.pre) - len(graph.moves))
    sketch, _ = finish(cheapest(tight, prices, work, DEFAULT_BUDGET))
    assert sum(prices[op] for op in sketch) <= sum(prices[op] for op in steps)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_strips_answers_agree_with_brute_force(first):
    for seed in range(first, first + 250):
        check_problem(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_agent_plans_agree_with_brute_force(first):
    for seed in range(first, first + 250):
        check_task(random_task(seed))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 500, 250))
def test_plans_that_rewrite_messages_agree_with_brute_force(first):
    for seed in range(first, first + 250):
        check_task(random_rewriting_task(seed))
