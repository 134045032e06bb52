"""The Responses API: the switch to it, its requests, and its odd replies."""

import pytest

from goalward import DefinitionError, Failed, tool
from goalward.models import ModelError, ModelRefused, OpenAIModel, Price
from support.model_server import Raw, tool_call
from support.provider_servers import named_events

from .kit import chatting, error, hello, raw_call, value

USAGE = {"input_tokens": 10, "output_tokens": 5}


@tool
def age_of(name: str) -> int:
    """Look up an age."""
    return 36


@pytest.fixture
def server(provider):
    return provider("responses")


def said(*parts):
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": list(parts)}


def response(*output, status="completed", **fields):
    whole = {"status": status, "output": list(output), "usage": USAGE, **fields}
    return lambda request: (
        named_events({"type": f"response.{status}", "response": whole}) if request.get("stream") else Raw(whole)
    )


HALF = said({"type": "output_text", "text": "Half"})


async def test_endpoint_that_names_the_responses_api_is_switched_over_once(server, run, monkeypatch):
    monkeypatch.delenv("AGENT_API")
    server.say([tool_call("age_of", name="Ada")], "36")
    settings = {"reasoning_effort": "low", "max_tokens": 99, "verbosity": "low"}
    assert value(await run(chatting(tools=[age_of], model=server.model, settings=settings))) == "36"
    assert [one["path"] for one in server.headers] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    last = server.requests[-1]
    assert (last["reasoning"], last["max_output_tokens"], last["text"]) == ({"effort": "low"}, 99, {"verbosity": "low"})
    assert last["tools"][0]["strict"] is False


async def test_switch_that_leads_to_no_answer_is_not_remembered(model, direct):
    model.say(error(400, "try /v1/responses"), error(404, "no such route"), "Hi")
    with pytest.raises(ModelError, match="no such route"):
        await direct.complete(hello())
    assert (await direct.complete(hello())).text == "Hi"


async def test_api_is_chosen_by_argument_and_checked(server, monkeypatch):
    monkeypatch.delenv("AGENT_API")
    server.say("Hi")
    named = OpenAIModel("m", base_url=f"{server.url}/responses", api_key=server.key, api="responses")
    assert ((await named.complete(hello())).text, server.refusals) == ("Hi", [])
    with pytest.raises(DefinitionError, match='"chat" or "responses"'):
        OpenAIModel("n", api="completions")


async def test_nothing_is_stored_whatever_the_settings_say(server):
    server.say("Hi")
    await OpenAIModel("m").complete(hello(settings={"store": True}))
    assert server.requests[0]["store"] is False


async def test_model_without_encrypted_reasoning_is_not_asked_for_it_again(server, run):
    refusal = error(400, "Encrypted content is not supported with this model.", param="include")
    server.check_turn = lambda *_: None
    server.say(refusal, [tool_call("age_of", name="Ada")], "36")
    assert value(await run(chatting(tools=[age_of], model=server.model))) == "36"
    assert ["include" in request for request in server.requests] == [True, False, False]
    assert not any("id" in item or item.get("type") == "reasoning" for item in server.requests[-1]["input"])


async def test_broken_arguments_are_not_sent_back(server, run):
    call = {"type": "function_call", "id": "fc_1", "call_id": "a", **raw_call("age_of", '{"name": ')["function"]}
    server.say(response(call), "Sorry")
    assert value(await run(chatting(tools=[age_of], model=server.model))) == "Sorry"
    _, sent_back, result = server.requests[1]["input"]
    assert sent_back["arguments"] == "{}" and "not valid JSON" in result["output"]


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        (response(HALF, status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "length"),
        (response(HALF, status="incomplete", incomplete_details={"reason": "content_filter"}), "refusal"),
        (response(said({"type": "refusal", "refusal": "No."})), "refusal"),
        (response(HALF, status="failed"), "empty"),
        (response(), "empty"),
    ],
)
async def test_reply_that_did_not_end_well_is_no_answer_and_is_counted(server, both_ways, reply, finish):
    server.say(reply)
    got = await OpenAIModel("m").complete(hello())
    assert (got.finish, got.input_tokens) == (finish, 10)


@pytest.mark.parametrize(
    ("code", "kind", "passes"),
    [
        ("server_error", ModelError, True),
        ("rate_limit_exceeded", ModelError, True),
        ("context_length_exceeded", ModelError, False),
        ("insufficient_quota", ModelError, False),
        ("content_filter", ModelRefused, False),
    ],
)
async def test_error_inside_a_stream_is_judged_by_its_code(server, code, kind, passes):
    fault = {"code": code, "message": "the cause"}
    for reply in (response(status="failed", error=fault), named_events({"type": "error", **fault})):
        server.say(reply)
        with pytest.raises(kind, match="the cause") as raised:
            await OpenAIModel("m").complete(hello())
        assert raised.value.retryable is passes


async def test_output_that_the_last_event_leaves_out_is_taken_from_the_earlier_ones(server):
    done = {"type": "response.output_item.done", "item": HALF}
    server.say(named_events(done, {"type": "response.completed", "response": {"output": [], "usage": USAGE}}))
    assert (await OpenAIModel("m").complete(hello())).text == "Half"


async def test_budget_below_the_lowest_cap_is_a_spent_budget(server, run):
    prices = {server.model: Price(input=0, output=1e6)}
    outcome = await run(chatting(model=server.model), budget_usd=15, prices=prices)
    assert isinstance(outcome, Failed) and "raise budget_usd" in outcome.reason and server.requests == []
