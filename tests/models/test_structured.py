from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from goalward import tool
from goalward.context.structured import shape_of
from goalward.limits import SCHEMA_ATTEMPTS
from goalward.models import InvalidOutput
from goalward.serialization.validation import Invalid
from support.model_server import tool_call

from .kit import chatting, doing, results, value


class Person(BaseModel):
    name: str
    age: int = Field(ge=0)


class Tree(BaseModel):
    children: list["Tree"]


class Reading(BaseModel):
    value: int


class Mood(Enum):
    GLAD = "glad"


ADA, ADA_JSON = {"name": "Ada", "age": 36}, '{"name": "Ada", "age": 36}'


@tool
def age_of(name: str) -> int:
    """Look up an age."""
    return 36


def creating(**arguments):
    async def body(ctx):
        try:
            return (await ctx.llm.create(Person, "Who?", **arguments)).model_dump()
        except InvalidOutput as error:
            return str(error)

    return doing(body)


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{ADA_JSON}\n```",
        f"As noted [1], {{braces}} aside, it is {ADA_JSON}. Anything else?",
        f'<think>Perhaps {{"name": "Bob", "age": 1}}</think>\n{ADA_JSON}',
    ],
    ids=["fence", "prose", "thinking"],
)
async def test_json_is_found_inside_other_text(model, run, both_ways, text):
    model.say(text)
    assert value(await run(creating())) == ADA


async def test_leading_thinking_is_left_out_of_a_chat_reply(model, run):
    model.say("<think>hm</think>\n\nWrite <think> tags.")
    assert value(await run(chatting())) == "Write <think> tags."


async def test_answer_that_does_not_fit_goes_back_with_its_errors(model, run):
    model.say({"name": "Ada", "age": -1}, "I would rather not", ADA)
    outcome = await run(creating(system="Be exact."))
    assert value(outcome) == ADA and outcome.usage.input_tokens == 90
    assert "age" in model.prompts[1] and "greater than or equal to 0" in model.prompts[1]
    assert "not JSON" in model.prompts[2]
    roles = [message["role"] for message in model.requests[2]["messages"]]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]


async def test_asking_again_is_bounded(model, run):
    model.always = {"name": "Ada"}
    said = value(await run(creating()))
    assert "no valid Person" in said and "age" in said
    assert len(model.requests) == SCHEMA_ATTEMPTS


async def test_tool_turns_come_first_and_then_a_schema_turn(model, run, both_ways):
    model.say([tool_call("age_of", "a", name="Ada")], "Ada is 36.", ADA)
    assert value(await run(creating(tools=[age_of]))) == ADA
    offered = [("tools" in request, "response_format" in request) for request in model.requests]
    assert offered == [(True, False), (True, False), (False, True)]
    assert results(model.requests[2]) == [("a", "36")]


async def test_fitting_answer_after_tools_needs_no_schema_turn(model, run):
    model.say([tool_call("age_of", "a", name="Ada")], ADA)
    assert value(await run(creating(tools=[age_of]))) == ADA
    assert "JSON Schema" in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("hint", "text", "expected"),
    [
        (list[int], '{"value": [1]}', [1]),
        (list[int], "[1]", [1]),
        (list[int], '{"value": [1], "why": "because"}', [1]),
        (bool, "true", True),
        (str, '{"value": "a <think> b"}', "a <think> b"),
        (Literal["a", "b"], '{"value": "b"}', "b"),
        (Mood, '{"value": "glad"}', Mood.GLAD),
        (dict[str, int], '{"value": 1}', {"value": 1}),
        (Person | None, '{"value": null}', None),
        (Reading | None, '{"value": 3}', Reading(value=3)),
        (Tree, '{"children": [{"children": []}]}', Tree(children=[Tree(children=[])])),
        (Person, '{"name": "A\nda", "age": 1}', Person(name="A\nda", age=1)),
    ],
)
def test_any_type_is_asked_for_as_an_object_and_read_back(hint, text, expected):
    assert shape_of(hint).schema["type"] == "object"
    assert shape_of(hint).read(text) == expected


def test_error_is_about_the_answer_and_not_stray_json_beside_it():
    with pytest.raises(Invalid, match="age"):
        shape_of(Person).read('{"name": "Ada"}, see [1]')
