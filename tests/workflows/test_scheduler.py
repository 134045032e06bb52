"""Which steps of a plan start, with no server."""

import pytest

from goalward import analysis
from goalward.planning import Beliefs
from goalward.protocol.failure import FailureError
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.options import Options
from goalward.protocol.steps import StepRecord
from goalward.workflows.run.scheduler import Known, Scheduler, Started
from support.gates import Gated


def declared(*steps):
    gated = Gated()
    gated.agent.input = (gated.type("In"),)
    for name, signature, options in steps:
        gated.step(name, signature, **options)
    gated.step("end", "End -> Out")
    gated.step("last", "In -> End")
    return gated.goal("Out")


def decide(agent, plan, started=(), max_parallel=8, given=("In",)):
    blueprint, beliefs = agent.blueprint(), Beliefs()
    domain, goal = blueprint.domain, blueprint.goals["done"]
    options = Options(max_parallel=max_parallel)
    manifest = Manifest(agent="a", domain=domain, goal=goal, policies=blueprint.policies, options=options)
    for name in given:
        beliefs = beliefs.with_message(domain, name)
    moves = tuple((name, domain.action[name].outputs[0]) for name in plan.split())
    newest = {name: Message(type=name, data={}) for name in given}
    return Scheduler(manifest).decide(Known(beliefs, newest, moves, started, {}, {}, 25))


def starting(decision):
    return " ".join(start.action.name for start in decision.to_start)


def undo():
    pass


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        pytest.param(("In -> A", {}), ("In -> B", {}), True, id="independent"),
        pytest.param(("In -> A", {}), ("A -> B", {}), False, id="input"),
        pytest.param(("In -> A", {}), ("In A? -> B", {}), False, id="optional input"),
        pytest.param(("In B? -> A", {}), ("In -> B", {}), False, id="optional input that must stay empty"),
        pytest.param(("In -> A", {}), ("In -> A", {}), False, id="same output"),
        pytest.param(("In -> A B", {}), ("In -> B", {}), False, id="same output on another branch"),
        pytest.param(("In -> A", {}), ("In -> In", {}), False, id="replaces its input"),
        pytest.param(("In -> A", {"establishes": "f"}), ("In -> B", {"requires": "f"}), False, id="flag"),
        pytest.param(("In -> A", {"establishes": "f"}), ("In -> B", {"establishes": "f"}), True, id="same flag"),
        pytest.param(("In -> A", {"establishes": "f"}), ("In -> B", {"revokes": "f"}), False, id="opposite flags"),
        pytest.param(("In -> A", {}), ("In -> B", {"side_effect": True}), False, id="side effect"),
        pytest.param(("In -> A", {"side_effect": True}), ("In -> B", {}), True, id="after a side effect"),
        pytest.param(("In -> A", {}), ("In -> B", {"side_effect": True, "undo": undo}), True, id="undo"),
        pytest.param(("In -> A C", {}), ("In -> B", {"side_effect": True, "undo": undo}), False, id="undo, branch"),
    ],
)
def test_second_step_starts_early_unless_the_order_matters(first, second, overlap):
    agent = declared(("a", *first), ("b", *second))
    assert starting(decide(agent, "a b")) == ("a b" if overlap else "a")
    assert starting(decide(agent, "a b", max_parallel=1)) == "a"


def test_step_that_ended_early_feeds_later_ones_and_is_not_started_again():
    agent = declared(("a", "In -> A", {}), ("b", "In -> B", {}), ("c", "B -> C", {}))
    done = StepRecord(number=2, action="b", key="k", output=Message(type="B", data={}, step=2))
    decision = decide(agent, "a b c", [Started(1, "a", ((0, "In"),)), Started(2, "b", ((0, "In"),), success=done)])
    assert (starting(decision), list(decision.in_plan), decision.to_start[0].inputs) == ("c", [1, 2], (done.output,))


def test_step_that_had_other_messages_is_not_used():
    decision = decide(declared(("a", "In -> A", {})), "a", [Started(7, "a", ((3, "In"),))])
    assert (starting(decision), list(decision.in_plan)) == ("a", [])


@pytest.mark.parametrize(
    ("new", "early"),
    [(("In -> A", {}), ("In -> In", {})), (("In -> A", {"revokes": "f"}), ("In -> B", {"establishes": "f"}))],
    ids=["replaced its input", "set the flag that it clears"],
)
def test_step_that_ran_early_is_overtaken_by_a_new_one_that_it_conflicts_with(new, early):
    decision = decide(declared(("new", *new), ("early", *early)), "new early", [Started(2, "early", ((0, "In"),))])
    assert (decision.to_start[0].overtakes, list(decision.in_plan)) == ((2,), [])


def test_action_that_cannot_run_is_refused_with_those_that_can():
    with pytest.raises(FailureError, match="chose end, which cannot run now; these can: last"):
        decide(declared(), "end")


def test_plan_and_check_say_which_steps_can_overlap():
    gated = Gated(max_parallel=1)
    for name, signature in {"a": "In -> A", "b": "In -> B", "c": "B -> C", "join": "A B C -> Out"}.items():
        gated.step(name, signature)
    assert analysis.plan_for(agent := gated.goal("Out")).after == ((), (), (2,), (1, 3))
    assert "its 4 steps could take the time of 3" in str(analysis.check(agent))
    assert "max_parallel" not in str(analysis.check(declared()))
