"""No reply that a hosted model has really given breaks its conversation."""

import base64
import contextlib
import gzip
import json
from pathlib import Path

import pytest

from support.model_server import Raw
from support.provider_servers import APIS, ChatServer

from .kit import say, talker

RECORDED = Path(__file__).parents[3] / "shared" / "recorded" / "replies"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="needs ../shared/recorded")

KINDS = {"type", "role", "status", "finish_reason", "stop_reason", "finishReason", "stopReason"}
SAID = {"choices", "output", "content", "candidates", "delta", "content_block", "item", "error"}
GIVEN = {"input", "args", "arguments", "logprobs", "logprobsResult", "annotations", "safetyRatings"}
SIGNATURES = {"signature", "encrypted_content", "thoughtSignature"}
TURNS_TOGETHER = 8


def chunks_of(row):
    if "event-stream" not in row["content_type"]:
        return [json.loads(row["body"])]
    data = [line[5:].strip() for line in row["body"].split("\n") if line.startswith("data:")]
    return [json.loads(one) for one in data if one != "[DONE]"]


def shape(value, key=""):
    """The fields that a reply has, with the kinds of its parts and which texts are blank. Repeats count once."""
    if isinstance(value, dict):
        return tuple(sorted((k, shape(v, k)) for k, v in value.items() if k not in GIVEN and v not in (None, [], {})))
    if isinstance(value, list):
        return tuple(dict.fromkeys(shape(item) for item in value))
    return str(value) if key in KINDS else "blank" * (not str(value).strip())


def signatures_in(value):
    if isinstance(value, dict):
        yield from (text for key, text in value.items() if key in SIGNATURES and isinstance(text, str))
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from signatures_in(inner)


def one_of_each_shape(file):
    with gzip.open(RECORDED / f"{file}.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    said = [[{k: v for k, v in chunk.items() if k in SAID} for chunk in chunks_of(row)] for row in rows]
    return list({repr((row["status"], shape(one))): row for row, one in zip(rows, said, strict=True)}.values())


@pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("file", "api"),
    [
        ("chat-completions", None),
        *((name, name) for name in ("responses", "anthropic", "bedrock")),
        ("gemini", "google"),
    ],
    ids=lambda value: str(value),
)
@pytest.mark.slow
async def test_every_shape_of_reply_is_followed_by_another_turn(serving, monkeypatch, queue, file, api, is_streamed):
    rows = [row for row in one_of_each_shape(file) if ("event-stream" in row["content_type"]) == is_streamed]
    with (APIS[api] if api else ChatServer)() as server:
        for name, value in {**server.environment(), "AGENT_STREAM": str(is_streamed)}.items():
            monkeypatch.setenv(name, value)
        server.always, server.signatures = "Fine.", {None}  # Some hosts sign nothing.
        async with serving(agent := talker(queue, model=server.model)) as client:
            for number, row in enumerate(rows):
                for signature in signatures_in(chunks_of(row)):
                    with contextlib.suppress(ValueError):
                        server.signatures |= {signature, base64.b64encode(base64.urlsafe_b64decode(signature)).decode()}
                    server.signatures.add(signature)
                server.say(Raw(row["body"], row["status"], {"Content-Type": row["content_type"], "retry-after": "0"}))
                await say(chat := client.conversation(agent, str(number // TURNS_TOGETHER)), f"Question {number}")
                assert not server.script
                outcome = await say(chat, "And now?")
                assert (outcome.trace.reason, server.refusals) == (None, []), row["body"][:2000]
    assert rows or (file, is_streamed) == ("bedrock", True)
