"""Reads the messages that users pass as a prompt."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from goalward.errors import GoalwardError
from goalward.models.replies import read_tool_call
from goalward.records.chat import ChatMessage
from goalward.text.display import preview
from goalward.text.unicode import clean_json


def read_message(message: ChatMessage | Mapping[str, Any]) -> ChatMessage:
    """Return a prompt's message as a `ChatMessage`. Raises GoalwardError if a mapping is not in OpenAI's format."""
    if isinstance(message, ChatMessage):
        return message
    try:
        fields = clean_json(dict(message))
        calls = [read_tool_call(call) for call in fields.get("tool_calls") or ()]
        return ChatMessage.model_validate({**fields, "content": fields.get("content") or "", "tool_calls": calls})
    except (ValidationError, TypeError, ValueError):
        shape = '{"role": "system" | "user" | "assistant" | "tool", "content": "..."}'
        raise GoalwardError(f"A prompt's message must look like {shape}, not {preview(repr(message), 100)}.") from None
