"""Builds requests for OpenAI's Responses API. Each carries the whole conversation, and asks that nothing be stored."""

from collections.abc import Mapping
from typing import Any

from goalward.core.text.attachments import is_attachment
from goalward.core.text.model_output import without_thinking
from goalward.models.chat_requests import function_of
from goalward.models.content import data_url, is_image, ready_to_send
from goalward.models.loose_json import as_object
from goalward.models.model import ModelRequest
from goalward.models.output_modes import Way, named_schema, schema_instruction
from goalward.models.responses_replies import text_of
from goalward.protocol.chat import RESPONSES_OUTPUT, ChatMessage, ToolCall

ENCRYPTED_REASONING = "reasoning.encrypted_content"


def responses_body(
    request: ModelRequest,
    settings: Mapping[str, Any],
    way: Way,
    extras_of: str | None,
    with_reasoning: bool,
    trusts_format: bool,
) -> dict[str, Any]:
    """Return a request, but for its model, its output cap and whether it is streamed.

    `way` and `extras_of` are as for `chat_body`. `with_reasoning` asks for the reasoning in encrypted form. Unless
    `trusts_format`, the schema is in the prompt too, since a server such as llama.cpp ignores `text.format` in silence.
    """
    messages = ready_to_send(request.messages, tools_take_files=True)
    items = [item for message in messages for item in _items(message, bool(extras_of) and message.model == extras_of)]
    body = {**_translated(settings), "input": items, "store": False}
    if with_reasoning:
        body["include"] = list(dict.fromkeys([*body.get("include", ()), ENCRYPTED_REASONING]))
    if request.tools:  # Here a tool is strict by default, which would make its optional arguments required.
        body["tools"] = [{"type": "function", **function_of(tool), "strict": False} for tool in request.tools]
    if (schema := request.output_schema) is None:
        return body
    is_enforced = way in ("strict", "json_schema")
    if not (is_enforced and trusts_format):
        if items and items[0].get("role") == "system" and isinstance(items[0]["content"], str):
            items[0]["content"] += f"\n\n{schema_instruction(schema)}"
        else:
            items.insert(0, {"role": "system", "content": schema_instruction(schema)})
    if is_enforced:
        return _with(body, "text", format={"type": "json_schema", **named_schema(schema, way)})
    return _with(body, "text", format={"type": "json_object"}) if way == "json_object" else body


def _translated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with those of chat completions under their names here, since an endpoint can be switched."""
    body = dict(settings)
    if "reasoning_effort" in body:
        body = _with(body, "reasoning", effort=body.pop("reasoning_effort"))
    if "verbosity" in body:
        body = _with(body, "text", verbosity=body.pop("verbosity"))
    if form := as_object(body.pop("response_format", None)):
        body = _with(body, "text", format={"type": form.get("type"), **as_object(form.get("json_schema"))})
    if function := as_object(as_object(body.get("tool_choice")).get("function")):
        body["tool_choice"] = {"type": "function", **function}
    return body


def _with(body: dict[str, Any], group: str, **fields: Any) -> dict[str, Any]:
    return {**body, group: {**as_object(body.get(group)), **fields}}


def _items(message: ChatMessage, is_own: bool) -> list[dict[str, Any]]:
    content = message.content if isinstance(message.content, str) else [_part(part) for part in message.content]
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": content}]
    if message.role != "assistant":
        return [{"role": message.role, "content": content}]
    output = message.extra.get(RESPONSES_OUTPUT) if is_own else None
    if output and _is_unchanged(output, message):
        return _sent_back(output, message.tool_calls)
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": message.text}]}
    return [*([said] if message.text or not message.tool_calls else []), *map(_call, message.tool_calls)]


def _is_unchanged(output: list[dict[str, Any]], message: ChatMessage) -> bool:
    """Return whether the message still says what the model wrote. The user's code may have edited it."""
    calls = [item for item in output if item.get("type") == "function_call"]
    return len(calls) == len(message.tool_calls) and without_thinking(text_of(output)).strip() == message.text.strip()


def _sent_back(output: list[dict[str, Any]], calls: tuple[ToolCall, ...]) -> list[dict[str, Any]]:
    """Return a reply's items in their order, with its calls as Goalward has mended them.

    Since nothing is stored, the endpoint cannot look an item up. So reasoning goes back only with its content and with
    an item after it, and other items keep their ids only together with the reasoning that those are tied to.
    """
    mended, items, keeps_ids = iter(calls), [], True
    for position, item in enumerate(output, 1):
        if item.get("type") == "reasoning":
            keeps_ids = bool(item.get("encrypted_content") or item.get("content")) and position < len(output)
            if not keeps_ids:
                continue
        elif item.get("type") == "function_call":
            item = {**item, **_call(next(mended))}
        items.append({key: value for key, value in item.items() if value is not None and (keeps_ids or key != "id")})
    return items


def _call(call: ToolCall) -> dict[str, Any]:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _part(part: dict[str, Any]) -> dict[str, Any]:
    """Return a part of a message's content in this API's form. One of an unknown type is left to the endpoint."""
    if is_attachment(part) and is_image(part):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    if is_attachment(part):
        return {"type": "input_file", "filename": part["name"], "file_data": data_url(part)}
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return part
