"""What never ends is refused quickly, by a worker that stays small and goes on with its other runs."""

import itertools
import json
import time

import pytest

from support.model_server import Raw, completion, delta, sse
from support.provider_servers import named_events
from support.waiting import until

APP = """
    import itertools, pathlib, resource, time
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    from pydantic import BaseModel
    from goalward import Agent, Context, tool

    @tool
    def rows():
        while True: yield {"row": "x" * 4096}
    @tool
    async def async_rows():
        while True: yield "x" * 4096
    @tool
    def cursor():
        return {"rows": map(lambda n: str(n) * 1000, itertools.count(1000))}
    @tool(timeout=0.3)
    def slow_rows():
        try:
            while True: yield time.sleep(0.01)
        finally:
            pathlib.Path("closed").touch()

    class Ask(BaseModel): text: str
    class Done(BaseModel): text: str
    agent = Agent("reader", supervision="fail")
    @agent.action
    async def read(ask: Ask, ctx: Context) -> Done:
        if ask.text in globals():
            await ctx.call(globals()[ask.text])
        elif ask.text != "healthy":
            await ctx.llm.chat("Hi", model=ask.text)
        return Done(text="done")
    agent.goal("done", Done)
"""
STREAM = {"Content-Type": "text/event-stream"}
ROW = "x" * 4096


def anthropic_without_end():
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    start = {"type": "message_start", "message": {**message, "usage": {"input_tokens": 1, "output_tokens": 1}}}
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    more = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ROW}}
    return itertools.chain([named_events(start, block).body], itertools.repeat(named_events(more).body))


REPLIES = {
    "text": lambda: Raw(itertools.repeat(sse(delta(content=ROW))), headers=STREAM),
    "arguments": lambda: Raw(
        itertools.repeat(sse(delta(tool_calls=[{"index": 0, "function": {"arguments": ROW}}]))), headers=STREAM
    ),
    "one line": lambda: Raw(itertools.chain(["data: "], itertools.repeat(ROW * 16)), headers=STREAM),
    "body": lambda: Raw(itertools.chain(['{"id": "'], itertools.repeat(ROW * 16))),
    "error": lambda: Raw(itertools.repeat(ROW * 16), 500),
    "50 MB": lambda: Raw(json.dumps(completion("x" * 50_000_000))),
}


@pytest.mark.parametrize("api", ["chat", "anthropic", "bedrock"])
async def test_endless_input_is_refused_within_a_gibibyte(
    temporal, model, provider, processes, client, tmp_path, monkeypatch, api
):
    server = model if api == "chat" else provider(api)
    name = "gpt-4o-mini" if api == "chat" else server.model
    monkeypatch.setenv("AGENT_STREAM", str(api != "bedrock"))
    worker = await processes.worker(processes.write(APP))
    server.say("Hello")
    assert (await (await client.start("reader", {"text": name})).result()).status == "completed"
    tools = [("rows", None), ("async_rows", None), ("cursor", None)]
    streams = [
        (name, lambda: Raw(anthropic_without_end(), headers=STREAM)),
        (name, REPLIES["one line"]),
        (name, REPLIES["error"]),
    ]
    cases = {
        "chat": [*tools, *((name, one) for one in REPLIES.values())],
        "anthropic": streams,
        "bedrock": [(name, REPLIES["body"]), (name, REPLIES["error"])],
    }
    for text, reply in cases[api]:
        server.always, asked, began = (lambda _, reply=reply: reply()), len(server.requests), time.monotonic()
        endless, healthy = [await client.start("reader", {"text": one}) for one in (text, "healthy")]
        reason = (await endless.result()).reason
        print(f"{time.monotonic() - began:.1f} s, {worker.peak_mib:.0f} MiB: {reason}")
        assert "MiB" in reason and len(server.requests) - asked == bool(reply)
        assert (await healthy.result()).status == "completed" and worker.peak_mib < 1024
    assert "timed out" in (await (await client.start("reader", {"text": "slow_rows"})).result()).reason
    await until((tmp_path / "closed").exists)
