import json
from pathlib import Path

import pytest

from goalward.planning import Problem, solve

from .cases import solves

SHARED = Path(__file__).resolve().parents[3] / "shared" / "planning"
FILES = sorted(SHARED.glob("*.json"))
MISSING = pytest.param(None, marks=pytest.mark.skip(reason="no problems in ../shared/planning"))
UNPROVED = (
    "agent-dense",
    "ipc-elevators",
    "ipc-gripper-prob03",
    "ipc-gripper-prob04",
    "ipc-transport-p12",
    "ipc-blocks-8-1",
)


@pytest.mark.parametrize("path", FILES or [MISSING], ids=lambda path: path and path.stem)
def test_known_optimum_is_matched(path):
    text = path.read_text()
    problem, optimum = Problem.from_json(text), json.loads(text)["optimal_cost"]
    solution = solve(problem)
    if optimum is None:
        assert solution.status == "unsolvable"
        return
    assert solves(problem, solution.steps)
    if solution.status == "optimal":
        assert solution.cost == optimum
    else:
        assert path.stem.startswith(UNPROVED)
        assert solution.status == "feasible"
        assert path.stem.startswith("ipc") or solution.cost <= 1.15 * optimum


def with_actions(*actions):
    return json.dumps({"init": ["p"], "goal": ["p", "q"], "actions": actions})


def test_deletes_apply_before_adds():
    solution = solve(Problem.from_json(with_actions({"name": "a", "add": ["p", "q"], "del": ["p"]})))
    assert (solution.status, solution.steps, solution.cost) == ("optimal", ["a"], 1)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{", "not valid JSON"),
        ("[]", "must be an object"),
        ('{"init": [], "actions": []}', 'needs "goal"'),
        ('{"init": [1], "goal": [], "actions": []}', '"init" must be a list of strings'),
        (with_actions({}), r'actions\[0\] must be an object with a "name"'),
        (with_actions({"name": "a"}, {"name": "a"}), 'Two actions are named "a"'),
        (with_actions({"name": "a", "pre": "p"}), '"pre" must be a list of strings'),
        (with_actions({"name": "a", "delete": []}), 'unknown field "delete"'),
        *((with_actions({"name": "a", "cost": cost}), '"cost" must be') for cost in (-1, "1", True, float("nan"))),
    ],
)
def test_bad_problem_is_refused_with_the_reason(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        Problem.from_json(text)
