"""Brute force walks all that a run can do: any input, failures, branches, subclasses and verdicts."""

from collections import Counter
from dataclasses import replace
from itertools import permutations, product
from random import Random
from types import SimpleNamespace

import pytest

from goalward.analysis import check, plan_for, route_without, why_not
from goalward.planning import Beliefs, Task
from goalward.protocol.manifest import Policy
from goalward.protocol.options import Options

from .cases import TooBig, achieves, random_rewriting_task, random_task, task_optimum


@pytest.fixture(autouse=True)
def no_flows(monkeypatch):
    """The search for untrusted text reads actions' functions, which the random cases lack. It has its own tests."""
    monkeypatch.setattr("goalward.analysis.findings._check_flows", lambda agent: [])


def stand_in(case, derives=False):
    """The random cases have shapes that `Agent` would refuse, such as a flag that nothing sets."""
    blueprint = SimpleNamespace(
        domain=case.domain,
        goals={"goal": case.goal},
        default_goal="goal",
        policies={a.name: Policy() for a in case.domain.actions},
        inputs=(type("A", (), {}),),
        optional_inputs=(),
    )
    return SimpleNamespace(
        name="case",
        actions={},
        options=Options(),
        planner=None,
        beliefs=print if derives else None,
        blueprint=lambda: blueprint,
    )


def verdicts(beliefs, names):
    return [beliefs.observing(zip(names, held, strict=True)) for held in product([False, True], repeat=len(names))]


def given(domain, names):
    beliefs = Beliefs()
    for name in names:
        beliefs = beliefs.with_message(domain, name)
    return beliefs


def explore(case, without=None, *, subclasses=True, derives=False, limit=600):
    """Every state that a run can get to, and the names of the actions and the goal that it gets to."""
    domain, accepted = case.domain, case.domain.fitting(("A",))
    starts = [given(domain, names) for size in (0, 1, 2) for names in permutations(accepted, size)]
    agenda = [seen for start in starts[len(accepted) == 1 :] for seen in verdicts(start, list(domain.condition))]
    states, reached = {}, set()
    for beliefs in agenda:
        key = beliefs.live, beliefs.true, frozenset(Counter(beliefs.uses + beliefs.effects).items())
        if states.setdefault(key, beliefs) is not beliefs:
            continue
        if len(states) > limit:
            raise TooBig
        views = verdicts(beliefs, "xypq") if derives else [beliefs]
        if any(view.reaches(domain, case.goal) for view in views):
            reached.add("goal")
        for action in domain.actions:
            if not any(view.allows(domain, action) for view in views):
                continue
            if action.name == without or len(beliefs.uses) < 2:  # Later failures only multiply the states.
                agenda.append(beliefs.after_failure(domain, action))
            if action.name == without:
                continue
            reached.add(action.name)
            below = domain.fitting(tuple(filter(None, action.outputs))) if subclasses else ()
            for output in dict.fromkeys((*action.outputs, *below)):
                after = beliefs.after_success(domain, action, output)
                read = {
                    c.name: (beliefs.bind(domain, c.inputs), after.bind(domain, c.inputs)) for c in domain.conditions
                }
                agenda += verdicts(after, [name for name, (old, new) in read.items() if old != new or output in new])
    return list(states.values()), reached


def assert_allowed(case, route, derives):
    domain = case.domain
    beliefs = given(domain, route.given).observing((name, True) for name in domain.condition)
    for step, output in zip(route.steps, route.outputs, strict=True):
        view = beliefs.observing([("x", True), ("y", True)]) if derives else beliefs
        assert view.allows(domain, domain.action[step])
        beliefs = beliefs.after_success(domain, domain.action[step], output)


def check_proofs(case, random):
    names, derives = [a.name for a in case.domain.actions], random.random() < 0.15
    guard = random.choice(names)
    _, reached = explore(case, guard, derives=derives)
    for target in {*names, "goal"} - {guard}:
        proof = route_without(stand_in(case, derives), reaching=target, without=guard)
        assert proof.proved == (target not in reached)
        if proof.route:
            assert guard not in proof.route.steps and target in ("goal", *proof.route.steps[-1:])
            assert_allowed(case, proof.route, derives)


def check_report(case, random):
    states, reached = explore(case)
    findings = check(stand_in(case)).findings

    def subjects(kind):
        return {finding.subject for finding in findings if finding.kind == kind}

    def plannable(without=None):
        return "goal" in explore(case, without, subclasses=False)[1]

    names = set(case.domain.action)
    assert subjects("never_runs") == names - reached
    assert subjects("no_approval") == {a.name for a in case.domain.actions if a.side_effect} & reached
    assert bool(subjects("unreachable_goal")) != plannable()
    if plannable():
        assert subjects("single_point_of_failure") == {name for name in names if not plannable(name)}
    lean = [replace(a, max_runs=0) if a.name in subjects("never_helps") else a for a in case.domain.actions]
    for state in random.sample(states, min(4, len(states))):
        without = Task(replace(case.domain, actions=tuple(lean)), state, case.goal)
        assert task_optimum(without) == task_optimum(replace(case, beliefs=state))


def check_reasons(case, random):
    domain, agent = case.domain, stand_in(case)
    case = replace(case, beliefs=given(domain, "A").observing((name, True) for name in domain.condition))
    best = plan_for(agent).route
    assert (best and best.cost) == task_optimum(case)
    for action in domain.actions:
        marked = [replace(a, establishes=(*a.establishes, "ran")) if a is action else a for a in domain.actions]
        marking = replace(case, domain=replace(domain, actions=tuple(marked)))
        can_run = task_optimum(replace(marking, goal=replace(case.goal, type=None, requires=("ran",)))) is not None
        floor = task_optimum(replace(marking, goal=replace(case.goal, requires=(*case.goal.requires, "ran"))))
        answer = why_not(agent, action.name)
        assert (answer.reason == "cannot_run") == (not can_run)
        assert (answer.reason == "in_plan") == bool(best and action.name in best.steps)
        if route := answer.route:
            moves = list(zip(route.steps, route.outputs, strict=True))
            assert action.name in route.steps and achieves(case, moves) and route.cost >= floor
            assert (answer.reason == "dearer") == (route.cost > best.cost)


@pytest.mark.slow
@pytest.mark.parametrize("make", [random_task, random_rewriting_task])
@pytest.mark.parametrize("claims", [check_proofs, check_report, check_reasons])
def test_claims_agree_with_brute_force(claims, make, seeds=range(30)):
    settled = 0
    for seed in seeds:
        try:
            claims(make(seed), Random(seed))
            settled += 1
        except TooBig:
            continue
    assert settled >= len(seeds) // 5
