"""The parts of a message's content, read into one form, so that any API can be given what another was."""

import io
import itertools
import re
from collections.abc import Sequence
from typing import Any

from goalward.core.attachment import Attachment
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError, ModelError
from goalward.core.files import read_stream
from goalward.core.limits import MAX_ATTACHMENT_BYTES
from goalward.core.text.attachments import MARK, OPTIONAL, is_attachment, is_text_type, label
from goalward.protocol.chat import ChatMessage

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_BLANK = {"user": "(an empty message)", "assistant": "(no reply)", "tool": "(no output)"}


def file_in(part: dict[str, Any]) -> dict[str, Any] | None:
    """Return the `name`, `media_type` and base64 `data` of the file that a part holds, or None if it holds none.

    That is an attachment, or a data URL in a part that the user wrote in the form of OpenAI's chat completions.
    """
    if is_attachment(part):
        return part
    inner = part.get("image_url") or part.get("file")
    fields = inner if isinstance(inner, dict) else {"url": inner}
    url = fields.get("url") or fields.get("file_data")
    if isinstance(url, str) and (start := _DATA_URL.match(url)):
        return {"name": fields.get("filename"), "media_type": start[1], "data": url[start.end() :]}
    return None


def as_attachment(file: dict[str, Any]) -> dict[str, Any]:
    """Return what `file_in` has found in the JSON form of an attachment."""
    facts = {"name": file["name"] or "file", "media_type": file["media_type"], "size": len(file["data"]) * 3 // 4}
    return {"type": MARK, **facts, **({"size": file["size"]} if "size" in file else {}), "data": file["data"]}


def attachments_of(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    return [part for m in messages if not isinstance(m.content, str) for part in m.content if is_attachment(part)]


def without_optional_files(messages: Sequence[ChatMessage]) -> list[ChatMessage] | None:
    """Return the messages with a note in place of each optional file, or None if there is no such file."""
    if not any(file.get(OPTIONAL) for file in attachments_of(messages)):
        return None

    def changed(message: ChatMessage) -> ChatMessage:
        if isinstance(message.content, str):
            return message
        note = {"type": "text", "text": "\n[left out, since this model cannot take it]"}
        parts = [note if part.get(OPTIONAL) else part for part in message.content]
        shorter = with_fields(message, content=parts)
        return shorter if parts == message.content or attachments_of([shorter]) else _as_text(shorter, True)

    return [changed(message) for message in messages]


def has_reasoning_of(model: str, messages: Sequence[ChatMessage]) -> bool:
    """Return whether any of this model's messages has opaque fields that would go back to it."""
    return any(one.model == model and (one.extra or any(call.extra for call in one.tool_calls)) for one in messages)


def is_text(file: dict[str, Any]) -> bool:
    return is_text_type(file["media_type"])


def is_image(file: dict[str, Any]) -> bool:
    return bool(file["media_type"].startswith("image/"))


def data_url(file: dict[str, Any]) -> str:
    return f"data:{file['media_type']};base64,{file['data']}"


def ready_to_send(messages: Sequence[ChatMessage], *, tools_take_files: bool) -> list[ChatMessage]:
    """Return the messages in the form that every model takes: with no blank text, and with text files as text.

    Unless `tools_take_files`, the files that tools returned follow their results, in a user's message.
    """
    messages = [one for message in messages if (one := _without_blanks(message))]
    if not attachments_of(messages):
        return list(messages)
    if misplaced := attachments_of([message for message in messages if message.role == "assistant"]):
        raise ModelError(f"an assistant's message cannot hold the attachment {label(misplaced[0])}; put it in a user's")
    ready: list[ChatMessage] = []
    for is_tool, group in itertools.groupby(map(with_text_inline, messages), lambda message: message.role == "tool"):
        if tools_take_files or not is_tool:
            ready += group
            continue
        moved: list[dict[str, Any]] = []
        for message in group:
            for file in (files := attachments_of([message])):
                moved += [{"type": "text", "text": f"{label(file)}, from the tool call {message.tool_call_id}:"}, file]
            ready.append(message if isinstance(message.content, str) else _as_text(message, bool(files)))
        ready += [ChatMessage(role="user", content=moved)] if moved else []
    return ready


def _without_blanks(message: ChatMessage) -> ChatMessage | None:
    """Return the message without any text that is only white space, which Anthropic and Bedrock refuse.

    If nothing is left, a few words stand in for it, so that the roles still alternate. A system prompt is left out.
    """
    content = message.content
    if isinstance(content, str):
        content = content if content.strip() else ""
    else:
        content = [part for part in content if part.get("type") != "text" or str(part.get("text", "")).strip()] or ""
    if not (content or message.tool_calls):
        if message.role not in _BLANK:
            return None
        content = _BLANK[message.role]
    return message if content == message.content else with_fields(message, content=content)


def _as_text(message: ChatMessage, has_files: bool) -> ChatMessage:
    is_only_text = all(isinstance(part, dict) and "text" in part for part in message.content)
    return with_fields(message, content=message.text) if has_files or is_only_text else message


def with_text_inline(message: ChatMessage) -> ChatMessage:
    """Return the message with each text file as text. Raises ModelError if one cannot be read."""
    if isinstance(message.content, str):
        return message
    parts = [_text_part(part) if is_attachment(part) and is_text(part) else part for part in message.content]
    return with_fields(message, content=parts)


def _text_part(file: dict[str, Any]) -> dict[str, Any]:
    try:
        attachment = Attachment.from_json(file)
        text = read_stream(io.BytesIO(attachment.data), attachment.name, MAX_ATTACHMENT_BYTES)
    except GoalwardError as error:
        raise ModelError(str(error).rstrip(".")) from None
    return {"type": "text", "text": f"\n[{attachment.name}]\n{text}\n[end of {attachment.name}]\n"}
