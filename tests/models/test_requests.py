"""What is sent to an endpoint, and where."""

import pytest
from pydantic import BaseModel, Field

from goalward import DefinitionError
from goalward.authoring.context.structured import shape_of
from goalward.models import ModelError, OpenAIModel, ToolSchema
from goalward.models.connections import current_pool
from support.model_server import Raw

from .kit import error, hello

TOOL = ToolSchema(name="look", parameters={"type": "object", "properties": {}})
WRONG_FIELD = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."


class Plain(BaseModel):
    name: str
    age: int | None


class Tree(BaseModel):
    children: list["Tree"]


class WithOpenDict(BaseModel):
    scores: dict[str, int]


class WithDescribedReference(BaseModel):
    person: Plain = Field(description="Who")


class WithDefault(BaseModel):
    name: str = "nobody"


def caps(model):
    return [{key: cap for key, cap in request.items() if key.startswith("max_")} for request in model.requests]


async def test_plain_request_has_no_optional_fields(model):
    model.say("Hi")
    await OpenAIModel("m", stream=False).complete(hello())
    assert model.requests == [{"model": "m", "messages": [{"role": "user", "content": "Hello"}]}]


async def test_refused_cap_field_is_swapped_and_remembered(model, direct, both_ways):
    model.say(error(400, WRONG_FIELD), "Hi", "Hi")
    for _ in range(2):
        await direct.complete(hello(max_output_tokens=50))
    assert caps(model) == [{"max_tokens": 50}, {"max_completion_tokens": 50}, {"max_completion_tokens": 50}]


async def test_swap_that_does_not_help_is_made_once_and_forgotten(model, direct):
    model.say(error(400, WRONG_FIELD), error(400, WRONG_FIELD), "Hi")
    with pytest.raises(ModelError, match="Unsupported"):
        await direct.complete(hello(max_output_tokens=50))
    await direct.complete(hello(max_output_tokens=50))
    assert caps(model) == [{"max_tokens": 50}, {"max_completion_tokens": 50}, {"max_tokens": 50}]


async def test_budget_cap_over_the_models_own_limit_is_dropped(model, direct):
    model.say(error(400, "max_tokens is too large: 90000. This model supports at most 16384."), "Hi")
    await direct.complete(hello(max_output_tokens=90_000))
    assert caps(model) == [{"max_tokens": 90_000}, {}]


async def test_users_cap_over_the_models_own_limit_is_reported(model, direct):
    model.always = error(400, "max_tokens is too large: 90000.")
    with pytest.raises(ModelError, match="too large"):
        await direct.complete(hello(settings={"max_tokens": 90_000}))
    assert len(model.requests) == 1


async def test_lower_of_two_caps_is_sent(model, direct):
    model.always = "Hi"
    for budget in (10, 99):
        await direct.complete(hello(max_output_tokens=budget, settings={"max_completion_tokens": 20}))
    assert caps(model) == [{"max_tokens": 10}, {"max_tokens": 20}]


async def test_refused_stream_options_are_left_out_from_then_on(model, direct):
    model.say(error(422, "stream_options: extra inputs are not permitted"), "Hi", "Hi")
    for _ in range(2):
        await direct.complete(hello())
    assert ["stream_options" in request for request in model.requests] == [True, False, False]


async def test_calls_settings_win_over_the_models(model):
    model.say("Hi")
    await OpenAIModel("m", settings={"temperature": 1, "seed": 7}).complete(hello(settings={"temperature": 0}))
    assert (model.requests[0]["temperature"], model.requests[0]["seed"]) == (0, 7)


async def test_tool_settings_are_sent_only_beside_tools(model, direct):
    model.always, settings = "Hi", {"tool_choice": "auto", "parallel_tool_calls": False}
    for tools in ([TOOL], []):
        await direct.complete(hello(tools=tools, settings=settings))
    assert [settings.keys() & request.keys() for request in model.requests] == [settings.keys(), set()]


@pytest.mark.parametrize(
    ("kind", "strict"),
    [(Plain, True), (Tree, True), (WithOpenDict, False), (WithDescribedReference, False), (WithDefault, False)],
)
async def test_schema_is_strict_only_where_it_qualifies(model, direct, kind, strict):
    model.say("{}")
    await direct.complete(hello(output_schema=shape_of(kind).schema))
    form = model.requests[0]["response_format"]["json_schema"]
    assert (form["strict"], form["schema"]["type"]) == (strict, "object")
    assert ("additionalProperties" in form["schema"]) is strict
    assert ("#/$defs/" in str(form)) == ("$defs" in form["schema"])


@pytest.mark.parametrize(("mode", "form"), [("json_object", {"type": "json_object"}), ("prompt", None)])
async def test_simpler_output_modes_put_the_schema_in_the_prompt(model, monkeypatch, mode, form):
    monkeypatch.setenv("AGENT_OUTPUT_MODE", mode)
    model.say("{}")
    await OpenAIModel("m").complete(hello(output_schema=shape_of(Plain).schema))
    assert model.requests[0].get("response_format") == form
    assert '"age"' in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    "ending", ["", "/", "//", "/chat/completions", "/chat/completions/", "/?api-version=1", " ", "#top"]
)
@pytest.mark.parametrize("given_in", ["code", "environment"])
async def test_base_url_may_end_in_any_usual_way(model, monkeypatch, ending, given_in):
    model.say("Hi")
    monkeypatch.setenv("AGENT_BASE_URL", model.url + ending)
    await OpenAIModel("m", base_url=model.url + ending if given_in == "code" else None).complete(hello())
    assert model.headers[0]["path"] == "/v1/chat/completions" + "?api-version=1" * ("?" in ending)


@pytest.mark.parametrize("url", ["127.0.0.1:1/v1", "http://", "http://[::1/v1", "http://127.0.0.1:port/v1"])
async def test_base_url_that_is_no_address_is_named_and_not_retried(url):
    with pytest.raises(ModelError, match="the base URL must look like") as raised:
        await OpenAIModel("m", base_url=url).complete(hello())
    assert not raised.value.retryable


@pytest.mark.parametrize("key", [None, "its-own-key"])
async def test_nothing_from_the_environment_reaches_a_base_url_given_in_code(model, second, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient-value")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: ambient-value\nauthorization: Bearer ambient-value")
    second.say("Hi")
    await OpenAIModel("m", base_url=second.url, api_key=key).complete(hello())
    sent = {name.lower(): text for name, text in second.headers[0].items()}
    assert "ambient-value" not in str(sent) and model.key not in str(sent)
    assert (sent["authorization"], sent["content-type"]) == (f"Bearer {key or 'none'}", "application/json")


async def test_configured_endpoint_gets_the_configured_key_and_organisation(model, direct, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    model.say("Hi")
    await direct.complete(hello())
    sent = {name.lower(): text for name, text in model.headers[0].items()}
    assert (sent["authorization"], sent["openai-organization"]) == (f"Bearer {model.key}", "org-1")


async def test_another_host_gets_nothing_of_the_openai_variables(model, direct, monkeypatch):
    monkeypatch.delenv("AGENT_API_KEY")
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "only-for-openai")
    model.say("Hi")
    await direct.complete(hello())
    assert "only-for-openai" not in str(model.headers)


async def test_redirect_is_followed_and_takes_no_key_to_another_host(model, direct, second):
    model.say(Raw("", 307, {"Location": f"{second.url}/chat/completions"}))
    second.say("Hi")
    assert (await direct.complete(hello())).text == "Hi"
    assert model.key in str(model.headers) and model.key not in str(second.headers)


async def test_only_the_models_own_time_limit_ends_a_request(model, direct):
    current_pool().timeout = 1e-9
    model.say("Hi")
    assert (await direct.complete(hello())).text == "Hi"


async def test_one_connection_serves_many_calls_and_models(model, direct, both_ways, monkeypatch):
    accepted, accept = [], model.process_request
    monkeypatch.setattr(model, "process_request", lambda *args: (accepted.append(args), accept(*args)))
    model.always = "Hi"
    for client in (direct, direct, OpenAIModel("other"), direct):
        await client.complete(hello())
    assert len(accepted) == 1


@pytest.mark.parametrize("arguments", [{"output_mode": "xml"}, {"timeout": 0}])
def test_wrong_argument_is_refused_where_the_model_is_declared(arguments):
    with pytest.raises(DefinitionError, match=next(iter(arguments))):
        OpenAIModel("m", **arguments)
