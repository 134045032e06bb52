"""A newcomer's slips inside an action each get their cause and their mend."""

import datetime
import uuid

import pytest
from pydantic import BaseModel, field_validator

from goalward import Agent, Context, DefinitionError, tool
from goalward.authoring.definition.read_input import example_input, input_json, read_input
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from support.messages import Ask, Report, one_action


@tool
def double(number: int) -> int:
    return number * 2


async def drops_a_call(ask: Ask, ctx: Context) -> Report:
    ctx.call(double, number=1)
    return Report()


async def returns_a_call(ask: Ask, ctx: Context) -> Report:
    return ctx.llm.create(Report, "hi")


def reads_a_call(ask: Ask, ctx: Context) -> Report:
    return Report(text=ctx.memory.recall("x").strip())


@pytest.mark.parametrize(
    ("body", "call"),
    [(drops_a_call, "ctx.call"), (returns_a_call, "ctx.llm.create"), (reads_a_call, "ctx.memory.recall")],
)
async def test_forgotten_await_fails_the_step_and_names_its_line(run, body, call):
    agent = Agent("slip")
    agent.action(body)
    agent.goal("done", Report)
    outcome = await run(agent, Ask())
    assert f"{call} at test_mistakes.py:{body.__code__.co_firstlineno + 1} was never awaited" in outcome.reason
    with pytest.raises(AttributeError, match="never awaited"):
        _ = outcome.result


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (lambda ctx: ctx.call("double", number=1), "Pass the function itself"),
        (lambda ctx: ctx.llm.create("hi", Report), "takes the type first"),
        (lambda ctx: ctx.mailbox.last("Ask"), "takes a message class"),
    ],
)
async def test_wrong_argument_is_named(run, body, says):
    assert says in (await run(one_action(body), Ask())).reason


async def test_one_tool_needs_no_list(run, model):
    model.say("done")
    await run(one_action(lambda ctx: ctx.llm.chat("go", tools=double)), Ask())
    assert [offered["function"]["name"] for offered in model.requests[0]["tools"]] == ["double"]


def test_question_without_a_type_is_refused():
    with pytest.raises(DefinitionError, match="what type the answer has"):
        Agent("slip").question(reads_a_call)


def test_message_that_its_own_validator_would_change_again_is_refused():
    class Charge(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    with pytest.raises(Invalid, match=r"500.* becomes .*50000"):
        message_type(Charge).encode(Charge(cents=5))


def test_input_of_another_class_must_have_the_same_fields():
    class Mine(BaseModel):
        text: str

    class Wrong(BaseModel):
        number: int

    blueprint = one_action(None).blueprint()
    assert read_input(blueprint, input_json(Mine(text="a")))[0].data == {"text": "a"}
    with pytest.raises(Invalid, match='no field "number"'):
        read_input(blueprint, input_json(Wrong(number=1)))


def test_example_input_is_valid_for_dates_and_ids():
    class When(BaseModel):
        day: datetime.date
        moment: datetime.datetime
        wait: datetime.timedelta
        id: uuid.UUID

    agent = Agent("dated")
    agent.action(name="go", inputs=[When], output=Report)(lambda when: Report())
    agent.goal("done", Report)
    assert When.model_validate_json(example_input(agent.blueprint())).day.year == 2030
