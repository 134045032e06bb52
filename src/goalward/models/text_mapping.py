"""Applies a function to all the text of a message, wherever a model would read or has written it."""

import json
from collections.abc import Callable
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.core.text.attachments import is_attachment
from goalward.core.text.numbers import float_or_text
from goalward.models.content import with_text_inline
from goalward.models.reply_copies import with_edits
from goalward.protocol.chat import ChatMessage, ToolCall

Change = Callable[[str], str]


def map_message(message: ChatMessage, change: Change) -> ChatMessage:
    """Return the message with its text, its text files, its files' names and its calls' arguments changed."""
    inline = with_text_inline(message)
    content = inline.content
    mapped = with_fields(
        inline,
        content=map_string(content, change) if isinstance(content, str) else [_part(one, change) for one in content],
        tool_calls=tuple(map_call(call, change) for call in message.tool_calls),
    )
    if mapped == inline:
        return message
    return with_fields(mapped, extra=with_edits(mapped.extra, mapped.text, mapped.tool_calls))


def map_call(call: ToolCall, change: Change) -> ToolCall:
    """Return the call with each string in its arguments changed. They stay valid JSON."""
    try:
        value = json.loads(call.arguments, parse_float=float_or_text)
    except ValueError:  # A reply that has yet to be repaired.
        return with_fields(call, arguments=map_string(call.arguments, change))
    mapped, raw = _strings_in(value, change), call.raw_arguments and map_string(call.raw_arguments, change)
    arguments = call.arguments if mapped == value else json.dumps(mapped, ensure_ascii=False)
    return with_fields(call, arguments=arguments, raw_arguments=raw)


def map_string(text: str, change: Change) -> str:
    changed: object = change(text) if text else text
    if not isinstance(changed, str):
        raise GoalwardError(f"map_text takes a function that returns text, and not {type(changed).__name__}.")
    return changed


def _part(part: dict[str, Any], change: Change) -> dict[str, Any]:
    field = "name" if is_attachment(part) else "text"
    return {**part, field: map_string(part[field], change)} if isinstance(part.get(field), str) else part


def _strings_in(value: Any, change: Change) -> Any:
    if isinstance(value, dict):
        return {map_string(key, change): _strings_in(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_strings_in(item, change) for item in value]
    return map_string(value, change) if isinstance(value, str) else value
