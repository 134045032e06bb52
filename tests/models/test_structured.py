from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from goalward import tool
from goalward.authoring.context.structured import shape_of
from goalward.authoring.serialization.validation import Invalid
from goalward.core.limits import SCHEMA_ATTEMPTS
from goalward.models import InvalidOutput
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


class Verdict(BaseModel):
    approve: bool


class Card(BaseModel):
    title: str | None = None
    phone: str | None = None


YES, NO = '{"approve": true}', '{"approve": false}'


@pytest.mark.parametrize(
    "text",
    [
        f"Perhaps {YES}</think>{NO}",
        f'Perhaps {YES}, or {{"approve": \n</think>\n\n```json\n{NO}\n```',
        f"{YES}\n</think>\n{YES}\n</think>\n{NO}",
        f"It is {NO}. Once more: {NO}",
    ],
)
async def test_draft_in_thinking_that_has_no_opening_tag_is_not_the_answer(model, run, text):
    async def judge(ctx):
        return (await ctx.llm.create(Verdict, "Well?")).approve

    model.say(text)
    assert value(await run(doing(judge))) is False


@pytest.mark.parametrize("text", [f"{YES} or rather {NO}", f"```json\n{YES}\n```\n{NO}", f"{YES}</think>I cannot say."])
def test_no_answer_is_picked_among_several_or_from_a_draft(text):
    with pytest.raises(Invalid):
        shape_of(Verdict).read(text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("A draft.\n</think>\n\nThe answer.", "The answer."),
        ("Close it with </think> as usual.", None),
        ("Like this:\n```\n</think>\n```", None),
        ("Like this:\n<think>\nhm\n</think>\nanswer", None),
    ],
)
async def test_chat_leaves_out_unopened_thinking_but_not_text_about_the_tag(model, run, text, shown):
    model.say(text)
    assert value(await run(chatting())) == (shown or text)


@pytest.mark.parametrize(
    "echo",
    [
        shape_of(Card).schema,
        {"type": "object", "properties": shape_of(Card).schema["properties"]},
        {"title": "Card", "properties": {"phone": "1"}},
        {"Card": {"phone": "1"}},
    ],
)
async def test_schema_that_is_written_back_is_not_a_value_with_nothing_set(model, run, echo):
    async def read(ctx):
        return (await ctx.llm.create(Card, "Read it.")).phone

    model.say(echo, {"phone": "1"})
    assert value(await run(doing(read))) == "1"


def test_empty_answer_is_still_a_value_with_nothing_set():
    assert shape_of(Card).read("{}") == shape_of(Card).read('{"phone": null, "note": "none"}') == Card()


def adult(person):
    if person.age < 18:
        raise ValueError(f"{person.name} must be of age.")


async def adult_later(person):
    adult(person)


@pytest.mark.parametrize(
    ("check", "told"),
    [(adult, "Ada must be of age"), (adult_later, "Ada must be of age"), (lambda one: one.age > 17, "failed a check")],
)
@pytest.mark.slow
async def test_value_that_fails_its_check_goes_back_to_the_model(model, run, check, told):
    model.say({"name": "Ada", "age": 9}, ADA)
    assert value(await run(creating(check=check))) == ADA and told in model.prompts[1]
    model.always = {"name": "Ada", "age": 9}
    assert told in value(await run(creating(check=check))) and len(model.requests) == 2 + SCHEMA_ATTEMPTS


async def test_bug_in_a_check_fails_the_action_and_is_not_sent_to_the_model(model, run):
    model.always = ADA
    assert "AttributeError" in (await run(creating(check=lambda person: person.years))).reason
    assert len(model.requests) == 1
