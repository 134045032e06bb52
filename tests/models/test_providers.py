"""What holds for every API: the Responses API, and Anthropic's, Gemini's and Bedrock's own."""

import base64
import itertools
import json
from typing import Any

import pytest
from pydantic import BaseModel, Field

from goalward import Attachment, Failed, tool
from goalward.authoring.context.structured import shape_of
from goalward.models import ChatMessage, ModelError, ModelRequest, ProviderModel
from goalward.protocol.chat import ToolSchema
from support.files import pdf, png, times_in
from support.model_server import Hold, Raw, tool_call
from support.provider_servers import APIS, CACHED, INPUT, OUTPUT, THOUGHT, WRITTEN, named_events

from .kit import QUICKLY, chatting, doing, hello, model_of, value

PHOTO, SCAN = Attachment(png(), "image/png", "photo.png"), Attachment(png(seed=1), "image/png", "scan.png")
CONTRACT = Attachment(pdf(), "application/pdf", "contract.pdf")


class Person(BaseModel):
    name: str
    age: int = Field(ge=0)


@tool
def look_up(name: str) -> dict:
    """Find a person's file."""
    return {"name": name, "scan": SCAN}


@pytest.fixture(params=list(APIS))
def server(request, provider):
    return provider(request.param)


def calls_of(outcome):
    return [call for call in outcome.trace.steps[0].calls if call.type == "model_called"]


async def test_tool_loop_keeps_its_signatures_and_sends_each_file(server, run, both_ways):
    server.say([tool_call("look_up", name="Ada"), tool_call("look_up", name="Bo")], [tool_call("none")], "Both are in.")
    agent = chatting(["Who?", PHOTO, CONTRACT], system="Be brief.", tools=[look_up], model=server.model)
    outcome = await run(agent)
    assert (value(outcome), server.refusals) == ("Both are in.", [])
    last = server.requests[-1]
    assert [times_in(last, file.data) for file in (PHOTO, CONTRACT, SCAN)] == [1, 1, 2]
    assert "Be brief." in json.dumps(last)
    usage = outcome.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (3 * INPUT, 3 * OUTPUT, 3 * CACHED)
    assert usage.cache_write_tokens == 3 * WRITTEN * server.reports_writes
    assert {call.spend.providers for call in calls_of(outcome)} == {(server.otel_name,)}
    assert THOUGHT not in outcome.trace.model_dump_json()


async def test_endpoint_does_refuse_a_turn_that_has_lost_its_signature(server, run):
    async def forgetful(ctx):
        said = await ctx.llm.chat("Who?", tools=[look_up], model=server.model)
        bare = [message.model_copy(update={"extra": {}}) for message in said.messages]
        return await ctx.llm.chat([*bare, "And?"], tools=[look_up], model=server.model)

    server.say([tool_call("look_up", name="Ada")], "Ada.")
    assert "missing signature" in (await run(doing(forgetful))).reason


async def test_conversation_goes_on_and_an_edited_reply_is_sent_as_edited(server, run):
    async def talk(ctx):
        first = await ctx.llm.chat("One", model=server.model)
        second = await ctx.llm.chat([*first.messages, "Two"], model=server.model)
        edited = second.messages[-1].model_copy(update={"content": "Redacted"})
        return (await ctx.llm.chat([*second.messages[:-1], edited, "Three"], model=server.model)).text

    server.say("AAAABBBB", "CCCCDDDD", "Done")
    assert value(await run(doing(talk))) == "Done"
    sent = json.dumps(server.requests[-1])
    assert "AAAA" in sent and "Redacted" in sent and "CCCC" not in sent


@pytest.mark.parametrize(
    ("api", "cost"),
    [
        ("responses", 300 * 5 + 600 * 0.5 + 100 * 6.25 + 50 * 30),
        ("anthropic", 300 * 1 + 600 * 0.1 + 100 * 1.25 + 50 * 5),
        ("google", 400 * 1.5 + 600 * 0.15 + 50 * 9),
        ("bedrock", 300 * 3.3 + 600 * 0.33 + 100 * 4.125 + 50 * 16.5),
    ],
)
async def test_cache_reads_and_writes_have_their_list_prices_and_a_budget_caps_the_reply(provider, run, api, cost):
    server = provider(api)
    server.say("Hi")
    outcome = await run(chatting(model=server.model), budget_usd=0.01)
    assert outcome.usage.cost_usd == pytest.approx(cost / 1e6)
    assert 100 < server.cap(server.requests[0]) < 4000
    spent = await run(chatting(model=server.model), budget_usd=1e-7)
    assert isinstance(spent, Failed) and "raise budget_usd" in spent.reason and len(server.requests) == 1


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("responses", "max_output_tokens is too large"),
        ("anthropic", "max_tokens: 9000 > 8192, which is the maximum allowed number of output tokens"),
        ("google", "It has a maxOutputTokens value of 9000 but the supported range is from 1 to 8193."),
        ("bedrock", "The maximum tokens you requested exceeds the model limit of 8192."),
    ],
)
async def test_budget_that_buys_more_than_the_model_can_write_is_no_error(provider, api, refusal):
    server = provider(api)
    server.say(server.error(400, refusal), "Hi")
    assert (await model_of(server).complete(hello(max_output_tokens=9000))).text == "Hi"
    assert [server.cap(request) == 9000 for request in server.requests] == [True, False]


@pytest.mark.parametrize(("api", "mark"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
async def test_prompt_caching_is_asked_for_unless_it_is_turned_off(provider, api, mark):
    server = provider(api)
    server.always = "Hi"
    for settings in ({}, {"cache": False}):
        await model_of(server).complete(hello(settings=settings))
    assert [mark in json.dumps(request) for request in server.requests] == [True, False]


async def test_text_is_shown_as_it_comes_and_thinking_is_not(server):
    server.say("Hello there")
    shown = []
    await model_of(server).complete(hello(on_text=shown.append))
    assert [piece for piece in shown if piece] == ["Hello", " there"]


async def test_structured_output_follows_a_tool_loop(server, run):
    async def create(ctx):
        return (await ctx.llm.create(Person, "Who?", tools=[look_up], model=server.model)).age

    server.say([tool_call("look_up", name="Ada")], "Ada is 36.", {"name": "Ada", "age": -1}, {"name": "Ada", "age": 36})
    assert (value(await run(doing(create))), server.refusals) == (36, [])
    is_in_prompt = [True, True, *[server.otel_name == "openai"] * 2]  # An unknown host may ignore `text.format`.
    assert ["JSON Schema" in json.dumps(request) for request in server.requests] == is_in_prompt
    assert all("age" in json.dumps(request) for request in server.requests)


async def test_refused_schema_is_asked_for_in_a_weaker_way_which_is_remembered(server):
    def only_by_prompt(request):
        is_by_prompt = "JSON Schema" in json.dumps(request) and "text" not in request
        return "{}" if is_by_prompt else server.error(400, "schema: 'minimum' is not supported")

    server.always, model = only_by_prompt, model_of(server)
    await model.complete(hello(output_schema=shape_of(Person).schema))
    tried = len(server.requests)
    await model.complete(hello(output_schema=shape_of(Person).schema))
    assert tried > 1 and len(server.requests) == tried + 1


@pytest.mark.parametrize(
    ("status", "passes"), [(400, False), (401, False), (404, False), (429, True), (500, True), (503, True), (529, True)]
)
async def test_errors_are_sorted_and_no_library_tries_again(server, both_ways, status, passes):
    server.always = server.error(status, f"the cause, {server.key}", {"Retry-After": "7"})
    with pytest.raises(ModelError, match=rf"HTTP {status}: the cause, \[hidden\]") as raised:
        await model_of(server).complete(hello())
    assert (raised.value.retryable, len(server.requests)) == (passes, 1)
    assert not passes or raised.value.retry_after == 7


async def test_endpoint_that_is_down_may_come_back(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(ModelError) as raised:
        await model_of(server).complete(hello())
    assert raised.value.retryable


@pytest.mark.parametrize("share", [0.1, 0.5, 0.7])
async def test_stream_that_breaks_off_is_never_taken_for_a_reply(server, share):
    def cut(request):
        whole = server.render("A long answer. " * 20, request)
        return Raw(iter([whole.body[: int(len(whole.body) * share)]]), headers=whole.headers)

    server.say(cut)
    try:
        assert (await model_of(server).complete(hello())).finish == "empty"
    except ModelError as failure:
        assert failure.retryable


async def test_endpoint_that_hangs_meets_the_time_limit(server, monkeypatch):
    monkeypatch.setenv("AGENT_TIMEOUT", "1")
    server.always = Hold()
    with pytest.raises(ModelError) as raised:
        await model_of(server).complete(hello())
    assert raised.value.retryable


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(APIS, 2)))
async def test_another_provider_takes_over_in_the_middle_of_a_tool_loop(provider, run, first, second):
    one, other = provider(first), provider(second)
    one.say([tool_call("look_up", name="Ada")], one.error(400, "gone for now"), "Done")
    other.say([tool_call("look_up", name="Bo")])
    outcome = await run(chatting(["Who?", PHOTO], tools=[look_up], model=[one.model, other.model]))
    assert (value(outcome), one.refusals, other.refusals) == ("Done", [], [])
    assert THOUGHT not in json.dumps(other.requests)
    assert [call.spend.providers[0] for call in calls_of(outcome)] == [s.otel_name for s in (one, one, other, one)]


async def test_key_that_a_reply_quotes_reaches_no_history(server, serving):
    server.say(server.error(503, server.key, QUICKLY), [tool_call("look_up", name=server.key)], f"{server.key} is bad.")
    async with serving(agent := chatting(tools=[look_up], model=server.model)) as client:
        run = await client.start(agent)
        assert value(await run.outcome()) == "[hidden] is bad."
        history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
    assert not any(server.key.encode() in event.SerializeToString() for event in history.events)


async def test_refused_request_names_its_attachments(server, run):
    server.say(server.error(400, "unsupported content"))
    reason = (await run(chatting(["What is this?", PHOTO], model=server.model))).reason
    assert "photo.png" in reason and "may not take such attachments" in reason


async def test_file_that_the_api_has_no_form_for_is_refused_unsent(provider, run):
    server = provider("anthropic")
    reason = (await run(chatting([Attachment(b"RIFF", "audio/wav", "a.wav")], model=server.model))).reason
    assert "a.wav" in reason and server.requests == []


async def test_link_to_an_image_is_not_fetched_by_the_worker(provider, run):
    server = provider("google")
    prompt = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"{server.root}/a.png"}}]}]
    assert "pass an Attachment" in (await run(chatting(prompt, model=server.model))).reason


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
@pytest.mark.parametrize("hint", [dict[str, int], list[Any]])
async def test_open_schema_is_not_enforced_where_that_would_empty_it(provider, api, hint):
    server = provider(api)
    server.say("{}")
    await model_of(server).complete(hello(output_schema=shape_of(hint).schema))
    assert "JSON Schema" in json.dumps(server.requests) and not {"output_config", "outputConfig"} & set(
        server.requests[0]
    )


async def test_request_that_cannot_be_built_is_no_outage(provider):
    request = ModelRequest([ChatMessage(role="user", content=[Attachment(b"x", "image/heic", "a.heic").to_json()])])
    with pytest.raises(ModelError, match=r"a\.heic") as raised:
        await model_of(provider("bedrock")).complete(request)
    assert not raised.value.retryable


async def test_openai_s_settings_and_another_provider_s_history_are_taken(server, run):
    history = [
        "Who?",
        {"role": "assistant", "content": "\n\n", "tool_calls": [tool_call("look_up", "functions.look_up:0", name="A")]},
        {"role": "tool", "tool_call_id": "functions.look_up:0", "content": ""},
        CONTRACT,
    ]
    settings = {"reasoning_effort": "none", "tool_choice": {"type": "function", "function": {"name": "look_up"}}}
    server.say("Done")
    assert value(await run(chatting(history, tools=[look_up], model=server.model, settings=settings))) == "Done"
    assert "contract.pdf" in json.dumps(server.requests)


async def test_file_in_an_assistant_s_message_is_refused_and_not_dropped(server, run):
    prompt = ["Hi", {"role": "assistant", "content": ["See", PHOTO]}, "And?"]
    assert "put it in a user's" in (await run(chatting(prompt, model=server.model))).reason


async def test_thinking_that_the_budget_cannot_buy_names_the_budget(provider):
    server = provider("bedrock")
    server.say(server.error(400, "`max_tokens` must be greater than `thinking.budget_tokens`."))
    with pytest.raises(ModelError, match="raise budget_usd"):
        await model_of(server).complete(hello(max_output_tokens=2000, settings={"thinking": "high"}))


async def test_anthropic_error_inside_a_stream_may_pass(provider):
    server = provider("anthropic")
    server.say(named_events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}))
    with pytest.raises(ModelError, match="Overloaded") as raised:
        await model_of(server).complete(hello())
    assert raised.value.retryable


async def test_gemini_is_asked_again_after_a_malformed_call(provider, run, both_ways):
    server = provider("google")
    server.say(lambda _: server.send([], "MALFORMED_FUNCTION_CALL"), "Fine")
    outcome = await run(chatting(model=server.model))
    assert (value(outcome), outcome.usage.input_tokens) == ("Fine", 2 * INPUT)


@pytest.mark.parametrize(("finish", "meaning"), [("MAX_TOKENS", "length"), ("SAFETY", "refusal"), ("OTHER", "length")])
async def test_gemini_reply_that_did_not_end_well_is_not_an_answer(provider, both_ways, finish, meaning):
    server = provider("google")
    server.say(lambda _: server.send([{"text": "Half"}], finish))
    assert (await model_of(server).complete(hello())).finish == meaning


async def test_gemini_delay_in_the_body_is_heeded(provider):
    server = provider("google")
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "17s"}
    server.say(server.error(429, "You exceeded your current quota", details=[delay]))
    with pytest.raises(ModelError) as raised:
        await model_of(server).complete(hello())
    assert (raised.value.retryable, raised.value.retry_after) == (True, 17)


async def test_settings_reach_the_provider_and_an_unknown_one_is_reported(provider, caplog):
    server = provider("anthropic")
    server.say("Hi")
    thinking = {"type": "enabled", "budget_tokens": 1024}
    model = ProviderModel(server.model, name="thinker", settings={"thinking": thinking, "max_tokens": 2000})
    await model.complete(hello(settings={"stop": "END", "tempreature": 0}))
    (sent,) = server.requests
    assert (sent["thinking"], sent["max_tokens"], sent["stop_sequences"]) == (thinking, 2000, ["END"])
    assert '"tempreature"' in caplog.text


async def test_reply_that_holds_only_an_image_is_a_clear_error(provider, run):
    server = provider("google")
    image = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(png()).decode()}}
    server.say(
        lambda request: server.send([image], "STOP"), lambda request: server.send([{"text": "See"}, image], "STOP")
    )
    assert "holds only files (image/png)" in (await run(chatting(model=server.model))).reason
    (call,) = (await run(chatting(model=server.model))).trace.steps[0].calls
    assert call.text == "See" and "were left out" in call.warning


UNION = {"anyOf": [{"type": "object", "properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]}


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
@pytest.mark.parametrize("union", ["anyOf", "oneOf", "allOf"])
async def test_tool_with_a_union_at_its_root_is_offered_as_one_object(provider, api, union):
    server = provider(api)
    server.say("Hi")
    offered = ToolSchema(name="find", description="Find.", parameters={union: UNION["anyOf"]})
    assert (await model_of(server).complete(hello(tools=[offered]))).text == "Hi"
    assert all(f'"{name}": {{"type": "string"}}' in json.dumps(server.requests) for name in "ab")
