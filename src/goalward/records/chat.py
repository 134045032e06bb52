"""Conversations with a model, and the references that keep them from being repeated in history."""

import hashlib
from typing import Any, Literal

from pydantic import Field

from goalward.records.base import Record


class ToolCall(Record):
    id: str = ""
    name: str
    arguments: str = "{}"
    """A JSON object, as text."""
    problem: str | None = None
    """Why the call must not run. The model gets this as its result."""
    raw_arguments: str | None = None
    """What the model wrote, where that could not be read."""
    extra: dict[str, Any] = Field(default_factory=dict)


class ChatMessage(Record):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    """Opaque fields, such as reasoning, that go back to `model` and to no other."""
    model: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(str(part.get("text", "")) for part in self.content)


class ToolSchema(Record):
    """A tool as a model sees it."""

    name: str
    description: str = ""
    parameters: dict[str, Any]


class RequestSpec(Record):
    """What stays the same in each turn of one conversation."""

    tools: tuple[ToolSchema, ...] = ()
    output_schema: dict[str, Any] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class TranscriptNode(Record):
    """A transcript: the one that `parent` names, followed by the messages that `items` name."""

    parent: str | None
    items: tuple[str, ...]


def item(record: ChatMessage | RequestSpec | TranscriptNode) -> tuple[str, str]:
    """A record's name and text. The name is a hash of the text, so a cache can miss but never lie."""
    text = record.model_dump_json(exclude_defaults=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24], text


def tool_message(call_id: str, content: str) -> ChatMessage:
    return ChatMessage(role="tool", tool_call_id=call_id, content=content)
