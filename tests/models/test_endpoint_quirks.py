"""Endpoints that speak chat completions in their own way."""

import json

import pytest
from pydantic import BaseModel, HttpUrl

from goalward import tool
from goalward.authoring.context.structured import shape_of
from goalward.models import ModelError, ModelResponse, OpenAIModel, Price
from goalward.models.pricing import Pricer
from support.model_server import USAGE, Raw, delta

from .kit import chatting, error, events, hello, raw_call, reply, value

COUNTED = {"choices": [], "usage": USAGE}


class Link(BaseModel):
    url: HttpUrl


@tool
def now() -> str:
    """The time."""
    return "noon"


@pytest.mark.parametrize(
    ("stream", "cap", "finish"),
    [
        (events(delta(content="Hi"), COUNTED), None, "stop"),
        (events(delta(content="Hi"), COUNTED), USAGE["completion_tokens"], "length"),
        (events(delta(content="Hi"), COUNTED, done=False), None, "empty"),
        (events(delta(content="Hi")), None, "empty"),
        (events(COUNTED), None, "empty"),
    ],
    ids=["whole", "at its cap", "no end marker", "no usage", "no content"],
)
async def test_stream_without_a_finish_reason_counts_if_it_is_plainly_whole(model, direct, stream, cap, finish):
    model.say(stream)
    assert (await direct.complete(hello(max_output_tokens=cap))).finish == finish


@pytest.mark.parametrize(
    ("fields", "cached", "written"),
    [
        ({"num_cached_tokens": 20}, 20, None),
        ({"num_cached_tokens": 20, "prompt_tokens_details": {"cached_tokens": 0}}, 20, None),
        ({"prompt_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 20}}, 5, 20),
        ({"cache_read_input_tokens": 5, "cache_creation_input_tokens": 20}, 5, 20),
    ],
)
async def test_cache_counts_are_found_in_each_provider_s_field(model, direct, both_ways, fields, cached, written):
    model.say(reply(content="Hi", usage=USAGE | fields))
    got = await direct.complete(hello())
    assert (got.cached_tokens, got.cache_write_tokens) == (cached, written)


@pytest.mark.parametrize(
    ("name", "price", "counts", "cost"),
    [
        ("gpt-5.6-sol", None, {"cache_write_tokens": 100_000}, 0.625),
        ("claude-haiku-4-5", None, {"cache_write_tokens": 100_000, "long_cache_write_tokens": 40_000}, 0.155),
        ("own", Price(input=1, output=1, cache_write=2), {"cache_write_tokens": 50_000}, 0.15),
        ("own", Price(input=1, output=1), {"cache_write_tokens": 50_000}, 0.1),
        ("own", Price(input=1, output=1, cache_write=2), {"cache_write_tokens": 10**6, "cached_tokens": 10**5}, 0.1),
    ],
)
def test_cache_writes_have_a_price_of_their_own(model, name, price, counts, cost):
    response = ModelResponse(input_tokens=100_000, output_tokens=0, **counts)
    assert Pricer(OpenAIModel(name, price=price), {}).spend(hello(), response).usage.cost_usd == pytest.approx(cost)


def test_price_without_a_write_rate_has_the_json_that_keys_were_made_from():
    assert json.loads(Price(input=1, output=2).model_dump_json()) == {"input": 1, "output": 2, "cached_input": None}


@pytest.mark.parametrize(
    ("refuses", "forms"),
    [
        (lambda form: form.get("json_schema", {}).get("strict"), ["json_schema", "json_schema"]),
        (lambda form: form.get("type") == "json_schema", ["json_schema", "json_schema", "json_object"]),
        (bool, ["json_schema", "json_schema", "json_object", None]),
    ],
)
async def test_refused_schema_is_weakened_step_by_step_and_only_once(model, direct, refuses, forms):
    refusal = error(400, "Invalid schema for response_format 'Link': 'uri' is not a valid format.")
    model.always = lambda request: refusal if refuses(request.get("response_format", {})) else "{}"
    for _ in range(2):
        await direct.complete(hello(output_schema=shape_of(Link).schema))
    assert [request.get("response_format", {}).get("type") for request in model.requests] == [*forms, forms[-1]]
    model.say("{}")
    await direct.complete(hello(output_schema=shape_of(int).schema))
    assert model.requests[-1]["response_format"]["json_schema"]["strict"]


async def test_malformed_function_call_is_asked_for_again(model, run, both_ways):
    model.say(reply("function_call_filter: MALFORMED_FUNCTION_CALL", content=None), "Fine")
    assert value(await run(chatting())) == "Fine"


async def test_delay_in_the_body_of_a_429_is_heeded(model, direct):
    details = [{"@type": "QuotaFailure"}, {"@type": "RetryInfo", "retryDelay": "12.5s"}]
    model.say(Raw([{"error": {"code": 429, "message": "slow down", "details": details}}], 429))
    with pytest.raises(ModelError) as raised:
        await direct.complete(hello())
    assert raised.value.retry_after == 12.5


@pytest.mark.parametrize(("counted", "warns"), [(2048, True), (40_010, False), (None, False)])
async def test_prompt_that_was_probably_cut_is_warned_of_in_the_trace(model, run, counted, warns):
    model.say(reply(content="Hi", usage={"prompt_tokens": counted, "completion_tokens": 1}))
    (call,) = (await run(chatting("word " * 40_000))).trace.steps[0].calls
    assert ("probably cut: it has 40,000 words" in (call.warning or "")) is warns


async def test_reasoning_field_goes_back_beside_its_tool_call(model, run, both_ways):
    model.say(reply("tool_calls", reasoning="Need the time.", tool_calls=[raw_call("now", "{}")]), "Noon")
    assert value(await run(chatting(tools=[now]))) == "Noon"
    assert model.requests[1]["messages"][1]["reasoning"] == "Need the time."


async def test_reasoning_field_is_left_out_once_it_has_been_refused(model, run):
    thinking = reply("tool_calls", reasoning="Need the time.", tool_calls=[raw_call("now", "{}")])
    model.say(thinking, error(400, "messages.1: property 'reasoning' is unsupported"), thinking, "Noon")
    assert value(await run(chatting(tools=[now]))) == "Noon"
    assert ["Need the time" in json.dumps(request) for request in model.requests] == [False, True, False, False]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://api.mistral.ai/v1", "mistral_ai"),
        ("https://mine.openai.azure.com/openai/v1", "azure.ai.openai"),
        ("http://localhost:11434/v1", "openai"),
    ],
)
def test_provider_is_told_from_the_base_url(url, name):
    assert OpenAIModel("m", base_url=url)._otel_provider_name() == name
