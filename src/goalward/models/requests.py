"""Builds chat completion requests that strict endpoints accept."""

import json
import re
from typing import Any, Literal

from goalward.models.model import ModelRequest
from goalward.records.chat import ChatMessage, ToolSchema

OutputMode = Literal["json_schema", "json_object", "prompt"]
_NOT_IN_STRICT = {
    "allOf",
    "oneOf",
    "not",
    "default",
    "patternProperties",
    "prefixItems",
    "uniqueItems",
    "propertyNames",
}


def build_body(request: ModelRequest, mode: OutputMode, extras_of: str | None) -> dict[str, Any]:
    """Return the messages, tools and response format of a chat completion request.

    `mode` says how to ask for the output schema. A message's opaque fields, such as reasoning, are sent only if it came
    from the model named `extras_of`; None sends none.
    """
    messages = [_message(message, message.model == extras_of and extras_of is not None) for message in request.messages]
    body: dict[str, Any] = {"messages": messages}
    if request.tools:
        body["tools"] = [{"type": "function", "function": _function(tool)} for tool in request.tools]
    schema = request.output_schema
    if schema is None:
        return body
    # On some servers `response_format` silently turns tools off, so with tools the schema goes in the prompt.
    if request.tools or mode != "json_schema":
        instruction = f"Give your final answer as only a JSON object that fits this JSON Schema: {json.dumps(schema)}"
        if messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
            messages[0]["content"] += f"\n\n{instruction}"
        else:
            messages.insert(0, {"role": "system", "content": instruction})
    if not request.tools and mode == "json_object":
        body["response_format"] = {"type": "json_object"}
    elif not request.tools and mode == "json_schema":
        strict = strict_schema(schema)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title", "Answer")))[:64]
        form = {"name": name, "schema": strict or schema, "strict": strict is not None}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    return body


def _message(message: ChatMessage, with_extras: bool) -> dict[str, Any]:
    """Return a message in OpenAI's format. Unknown fields and nulls are left out, for the sake of strict endpoints."""
    fields: dict[str, Any] = {
        **(message.extra if with_extras else {}),
        "role": message.role,
        "content": message.content,
    }
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                **(call.extra if with_extras else {}),
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    return fields


def strict_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return the schema for OpenAI's strict mode, or None if that mode would reject it or change its meaning."""
    try:
        return _closed(schema)
    except ValueError:
        return None


def _closed(node: Any) -> dict[str, Any]:
    """Return a schema whose objects all forbid additional properties. Raises ValueError if it cannot be strict."""
    if (
        not isinstance(node, dict)
        or _NOT_IN_STRICT & node.keys()
        or not node.keys() & {"type", "anyOf", "$ref", "enum"}
    ):
        raise ValueError
    if "$ref" in node and len(node) > 1:
        raise ValueError
    closed = dict(node)
    if node.get("type") == "object":
        if (
            "properties" not in node
            or node.get("additionalProperties")
            or set(node.get("required", ())) != set(node["properties"])
        ):
            raise ValueError
        closed["additionalProperties"] = False
    for key in ("properties", "$defs"):
        if key in node:
            closed[key] = {name: _closed(child) for name, child in node[key].items()}
    if "anyOf" in node:
        closed["anyOf"] = [_closed(child) for child in node["anyOf"]]
    if node.get("type") == "array":
        closed["items"] = _closed(node.get("items"))
    return closed


def _function(tool: ToolSchema) -> dict[str, Any]:
    """Return a tool as the API takes it. OpenAI is reported to refuse an object's schema that has no `properties`."""
    required: dict[str, Any] = {"type": "object", "properties": {}}
    missing = {key: value for key, value in required.items() if key not in tool.parameters}
    return {**tool.model_dump(), "parameters": {**tool.parameters, **missing}}
