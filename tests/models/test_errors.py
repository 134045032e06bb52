"""Errors: which are retried, how often, and what the run then says."""

import contextlib
import logging
import os
import socket
import ssl
import threading
import time
from email.utils import formatdate

import pytest
import trustme

from goalward import Completed, Failed, Replan, Retry, Stuck
from goalward.core.limits import MODEL_ATTEMPTS
from goalward.models import ModelError, ModelRefused, OpenAIModel, ReplyTruncated
from goalward.models.faults import MAX_RETRY_AFTER
from support.model_server import USAGE, Raw, delta, sse
from support.waiting import until

from .kit import QUICKLY, chatting, doing, error, events, hello, reply, value


async def failure_of(client):
    with pytest.raises(ModelError) as raised:
        await client.complete(hello())
    return raised.value


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 408, 409, 413, 422, 429, 500, 502, 503, 529])
async def test_status_decides_whether_to_retry_and_the_client_never_does(model, direct, status):
    model.always = error(status)
    failure = await failure_of(direct)
    assert f"HTTP {status}: it went wrong" in str(failure)
    assert failure.retryable is (status in (408, 409, 429) or status >= 500)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("fields", "retryable"),
    [({"code": "insufficient_quota"}, False), ({"type": "insufficient_quota"}, False), ({"code": "slow_down"}, True)],
)
async def test_lack_of_credit_is_told_from_throttling_by_code_alone(model, direct, fields, retryable):
    model.say(error(429, "You exceeded your current quota", **fields))
    assert (await failure_of(direct)).retryable is retryable


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "86400"}, MAX_RETRY_AFTER),
        ({"Retry-After": formatdate(4e9, usegmt=True)}, MAX_RETRY_AFTER),
        ({"Retry-After": formatdate(1e9, usegmt=True)}, None),
        *(({"Retry-After": text}, None) for text in ("soon", "-1", "nan", "")),
    ],
)
async def test_retry_after_is_read_in_every_form_and_capped(model, direct, headers, wait):
    model.say(error(429, headers=headers))
    assert (await failure_of(direct)).retry_after == wait


async def test_retry_after_sets_the_time_of_the_next_attempt(model, serving):
    model.say(error(429, headers={"Retry-After": "50"}))
    async with serving(agent := chatting()) as client:
        started = await client.start(agent)
        handle = client.connection.temporal.get_workflow_handle((await started.trace()).run)

        async def waiting():
            pending = (await handle.describe()).raw_description.pending_activities
            return next((one for one in pending if one.HasField("last_failure")), None)

        pending = await until(waiting)
        await started.cancel()
        await started.outcome()
    assert pending.last_failure.application_failure_info.next_retry_delay.seconds == 50


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"message": "the cause"}}],
        {"error": "the cause"},
        {"error": {"message": {"detail": "the cause"}}},
        {"message": "the cause"},
        {"detail": [{"msg": "the cause"}]},
        "<h1>the cause</h1>" + "x" * 100_000,
    ],
    ids=range(6),
)
async def test_error_of_any_shape_shows_its_message(model, direct, both_ways, body):
    model.say(Raw(body, 400))
    said = str(await failure_of(direct))
    assert "the cause" in said and len(said) < 600


@pytest.mark.parametrize(
    ("message", "mend"),
    [
        ("messages.1.reasoning_content is unsupported", "AGENT_RETURN_REASONING"),
        ("messages.1.extra_content is unsupported", "AGENT_RETURN_REASONING"),
        ("stream is not supported", "AGENT_STREAM"),
        ("the upstream provider said no", None),
    ],
)
async def test_refused_feature_names_its_switch(model, direct, message, mend):
    model.say(error(400, message))
    said = str(await failure_of(direct))
    assert mend in said if mend else "AGENT_" not in said


async def test_refusal_that_names_a_feature_is_still_a_refusal(model, direct):
    model.say(Raw({"error": {"message": "the stream was filtered", "code": "content_filter"}}, 400))
    assert isinstance(await failure_of(direct), ModelRefused)


async def test_dropped_connection_can_be_retried(model, direct, both_ways):
    model.say(Raw(iter([sse(delta(content="Half"))]), headers={"Content-Length": 9999}))
    failure = await failure_of(direct)
    assert failure.retryable and f"the connection to {model.url} failed" in str(failure)


@pytest.mark.parametrize(
    "begun", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{"], ids=["at once", "in the reply"]
)
async def test_broken_tls_can_be_retried(monkeypatch, tmp_path, begun):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def garble():
        with context.wrap_socket(listening.accept()[0], server_side=True) as secure, contextlib.suppress(OSError):
            secure.recv(1)
            secure.sendall(begun)
            os.write(secure.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))  # A record that no key opens.
            while secure.recv(1000):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=garble, daemon=True).start()
        failure = await failure_of(OpenAIModel("m", base_url=f"https://127.0.0.1:{listening.getsockname()[1]}/v1"))
    assert failure.retryable and "the connection to" in str(failure) and "bad record mac" in str(failure)


async def test_endpoint_that_is_down_is_named_without_its_password():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}/v1"
        failure = await failure_of(OpenAIModel("m", base_url=f"http://me:hunter2@{address}"))
    assert failure.retryable and address in str(failure) and "hunter2" not in str(failure)


@pytest.mark.parametrize("drop", [": still here\n\n", " "])
async def test_trickle_ends_at_the_deadline(model, drop):
    over = threading.Event()

    def trickle():
        while not over.is_set():
            yield drop
            time.sleep(0.01)

    model.say(Raw(trickle()))
    failure = await failure_of(OpenAIModel("m", timeout=0.3))
    over.set()
    assert failure.retryable and "no complete answer within 0.3 s" in str(failure)


@pytest.mark.parametrize("supervision", [Replan(), Retry(3, backoff=0.01)], ids=["replan", "retry"])
async def test_endpoint_that_always_answers_500_gets_a_bounded_number_of_requests(model, run, supervision):
    model.always = error(500, "the disk is full")
    outcome = await run(chatting(agent={"supervision": supervision}))
    assert isinstance(outcome, Stuck)
    assert "gpt-4o-mini: HTTP 500: the disk is full" in outcome.reason
    assert len(model.requests) == MODEL_ATTEMPTS


async def test_last_allowed_attempt_may_still_succeed(model, run):
    model.say(*[error(503)] * (MODEL_ATTEMPTS - 1), "Hi")
    assert value(await run(chatting())) == "Hi"


async def test_permanent_error_is_sent_once(model, run):
    model.always = error(401, "wrong key")
    assert "HTTP 401: wrong key (check the API key: AGENT_API_KEY" in (await run(chatting())).reason
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "slip",
    [
        Raw({"choices": []}),
        events(delta(content="Half"), done=False),
        error(400, "Failed to call a function", code="tool_use_failed"),
    ],
    ids=["no choices", "stream ends early", "tool_use_failed"],
)
async def test_passing_slip_is_asked_again_and_leaves_no_text_behind(model, run, slip):
    model.say(slip, "Hi")
    assert value(await run(chatting())) == "Hi"
    assert model.requests[0] == model.requests[1]


async def test_model_that_always_fumbles_its_call_is_given_up_on(model, run):
    model.always = error(400, "Failed to call a function", code="tool_use_failed")
    assert "Failed to call a function" in (await run(chatting())).reason
    assert len(model.requests) == MODEL_ATTEMPTS


async def test_tokens_of_a_failed_attempt_are_counted(model, run):
    model.say(Raw({"choices": None, "usage": USAGE}), "Hi")
    assert (await run(chatting())).usage.input_tokens == 60


@pytest.mark.parametrize(
    ("answer", "kind", "tokens"),
    [
        (reply("length", content="Once upon"), ReplyTruncated, 45),
        (reply(content=None, refusal="I cannot help"), ModelRefused, 45),
        (reply("content_filter", content=""), ModelRefused, 45),
        (error(400, code="content_filter"), ModelRefused, 0),
    ],
    ids=["length", "refusal", "filtered reply", "filtered prompt"],
)
async def test_truncation_and_refusal_are_errors_of_their_own_and_not_retried(
    model, run, both_ways, answer, kind, tokens
):
    async def body(ctx):
        with pytest.raises(kind):
            await ctx.llm.chat("Hello", model=["gpt-4o-mini", "gpt-4o"])

    model.always = answer
    outcome = await run(doing(body))
    assert isinstance(outcome, Completed), outcome
    assert (len(model.requests), outcome.usage.output_tokens) == (1, tokens)


async def test_lone_surrogate_is_replaced_without_a_second_request(model, run, both_ways):
    model.say(reply(content="a\ud83db", reasoning_content="\udc00"))
    assert value(await run(chatting())) == "a\ufffdb"
    assert len(model.requests) == 1


async def test_surrogate_pair_split_between_chunks_is_joined(model, run):
    model.say(events(delta(content="\ud83d"), delta("stop", content="\ude00")))
    assert value(await run(chatting())) == "😀"


@pytest.mark.parametrize("configured", [{}, {"AGENT_MODEL": "gpt-4o-mini"}], ids=["nothing", "no key"])
async def test_missing_configuration_names_the_variables(run, monkeypatch, configured):
    for name, text in configured.items():
        monkeypatch.setenv(name, text)
    outcome = await run(chatting())
    assert isinstance(outcome, Failed)
    assert all(name in outcome.reason for name in ("AGENT_MODEL", "AGENT_API_KEY", "AGENT_BASE_URL"))


@pytest.mark.parametrize(
    "echo",
    [
        lambda key: error(401, f"Incorrect API key: {key}"),
        lambda key: Raw("x" * 480 + key, 502, QUICKLY),
        lambda key: events({"error": {"message": {"seen": key}, "code": "insufficient_quota"}}),
        lambda key: reply(content=f"Your key {key} has expired", reasoning_content=key),
        lambda key: reply(refusal=key),
    ],
    ids=["error", "at the cut of a long error", "stream", "reply", "refusal"],
)
async def test_key_that_the_endpoint_echoes_reaches_neither_history_nor_logs(model, serving, caplog, echo):
    caplog.set_level(logging.DEBUG)
    model.always = echo(model.key)
    async with serving(agent := chatting()) as client:
        outcome = await (await client.start(agent)).outcome()
        history = await client.connection.temporal.get_workflow_handle(outcome.trace.run).fetch_history()
    stored = b"".join(event.SerializeToString() for event in history.events).decode("latin-1")
    assert "[hidden]" in stored
    assert model.key[:12] not in stored + caplog.text + outcome.trace.model_dump_json()


async def test_key_in_the_base_url_is_hidden_in_errors(model):
    model.say(error(404, "no route for /v1/chat/completions?key=query-secret"))
    assert "query-secret" not in str(await failure_of(OpenAIModel("m", base_url=model.url + "?key=query-secret")))


async def test_mangled_key_is_neither_sent_nor_shown(model):
    said = str(await failure_of(OpenAIModel("m", api_key="sk-first\nsecond")))
    assert "paste it again" in said and "sk-first" not in said and not model.requests
