"""Real replies of hosted models, served from loopback and compared with a reading that shares no code with Goalward."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from goalward.core.settings import Settings
from goalward.models import ModelError
from goalward.models.by_name import model_by_name
from support.model_server import Raw

from .kit import hello

RECORDED = Path(__file__).parents[3] / "shared" / "recorded" / "replies"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="needs ../shared/recorded")


def dig(value, *path):
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value or 0


def read_chat(chunks):
    text, calls, usage = "", {}, {}
    for chunk in chunks:
        usage = chunk.get("usage") or dig(chunk, "x_groq", "usage") or usage
        for choice in chunk.get("choices") or ():
            said = choice.get("message") or choice["delta"]
            content = said.get("content") or ""
            text += content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            for position, call in enumerate(said.get("tool_calls") or ()):
                known = calls.setdefault(call["index"] if "delta" in choice else position, ["", ""])
                known[0] += call["function"].get("name") or ""
                known[1] += call["function"].get("arguments") or ""
    sent = dig(usage, "prompt_tokens")
    cached = dig(usage, "prompt_tokens_details", "cached_tokens") or dig(usage, "num_cached_tokens")
    written = dig(usage, "prompt_tokens_details", "cache_write_tokens")
    counts = (sent, max(dig(usage, "completion_tokens"), dig(usage, "total_tokens") - sent), cached, written)
    return text, [(name, json.loads(given or "{}")) for name, given in calls.values()], counts if sent else (0,) * 4


def read_responses(chunks):
    whole = chunks[-1].get("response", chunks[-1])
    output, usage = whole["output"], whole["usage"]
    text = "".join(part["text"] for item in output if item["type"] == "message" for part in item["content"])
    calls = [(item["name"], json.loads(item["arguments"])) for item in output if item["type"] == "function_call"]
    cache = [dig(usage, "input_tokens_details", name) for name in ("cached_tokens", "cache_write_tokens")]
    return text, calls, (usage["input_tokens"], usage["output_tokens"], *cache)


def read_anthropic(chunks):
    blocks, usage = [], {}
    for chunk in chunks:
        usage |= (chunk.get("message") or chunk).get("usage", {})
        blocks += chunk.get("content") or [chunk["content_block"]] if chunk["type"] in _WITH_BLOCKS else []
        for field in ("text", "partial_json"):
            if piece := dig(chunk, "delta", field):
                blocks[-1][field] = blocks[-1].get(field, "") + piece
    uses = [block for block in blocks if block["type"] == "tool_use"]
    calls = [(use["name"], json.loads(use["partial_json"]) if "partial_json" in use else use["input"]) for use in uses]
    cache = [dig(usage, name) for name in ("cache_read_input_tokens", "cache_creation_input_tokens")]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    return text, calls, (usage["input_tokens"] + sum(cache), usage["output_tokens"], *cache)


_WITH_BLOCKS = ("message", "content_block_start")


def read_gemini(chunks):
    parts = [part for chunk in chunks for part in dig(chunk["candidates"][0], "content", "parts") or ()]
    usage = chunks[-1]["usageMetadata"]
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    calls = [(call["name"], call.get("args", {})) for part in parts if (call := part.get("functionCall"))]
    sent = usage["promptTokenCount"] + dig(usage, "toolUsePromptTokenCount")
    return text, calls, (sent, usage["totalTokenCount"] - sent, dig(usage, "cachedContentTokenCount"), 0)


def read_bedrock(chunks):
    blocks, usage = chunks[0]["output"]["message"]["content"], chunks[0]["usage"]
    calls = [(use["name"], use["input"]) for block in blocks if (use := block.get("toolUse"))]
    cache = [dig(usage, name) for name in ("cacheReadInputTokens", "cacheWriteInputTokens")]
    counts = (usage["totalTokens"] - usage["outputTokens"], usage["outputTokens"], *cache)
    return "".join(block.get("text", "") for block in blocks), calls, counts


def chunks_of(row):
    if "event-stream" not in row["content_type"]:
        return [json.loads(row["body"])]
    data = [line[5:].strip() for line in row["body"].split("\n") if line.startswith("data:")]
    return [json.loads(one) for one in data if one != "[DONE]"]


def problem_in(row):
    """Words that the error must hold, if the row is no reply."""
    last = chunks_of(row)[-1]
    if row["status"] != 200 or last.get("error"):
        return " ".join((last.get("error") or last)["message"].split())[:60]
    return "only queued" if last.get("status") == "queued" else None


@pytest.mark.parametrize(
    ("file", "api", "read"),
    [
        ("chat-completions", None, read_chat),
        ("responses", "responses", read_responses),
        ("anthropic", "anthropic", read_anthropic),
        ("gemini", "google", read_gemini),
        ("bedrock", "bedrock", read_bedrock),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_every_recorded_reply_is_read_right(request, provider, monkeypatch, file, api, read):
    server = provider(api) if api else request.getfixturevalue("model")
    models, verdicts, wrong = {}, Counter(), []
    for is_streamed in (False, True):
        monkeypatch.setenv("AGENT_STREAM", str(is_streamed))
        models[is_streamed] = model_by_name(server.model if api else "recorded", Settings.load())
    with gzip.open(RECORDED / f"{file}.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    for number, row in enumerate(rows, 1):
        server.always, shown = Raw(row["body"], row["status"], {"Content-Type": row["content_type"]}), []
        is_streamed = "event-stream" in row["content_type"]
        try:
            reply = await models[is_streamed].complete(hello(on_text=shown.append))
        except ModelError as error:
            verdicts["errors"] += 1
            wrong += [] if (problem_in(row) or "no error") in str(error) else [(number, error)]
            continue
        verdicts[reply.finish] += 1
        counts = (reply.input_tokens, reply.output_tokens, reply.cached_tokens, reply.cache_write_tokens)
        calls = [(call.name, json.loads(call.arguments or "{}")) for call in reply.tool_calls]
        got, expected = (reply.text, calls, tuple(count or 0 for count in counts)), read(chunks_of(row))
        is_lost = reply.finish == "empty" and any(expected[:2])
        if problem_in(row) or is_lost or got != expected or (is_streamed and "".join(shown) != reply.text):
            wrong.append((number, reply.finish, got, expected))
    print(file, len(rows), dict(verdicts))
    assert wrong == []
    assert len(server.requests) == len(rows) > 0
