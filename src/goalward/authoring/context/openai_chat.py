"""Chat completions as `ctx.openai()` serves them: reading a request, and writing its answer."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from goalward.models.messages import read_message
from goalward.protocol.chat import ChatMessage, RequestSpec, ToolSchema
from goalward.protocol.failure import Failure
from goalward.protocol.usage import Usage

_READ_HERE = {"model", "messages", "tools", "stream", "stream_options", "store", "n"}
_NOT_SERVED = ("audio", "functions", "logprobs", "web_search_options")


class BadRequest(Exception):
    """The request asks for something that a run's model call cannot do."""


@dataclass(frozen=True)
class Question:
    model: str
    messages: list[ChatMessage]
    offer: RequestSpec
    instructions: int = 0
    """How many of the first messages hold for this request alone."""


@dataclass(frozen=True)
class Answer:
    id: str
    message: ChatMessage
    usage: Usage
    cut: Failure | None
    """Set if the reply was cut off or refused. The message is then empty."""


def read(body: Mapping[str, Any]) -> Question:
    if wrong := [name for name in _NOT_SERVED if body.get(name)] + ["n"] * (body.get("n") not in (None, 1)):
        raise BadRequest(f'ctx.openai() does not take "{wrong[0]}".')
    if not body["messages"]:
        raise BadRequest("A request needs a message.")
    settings = {name: value for name, value in body.items() if name not in _READ_HERE and value is not None}
    form = settings.get("response_format", {})
    schema = settings.pop("response_format")["json_schema"].get("schema") if form.get("type") == "json_schema" else None
    tools = tuple(map(_tool, body.get("tools") or ()))
    offer = RequestSpec(tools=tools, output_schema=schema, settings=settings)
    return Question(body["model"], [read_message(message) for message in body["messages"]], offer)


def _tool(tool: Mapping[str, Any]) -> ToolSchema:
    if tool["type"] != "function":
        raise BadRequest(f'ctx.openai() takes tools of the type "function", and not "{tool["type"]}".')
    function = tool["function"]
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    return ToolSchema(name=function["name"], description=function.get("description") or "", parameters=parameters)


def whole(answer: Answer, body: Mapping[str, Any]) -> dict[str, Any]:
    choice = {"index": 0, "message": _message(answer), "finish_reason": _finish_reason(answer), "logprobs": None}
    return {**_head(answer, body, "chat.completion"), "choices": [choice], "usage": _usage(answer.usage)}


def chunks(answer: Answer, body: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    head, delta = _head(answer, body, "chat.completion.chunk"), _message(answer)
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
    yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": _finish_reason(answer)}]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": _usage(answer.usage)}


def _head(answer: Answer, body: Mapping[str, Any], kind: str) -> dict[str, Any]:
    model = answer.message.model or body["model"]
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": int(time.time()), "model": model}


def _message(answer: Answer) -> dict[str, Any]:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.raw_arguments or call.arguments},
        }
        for call in answer.message.tool_calls
    ]
    refusal = answer.cut.message if answer.cut and answer.cut.kind == "refused" else None
    content = answer.message.text or (None if calls or refusal else "")
    return {"role": "assistant", "content": content, "refusal": refusal, **({"tool_calls": calls} if calls else {})}


def _finish_reason(answer: Answer) -> str:
    if answer.cut:
        return "length" if answer.cut.kind == "truncated" else "content_filter"
    return "tool_calls" if answer.message.tool_calls else "stop"


def _usage(usage: Usage) -> dict[str, Any]:
    sent, written = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        "prompt_tokens": sent,
        "completion_tokens": written,
        "total_tokens": sent + written,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
