"""What endpoints send with status 200, read over HTTP."""

import json
import threading

import pytest

from goalward.models import ModelError, ModelRefused, OpenAIModel
from support.model_server import USAGE, Raw, completion, delta, sse

from .kit import events, hello, raw_call, reply

EVENT_STREAM = {"Content-Type": "text/event-stream"}


async def test_text_parts_are_joined_and_thinking_is_left_out(model, direct, both_ways):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    model.say(reply(content=[thinking, {"type": "text", "text": "Hi "}, {"type": "text", "text": "there"}]))
    assert (await direct.complete(hello())).text == "Hi there"


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        (None, (None, None, None, None)),
        ({"prompt_tokens": None, "completion_tokens": "many"}, (None, None, None, None)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, (None, None, None, None)),
        ({**USAGE, "prompt_tokens_details": None, "completion_tokens_details": None}, (30, 45, None, None)),
        ({**USAGE, "total_tokens": 130}, (30, 100, None, None)),
        ({**USAGE, "total_tokens": 0}, (30, 45, None, None)),
        ({**USAGE, "prompt_cache_hit_tokens": 7}, (30, 45, 7, None)),
        (
            {
                **USAGE,
                "prompt_tokens_details": {"cached_tokens": 10},
                "completion_tokens_details": {"reasoning_tokens": 5},
            },
            (30, 45, 10, 5),
        ),
    ],
)
async def test_tokens_are_counted_or_unknown(model, direct, both_ways, usage, counts):
    model.say(reply(content="Hi", usage=usage))
    got = await direct.complete(hello())
    assert (got.input_tokens, got.output_tokens, got.cached_tokens, got.reasoning_tokens) == counts


@pytest.mark.parametrize(
    ("finish", "meaning"),
    [("STOP", "stop"), ("eos", "stop"), ("length", "length"), ("novel", "length"), ("content_filter", "refusal")],
)
async def test_finish_reason_is_read_for_its_meaning(model, direct, both_ways, finish, meaning):
    model.say(reply(finish, content="Hi"))
    assert (await direct.complete(hello())).finish == meaning


@pytest.mark.parametrize("choices", [None, [], [None], [{"message": None}]])
async def test_reply_without_a_choice_is_empty_but_counted(model, direct, both_ways, choices):
    model.say(Raw({"choices": choices, "usage": USAGE}))
    response = await direct.complete(hello())
    assert (response.finish, response.input_tokens) == ("empty", 30)


@pytest.mark.parametrize(
    ("body", "retryable"),
    [
        ({"error": {"message": "the cause", "code": 502}}, True),
        ({"error": {"message": "the cause", "code": 401}}, False),
        ({"error": {"message": "the cause", "code": "insufficient_quota"}}, False),
        ({"error": {"message": "the cause", "code": "model_not_found"}}, False),
        ({"error": "the cause"}, True),
        ([{"error": {"message": "the cause", "code": 400}}], False),
        ({"object": "error", "message": "the cause", "code": 400}, False),
        ({"choices": [{"error": {"message": "the cause", "code": 503}}]}, True),
    ],
)
async def test_error_sent_with_status_200_is_judged_by_its_code(model, direct, both_ways, body, retryable):
    model.say(Raw(body))
    with pytest.raises(ModelError, match="the cause") as raised:
        await direct.complete(hello())
    assert raised.value.retryable is retryable


@pytest.mark.parametrize(
    ("body", "kind", "retryable"),
    [
        ("<html>Sign in</html>", "text/html", False),
        ('{"choices": [{"mess', "application/json", True),
        ("", "a/b", True),
    ],
)
async def test_body_that_is_no_completion_points_at_the_base_url(model, direct, both_ways, body, kind, retryable):
    model.say(Raw(body, headers={"Content-Type": kind}))
    with pytest.raises(ModelError, match=f"HTTP 200 with {kind}.*base URL, {model.url}") as raised:
        await direct.complete(hello())
    assert raised.value.retryable is retryable


def part(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


A, B = '{"n": 1}', '{"n": 2}'


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        pytest.param(
            [
                part("f", "", id="a", index=0),
                part("g", "", id="b", index=1),
                part(None, A, index=0),
                part(None, B, index=1),
            ],
            [("a", "f", A), ("b", "g", B)],
            id="interleaved by index",
        ),
        pytest.param(
            [part("f", A[:3], id="a"), part(None, A[3:]), part("f", "", id="b"), part(None, B)],
            [("a", "f", A), ("b", "f", B)],
            id="no index",
        ),
        pytest.param(
            [part("f", A, id="a", index=0), part("f", "", id="b", index=0), part("", B, id="", index=0)],
            [("a", "f", A), ("b", "f", B)],
            id="index always 0",
        ),
        pytest.param([part("f", A), part("f", B)], [("", "f", A), ("", "f", B)], id="neither id nor index"),
        pytest.param([part("f", ""), part("g", B)], [("", "f", ""), ("", "g", B)], id="first has no arguments"),
        pytest.param(
            [part("f", A[:3], id="a", index=0), part("f", A[3:], id="a", index=0), part("f", "", id="a", index=0)],
            [("a", "f", A)],
            id="id and name repeated",
        ),
        pytest.param(
            [part("f", A, id="a", index=0), part("f", B, id="a", index=1)],
            [("a", "f", A), ("a", "f", B)],
            id="one id at two indexes",
        ),
        pytest.param([part("f", {"n": 1}, id="a", index=0)], [("a", "f", A)], id="arguments as an object"),
    ],
)
async def test_streamed_calls_are_told_apart(model, direct, parts, expected):
    model.say(events(*parts, delta("tool_calls")))
    response = await direct.complete(hello())
    assert [(call.id, call.name, call.arguments) for call in response.tool_calls] == expected


async def test_chunks_without_a_delta_are_skipped_but_their_usage_is_read(model, direct):
    odd = [{}, None, {"choices": None}, {"choices": [{}]}, {"choices": [{"delta": None}]}, delta(tool_calls=7)]
    model.say(events({"choices": [], "usage": USAGE}, *odd, delta("stop", content="Hi"), {"usage": None}))
    response = await direct.complete(hello())
    assert (response.text, response.output_tokens) == ("Hi", 45)


async def test_streamed_reasoning_is_put_together(model, direct):
    pieces = [delta(reasoning_content=word, reasoning_details=[{"text": word}]) for word in ("a", "b")]
    model.say(events(*pieces, delta("stop", content="Hi", reasoning_content=None)))
    extra = (await direct.complete(hello())).extra
    assert extra == {"reasoning_content": "ab", "reasoning_details": [{"text": "a"}, {"text": "b"}]}


async def test_stream_is_read_whatever_its_framing(model, direct):
    chunk = json.dumps(delta("stop", content="a\u2028é"), ensure_ascii=False)
    body = f"\ufeff: waiting\r\n\r\nid: 1\r\nevent: message\r\ndata:{chunk}"
    model.say(Raw(iter(body), headers=EVENT_STREAM))
    assert (await direct.complete(hello())).text == "a\u2028é"


async def test_stream_without_a_finish_reason_is_dropped(model, direct):
    model.say(events(delta(content="Half"), part("f", A, id="a")))
    response = await direct.complete(hello())
    assert (response.finish, response.text, response.tool_calls) == ("empty", "", ())


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (sse({"error": {"message": "overloaded", "code": 400}}), "overloaded"),
        ('event: error\ndata: {"message": "overloaded"}\n\n', "overloaded"),
        ("event: error\ndata: overloaded\n\n", "overloaded"),
        ('error: {"message": "overloaded"}\n\n', "overloaded"),
        (sse(delta("error")), "ended in an error"),
        ('data: {"choices": [{"del', "cut inside a chunk"),
    ],
)
async def test_stream_that_breaks_off_can_be_retried(model, direct, ending, said):
    model.say(Raw(sse(delta(content="Half")) + ending, headers=EVENT_STREAM))
    with pytest.raises(ModelError, match=said) as raised:
        await direct.complete(hello())
    assert raised.value.retryable


async def test_content_filter_in_a_stream_is_a_refusal(model, direct):
    model.say(events(delta(content="Half"), {"error": {"message": "no", "code": "content_filter"}}))
    with pytest.raises(ModelRefused):
        await direct.complete(hello())


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_body_is_read_as_what_it_is_whatever_its_label(model, direct, kind):
    headers = {"Content-Type": kind}
    model.say(Raw(completion([raw_call("f", A)]), headers=headers))
    model.say(Raw(": ping\n\n" + sse(delta("stop", content="Hi")), headers=headers))
    assert (await direct.complete(hello())).tool_calls[0].arguments == A
    assert (await direct.complete(hello())).text == "Hi"


async def test_text_is_shown_before_the_stream_ends(model, direct):
    shown, seen = [], threading.Event()

    def body():
        yield sse(delta(content="first"))
        yield sse(delta("stop", content=" second" if seen.wait(30) else " too late"))

    model.say(Raw(body(), headers=EVENT_STREAM))
    await direct.complete(hello(on_text=lambda text: (shown.append(text), seen.set())))
    assert shown == ["first", " second"]


async def test_finished_stream_is_kept_though_its_connection_drops(model, direct):
    body = iter([sse(delta("stop", content="Hi"))])
    model.say(Raw(body, headers={**EVENT_STREAM, "Content-Length": 9999}))
    assert (await direct.complete(hello())).text == "Hi"


async def test_finished_stream_is_kept_though_its_connection_stays_open(model):
    over = threading.Event()

    def body():
        yield events(delta("stop", content="Hi")).body
        over.wait(60)

    model.say(Raw(body(), headers=EVENT_STREAM))
    try:
        assert (await OpenAIModel("patient", timeout=20).complete(hello())).text == "Hi"
    finally:
        over.set()
