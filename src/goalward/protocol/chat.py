"""Conversations with a model, and the references that keep them from being repeated in history."""

import hashlib
import re
from collections.abc import Sequence
from operator import not_
from typing import Any, Literal

from pydantic import Field

from goalward.core.text.attachments import MARK, OPTIONAL, attachments_in, label, replace_attachments
from goalward.protocol.record import Rare, Record
from goalward.protocol.references import LOCATION, STORED, as_text

LONGEST_NAME = 64
DOES_NOT_FIT = "That does not fit:"
"""How the message begins that asks a model again for a value of a type."""
RESPONSES_OUTPUT = "responses_output"
PROVIDER_RESPONSE = "provider_response"
"""Keys of a message's `extra` that hold a whole reply: in the form of the Responses API, and in pydantic-ai's."""


class ToolCall(Record):
    """A model's request to run a tool.

    Attributes:
        id: The model's name for this call. The tool's result repeats it.
        name: The tool.
        arguments: A JSON object, as text.
        problem: Why the call must not run. The model gets this as its result.
        raw_arguments: What the model wrote, where that could not be read.
        extra: The provider's own fields, which go back to it unchanged.
    """

    id: str = ""
    name: str
    arguments: str = "{}"
    problem: str | None = None
    raw_arguments: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)


class ChatMessage(Record):
    """One message of a conversation with a model.

    Attributes:
        role: Who speaks.
        content: Text, or a list of parts in the form of OpenAI's chat completions. A part whose "type" is
            "goalward.attachment" is what `Attachment.from_json` reads.
        tool_calls: The tools that an assistant's message asks for.
        tool_call_id: In a tool's message, the call that it answers.
        extra: Opaque fields, such as reasoning, that go back to `model` and to no other.
        model: The name of the model that wrote it.
        is_from_system_argument: Whether `system=` put it there, so that a later call's `system=` replaces it.
        origin: "steering" if a person sent it while the loop ran, and "summary" if it stands for older messages.
    """

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    model: str | None = None
    is_from_system_argument: bool = Field(default=False, exclude_if=not_)
    origin: Rare[Literal["steering", "summary"]] = None

    @property
    def is_instruction(self) -> bool:
        """Whether it is a system prompt."""
        return self.role in ("system", "developer")

    @property
    def text(self) -> str:
        """The content's text, without images or other parts."""
        if isinstance(self.content, str):
            return self.content
        return "".join(str(part.get("text", "")) for part in self.content)


class ToolSchema(Record):
    """A tool as a model sees it.

    Attributes:
        name: What the model calls it by.
        description: What it is for.
        parameters: The JSON Schema of its arguments.
    """

    name: str
    description: str = ""
    parameters: dict[str, Any]


class RequestSpec(Record):
    """What stays the same in each request of one tool loop."""

    tools: tuple[ToolSchema, ...] = ()
    output_schema: dict[str, Any] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class TranscriptNode(Record):
    """A transcript: the one that `parent` names, followed by the messages that `items` name."""

    parent: str | None
    items: tuple[str, ...]


def item(record: ChatMessage | RequestSpec | TranscriptNode) -> tuple[str, str]:
    """Return a record's name and JSON. The name is a hash of the text, so a cache can miss but never lie.

    It leaves out where a stored value is, since under a codec the same request would else get a new name each time.
    """
    text = record.model_dump_json(exclude_defaults=True)
    named = LOCATION.sub("", text) if STORED in text else text
    return hashlib.sha256(named.encode()).hexdigest()[:24], text


def count_instructions(messages: Sequence[ChatMessage]) -> int:
    """Return how many messages the system prompt at the start has."""
    return next((n for n, message in enumerate(messages) if not message.is_instruction), len(messages))


def name_for_endpoints(name: str) -> str:
    """Return a tool's or a schema's name with only the characters, and the length, that every endpoint takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:LONGEST_NAME]


def asking_again(problem: str | None) -> ChatMessage:
    """Return the message that tells a model why its answer does not fit the type."""
    return ChatMessage(role="user", content=f"{DOES_NOT_FIT} {problem}. Answer again, with only the JSON.")


def tool_message(call_id: str, content: str | list[dict[str, Any]]) -> ChatMessage:
    return ChatMessage(role="tool", tool_call_id=call_id, content=content)


def tool_content(result: Any) -> str | list[dict[str, Any]]:
    """Return a tool's result as a model gets it: text that names the attachments in it, and then those."""
    text = as_text(result)
    if MARK not in text or not (attachments := attachments_in(result)):
        return text
    is_from_mcp = attachments[0].get(OPTIONAL) and isinstance(result, list)  # Its text comes first, and names them.
    named = result[0] if is_from_mcp else replace_attachments(result, label)
    return [{"type": "text", "text": as_text(named)}, *attachments]
