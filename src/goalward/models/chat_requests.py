"""Builds chat completion requests that strict endpoints accept."""

from collections.abc import Collection
from typing import Any

from goalward.core.text.attachments import is_attachment
from goalward.core.text.root_schema import as_one_object
from goalward.models.content import data_url, is_image, ready_to_send
from goalward.models.model import ModelRequest
from goalward.models.output_modes import Way, named_schema, schema_instruction
from goalward.protocol.chat import PROVIDER_RESPONSE, RESPONSES_OUTPUT, ChatMessage, ToolSchema


def chat_body(request: ModelRequest, way: Way, extras_of: str | None, refused: Collection[str] = ()) -> dict[str, Any]:
    """Return the messages, tools and response format of a chat completion request.

    `way` says how to ask for the output schema. A message's opaque fields, such as reasoning, are sent only if it came
    from the model named `extras_of`, and the endpoint has not `refused` them; None sends none.
    """
    left_out = {RESPONSES_OUTPUT, PROVIDER_RESPONSE, *refused}
    messages = [
        _message(message, left_out if message.model == extras_of and extras_of is not None else None)
        for message in ready_to_send(request.messages, tools_take_files=False)
    ]
    body: dict[str, Any] = {"messages": messages}
    if request.tools:
        body["tools"] = [{"type": "function", "function": function_of(tool)} for tool in request.tools]
    schema = request.output_schema
    if schema is None:
        return body
    if way in ("strict", "json_schema"):
        return body | {"response_format": {"type": "json_schema", "json_schema": named_schema(schema, way)}}
    if messages and messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
        messages[0]["content"] += f"\n\n{schema_instruction(schema)}"
    else:
        messages.insert(0, {"role": "system", "content": schema_instruction(schema)})
    return body | ({"response_format": {"type": "json_object"}} if way == "json_object" else {})


def function_of(tool: ToolSchema) -> dict[str, Any]:
    """Return a tool as the API takes it. OpenAI is reported to refuse an object's schema that has no `properties`."""
    return {**tool.model_dump(), "parameters": as_one_object(tool.parameters)}


def _message(message: ChatMessage, left_out: set[str] | None) -> dict[str, Any]:
    """Return a message in OpenAI's format, with its opaque fields but those `left_out`, or with None without any.

    Unknown fields and nulls are left out too, for the sake of strict endpoints.
    """
    content = message.content if isinstance(message.content, str) else [_part(part) for part in message.content]
    fields: dict[str, Any] = {"role": message.role, "content": content}
    if message.extra:
        fields = _sent(message.extra, left_out) | fields
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                **(call.extra and _sent(call.extra, left_out)),
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    return fields


def _sent(extra: dict[str, Any], left_out: set[str] | None) -> dict[str, Any]:
    return {} if left_out is None else {key: value for key, value in extra.items() if key not in left_out}


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if not is_attachment(part):
        return part
    if is_image(part):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": {"filename": part["name"], "file_data": data_url(part)}}
