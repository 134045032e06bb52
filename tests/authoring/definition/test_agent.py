import dataclasses
import json

import pytest
from pydantic import BaseModel

from goalward import Agent, Context, DefinitionError, Expression, Retry
from goalward.authoring.definition.read_input import example_input, read_input
from goalward.authoring.serialization.validation import Invalid
from support.messages import Ask, Notes, Report


def write(ask: Ask) -> Report:
    """Write it
    down.

    Details."""
    return Report(text=ask.text)


def no_hint(ask) -> Report: ...
def no_return(ask: Ask): ...
def takes_set(asks: set[Ask]) -> Report: ...
def takes_twice(a: Ask, b: Ask) -> Report: ...
def names_nothing(ask: "Nowhere") -> Report: ...  # noqa: F821
def undo_needs_notes(notes: Notes): ...
def needs_context(ask: Ask, ctx: Context) -> bool: ...


def twin_types(ask: Ask) -> dataclasses.make_dataclass("Ask", []): ...


@pytest.mark.parametrize(
    ("function", "options", "says"),
    [
        (no_hint, {}, 'the parameter "ask" has no type hint'),
        (no_return, {}, "there is no return type hint"),
        (takes_set, {}, "is not a message class; use a pydantic model"),
        (takes_twice, {}, "two parameters take Ask"),
        (names_nothing, {}, "a type hint cannot be resolved"),
        (twin_types, {}, 'two types are named "Ask"'),
        (write, {"cost": -1}, "the cost is -1; give it a finite cost of 0 or more"),
        (write, {"cost": float("nan")}, "the cost is nan"),
        (write, {"max_runs": 0}, "max_runs is 0"),
        (write, {"timeout": 0}, "a time-out must be over 0"),
        (write, {"supervision": Retry}, "supervision= takes Replan()"),
        (write, {"requires": ["paid"]}, 'requires the flag "paid", which nothing sets. Add establishes=["paid"]'),
        (write, {"revokes": "paid"}, 'revokes the flag "paid", which nothing sets'),
        (write, {"requires": [lambda ask: True]}, "has no type hint"),
        (write, {"requires": [needs_context]}, "must take one or more messages, and nothing else"),
        (write, {"undo": write}, "add side_effect=True"),
        (write, {"undo": undo_needs_notes, "side_effect": True}, "gets only the action's inputs and output"),
        (write, {"approval": "no"}, "approval= takes True or a predicate"),
        (write, {"approval": lambda aks: True}, 'Did you mean "ask"?'),
    ],
)
def test_unworkable_action_is_refused_with_its_name_and_the_mend(function, options, says):
    agent = Agent("a")
    with pytest.raises(DefinitionError) as refusal:
        agent.action(**options)(function)
        agent.goal("done", Report)
        agent.blueprint()
    assert f'action "{function.__name__}"' in str(refusal.value)
    assert says in str(refusal.value)


def test_two_actions_with_one_name_are_refused():
    agent = Agent("a")
    agent.action(write)
    with pytest.raises(DefinitionError, match='two actions are named "write"'):
        agent.action(write)


def test_goal_that_nothing_produces_is_refused():
    agent = Agent("a")
    agent.action(write)
    with pytest.raises(DefinitionError, match="there is no goal"):
        agent.blueprint()
    agent.goal("noted", Notes)
    with pytest.raises(DefinitionError, match='goal "noted": no action produces Notes'):
        agent.blueprint()


def test_misspelt_agent_option_is_refused():
    with pytest.raises(DefinitionError, match='Did you mean "max_steps"'):
        Agent("a", max_step=3)


@pytest.mark.parametrize(("source", "says"), [("txet == ''", 'Did you mean "text"'), ("text ==", "not valid CEL")])
def test_unworkable_expression_is_refused(source, says):
    with pytest.raises(DefinitionError, match=says):
        Expression(Ask, source)


def test_decorator_returns_the_function_and_reads_its_docstring():
    agent = Agent("a")
    assert agent.action(cost=2)(write) is write
    agent.goal("done", Report)
    assert agent.blueprint().policies["write"].description == "Write it down."


def test_string_hints_may_name_local_classes():
    class Local(BaseModel):
        n: int

    agent = Agent("a")

    @agent.action
    def go(local: "Local") -> "Report": ...

    agent.goal("done", Report)
    assert agent.blueprint().inputs == (Local,)
    assert json.loads(example_input(agent.blueprint())) == {"n": 1}


def two_inputs():
    agent = Agent("a")

    @agent.action
    def join(ask: Ask, notes: Notes) -> Report: ...

    agent.goal("done", Report)
    return agent.blueprint()


def test_several_inputs_are_keyed_by_type_name():
    messages = read_input(two_inputs(), {"Ask": {"text": "a"}, "Notes": {"text": "n"}})
    assert [(m.type, m.data) for m in messages] == [("Ask", {"text": "a"}), ("Notes", {"text": "n"})]
    with pytest.raises(Invalid, match=r'no type "Note"\. Did you mean "Notes"'):
        read_input(two_inputs(), {"Ask": {}, "Note": {}})


def test_unknown_nested_field_is_refused_with_the_nearest_name():
    class Outer(BaseModel):
        asks: list[Ask]

    agent = Agent("a")
    agent.action(inputs=[Outer], output=Report, name="go")(lambda outer: Report())
    agent.goal("done", Report)
    with pytest.raises(Invalid, match=r'no field "asks.0.txt". Did you mean "text"'):
        read_input(agent.blueprint(), {"asks": [{"txt": "x"}]})
