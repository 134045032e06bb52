import os
import subprocess
import sys
from pathlib import Path

import pytest

from goalward.planning import Plan, plan

from .cases import achieves, action, after, in_slices, review_loop, task, wide_agent


def test_goal_that_already_holds_takes_no_steps():
    assert plan(task([], "In")) == Plan("optimal", (), (), 0)


def test_two_cheap_steps_beat_one_dear_step():
    actions = [action("direct", "In -> Out", 0.9), action("a", "In -> A", 0.1), action("b", "A -> Out", 0.1)]
    assert plan(task(actions, "Out")) == Plan("optimal", ("a", "b"), ("A", "Out"), 0.2)


def test_failure_leads_to_the_next_cheapest_route():
    start = task([action("live", "In -> Out"), action("cached", "In -> Out", 5)], "Out")
    assert plan(after(start, failing="live")).steps == ("cached",)
    assert plan(after(after(start, failing="live"), failing="cached")) == Plan("unsolvable")


def test_edited_draft_is_reviewed_again():
    assert plan(after(review_loop(), "write", "review", good=False)).steps == ("revise", "review", "approve")


def test_draft_is_polished_before_the_review_that_must_survive():
    actions = [
        action("write", "In -> Draft"),
        action("review", "Draft -> Review"),
        action("polish", "Draft -> Draft", establishes="polished"),
        action("publish", "Draft Review -> Out", requires="polished"),
    ]
    assert plan(task(actions, "Out")).steps == ("write", "polish", "review", "publish")


def test_plan_hopes_for_the_branch_that_it_needs():
    actions = [action("sort", "In -> Spam|Ham"), action("reply", "Ham -> Out")]
    assert plan(task(actions, "Out")).outputs == ("Ham", "Out")


def test_one_run_cannot_give_both_branches():
    actions = [action("sort", "In -> Spam|Ham"), action("both", "Spam Ham -> Out")]
    assert plan(task(actions, "Out")).status == "unsolvable"


def test_free_action_that_helps_nothing_is_left_out():
    actions = [action("hint", "In -> Hint", 0), action("answer", "In Hint? -> Out", 0)]
    assert plan(task(actions, "Out")).steps == ("answer",)


@pytest.mark.parametrize("cost", [0, 0.1, 1])
@pytest.mark.parametrize("names", ["xy", "yx"])
def test_first_declared_of_two_equal_producers_wins(names, cost):
    assert plan(task([action(name, "In -> Out", cost) for name in names], "Out")).steps == (names[0],)


@pytest.mark.parametrize("direct_cost", [0.3, 0.1 + 0.2])
def test_first_declared_of_two_equal_routes_wins_whatever_its_length(direct_cost):
    route = [action("a", "In -> A", 0.1), action("b", "A -> Out", 0.2)]
    direct = [action("direct", "In -> Out", direct_cost)]
    assert plan(task(route + direct, "Out")) == Plan("optimal", ("a", "b"), ("A", "Out"), 0.3)
    assert plan(task(direct + route, "Out")) == Plan("optimal", ("direct",), ("Out",), 0.3)


def test_interleaved_routes_tie_by_their_earliest_action():
    actions = [
        action("a", "In -> A"),
        action("b", "In -> B"),
        action("b2", "B -> Out"),
        action("a2", "A -> Out"),
    ]
    assert plan(task(actions, "Out")).steps == ("a", "a2")


def test_independent_steps_run_in_declaration_order():
    actions = [action("join", "A B C -> Out"), *(action(name, f"In -> {name}") for name in "BCA")]
    assert plan(task(actions, "Out")).steps == ("B", "C", "A", "join")


@pytest.mark.parametrize("polish", [False, True])
def test_large_agent_is_planned_optimally_at_every_stage(polish):
    start = wide_agent(polish=polish)
    steps = plan(start).steps
    reviewed = after(start, *steps[:82], good=False)
    for case in (
        start,
        after(start, *steps[:40], failing=steps[40]),
        after(start, *steps[:43], sound10=False),
        after(start, *steps[:80], failing="join"),
        reviewed,
        after(reviewed, failing="revise"),
    ):
        found = plan(case)
        assert found.status == "optimal"
        assert achieves(case, zip(found.steps, found.outputs, strict=True))


def test_spent_budget_gives_the_best_plan_so_far():
    found = plan(wide_agent(), budget=0)
    assert found.status == "feasible"
    assert achieves(wide_agent(), zip(found.steps, found.outputs, strict=True))


def test_spent_budget_without_a_plan_is_exhausted_rather_than_unsolvable():
    assert plan(wide_agent(polish=True), budget=0) == Plan("exhausted")


def test_small_agent_is_planned_without_a_pause():
    assert in_slices(review_loop()) == (plan(review_loop()), 0)


def test_long_search_pauses_and_finds_the_same_plan():
    found, pauses = in_slices(wide_agent(polish=True))
    assert pauses > 1
    assert found == plan(wide_agent(polish=True))


FINGERPRINT = """
from cases import *
from goalward.planning import explain_stuck, plan_in_slices, solve
from goalward.planning.effort import Work

counted, pause_due = [], Work.pause_due
Work.pause_due = lambda work, units=0: counted.append(work.done) or pause_due(work, units)
cases = [make(seed) for seed in range(120) for make in (random_task, random_rewriting_task)]
for case in [*cases, wide_agent(polish=True)]:
    def run():
        print((yield from plan_in_slices(case)), explain_stuck(case))
    print(len(list(run())), sum(counted))
    counted.clear()
for seed in range(100):
    print(solve(random_problem(seed)))
"""


def test_plans_explanations_and_work_do_not_depend_on_the_hash_seed():
    def fingerprint(seed):
        command, folder = [sys.executable, "-c", FINGERPRINT], Path(__file__).parent
        return subprocess.check_output(command, cwd=folder, env={**os.environ, "PYTHONHASHSEED": seed}, text=True)

    assert fingerprint("1") == fingerprint("2")
