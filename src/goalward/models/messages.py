"""Reads the messages that users pass as a prompt."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from goalward.core.attachment import Attachment
from goalward.core.errors import GoalwardError
from goalward.core.text.display import preview
from goalward.core.text.unicode import clean_json
from goalward.models.chat_replies import read_tool_call
from goalward.protocol.chat import ChatMessage


def read_prompt(items: Iterable[Any]) -> list[ChatMessage]:
    """Return a prompt's items as messages. Texts and attachments that stand together make one user's message."""
    messages: list[Any] = []
    for is_part, group in itertools.groupby(items, lambda item: isinstance(item, str | Attachment)):
        together = list(group)
        is_one_text = len(together) == 1 and isinstance(together[0], str)
        messages += [{"role": "user", "content": together[0] if is_one_text else together}] if is_part else together
    return [read_message(message) for message in messages]


def read_message(message: ChatMessage | Mapping[str, Any]) -> ChatMessage:
    """Return a prompt's message as a `ChatMessage`. Raises GoalwardError if a mapping is not in OpenAI's format."""
    if isinstance(message, ChatMessage):
        return message
    try:
        fields = dict(message)
        if isinstance(content := fields.get("content"), list | tuple | Attachment):
            fields["content"] = [_part(item) for item in ([content] if isinstance(content, Attachment) else content)]
        fields = clean_json(fields)
        calls = [read_tool_call(call) for call in fields.get("tool_calls") or ()]
        return ChatMessage.model_validate({**fields, "content": fields.get("content") or "", "tool_calls": calls})
    except (ValidationError, TypeError, ValueError):
        shape = '{"role": "system" | "user" | "assistant" | "tool", "content": "..."}'
        raise GoalwardError(f"A prompt's message must look like {shape}, not {preview(repr(message), 100)}.") from None


def _part(item: Any) -> Any:
    if isinstance(item, Attachment):
        return item.to_json()
    return {"type": "text", "text": item} if isinstance(item, str) else item
