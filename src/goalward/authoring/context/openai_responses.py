"""The Responses API as `ctx.openai()` serves it. A request is read as the chat completion that says the same."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from goalward.authoring.context import openai_chat
from goalward.authoring.context.openai_chat import Answer, BadRequest, Question
from goalward.protocol.chat import ChatMessage

_READ_HERE = {"input", "instructions", "tools", "text", "reasoning", "previous_response_id", "include", "truncation"}
_NOT_SERVED = ("background", "conversation", "prompt", "top_logprobs", "context_management")


def read(body: Mapping[str, Any], transcripts: Mapping[str, Sequence[ChatMessage]]) -> Question:
    """`transcripts` has what each earlier response's id stands for."""
    if wrong := [name for name in _NOT_SERVED if body.get(name)]:
        raise BadRequest(f'ctx.openai() does not take "{wrong[0]}".')
    if (previous := body.get("previous_response_id")) and previous not in transcripts:
        raise BadRequest("previous_response_id must be that of a response from the same client.")
    system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    chat = {name: value for name, value in body.items() if name not in (*_READ_HERE, *_NOT_SERVED)}
    chat["messages"] = [*system, *transcripts.get(previous or "", ()), *_messages(body.get("input") or [])]
    chat["tools"] = [{"type": tool["type"], "function": tool} for tool in body.get("tools") or ()]
    text, choice = body.get("text") or {}, body.get("tool_choice")
    chat |= {"reasoning_effort": (body.get("reasoning") or {}).get("effort"), "verbosity": text.get("verbosity")}
    if (form := text.get("format")) and form["type"] != "text":
        chat["response_format"] = {"type": "json_schema", "json_schema": form} if "schema" in form else form
    if isinstance(choice, dict):
        chat["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
    return dataclasses.replace(openai_chat.read(chat), instructions=len(system))


def _messages(items: str | Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                messages.append({"role": item["role"], "content": _content(item["content"])})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                call = {"id": item["call_id"], "function": {"name": item["name"], "arguments": item["arguments"]}}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _content(item["output"])})
            case "reasoning":
                pass  # The client keeps a reply's reasoning itself.
            case other:
                raise BadRequest(f'ctx.openai() takes no input of the type "{other}".')
    return messages


def _content(content: str | Sequence[Mapping[str, Any]]) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    parts = [_part(part) for part in content]
    return "".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _part(part: Mapping[str, Any]) -> dict[str, Any]:
    if part["type"] in ("input_text", "output_text", "refusal"):
        return {"type": "text", "text": part.get("text", part.get("refusal"))}
    if part["type"] == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    if part["type"] == "input_file" and part.get("file_data"):
        return {"type": "file", "file": {"filename": part.get("filename"), "file_data": part["file_data"]}}
    raise BadRequest(f'ctx.openai() takes text, and images and files with their data, unlike this "{part["type"]}".')


def whole(answer: Answer, body: Mapping[str, Any]) -> dict[str, Any]:
    usage, cut = answer.usage, answer.cut
    sent, written = usage.input_tokens or 0, usage.output_tokens or 0
    reason = {"reason": "max_output_tokens" if cut.kind == "truncated" else "content_filter"} if cut else None
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "incomplete" if cut else "completed",
        "incomplete_details": reason,
        "model": answer.message.model or body["model"],
        "output": _output(answer),
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": {
            "input_tokens": sent,
            "output_tokens": written,
            "total_tokens": sent + written,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens or 0,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        },
    }


def _output(answer: Answer) -> list[dict[str, Any]]:
    message, done = answer.message, {"status": "completed"}
    part = {"type": "output_text", "text": message.text, "annotations": [], "logprobs": []}
    said = {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": [part], **done}
    calls = [
        {"type": "function_call", "id": f"fc_{answer.id}_{number}", "call_id": call.id, "name": call.name, **done}
        | {"arguments": call.raw_arguments or call.arguments}
        for number, call in enumerate(message.tool_calls)
    ]
    return [said, *calls] if message.text or not (calls or answer.cut) else calls


def events(answer: Answer, body: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    return ({**event, "sequence_number": number} for number, event in enumerate(_events(whole(answer, body))))


def _events(response: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        place, is_text = {"output_index": index, "item_id": item["id"]}, item["type"] == "message"
        empty = {**item, "status": "in_progress", **({"content": []} if is_text else {"arguments": ""})}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if is_text:
            (part,), place = item["content"], {**place, "content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
            yield {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
        else:
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
            whole_call = {"name": item["name"], "arguments": item["arguments"]}
            yield {"type": "response.function_call_arguments.done", **place, **whole_call}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}
