"""Turns Goalward's messages into pydantic-ai's, and its responses into Goalward's. It needs one of the extras."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic_ai import messages as library

from goalward.core.attachment import Attachment, BadAttachment
from goalward.core.copying import with_fields
from goalward.core.errors import ModelError
from goalward.core.text.model_output import without_thinking
from goalward.core.text.unicode import clean, clean_json
from goalward.models.content import file_in, is_image, ready_to_send
from goalward.models.model import ModelResponse
from goalward.protocol.chat import PROVIDER_RESPONSE, ChatMessage, ToolCall, count_instructions

_FINISHES: dict[str | None, Literal["stop", "length", "refusal", "empty"]] = {
    "stop": "stop",
    "tool_call": "stop",
    "length": "length",
    "content_filter": "refusal",
    "error": "empty",
}


def to_library(
    messages: Sequence[ChatMessage], model: str | None, instruction: str | None
) -> list[library.ModelMessage]:
    """Return a conversation for the model of this name, with `instruction` added to its system prompt."""
    converted: list[library.ModelMessage] = []
    tools: dict[str | None, str] = {}
    ready = ready_to_send(messages, tools_take_files=False)
    if instruction:
        ready.insert(count_instructions(ready), ChatMessage(role="system", content=instruction))
    for message in ready:
        if message.role == "assistant":
            tools |= {call.id: call.name for call in message.tool_calls}
            converted.append(_response(message, is_own=model is not None and message.model == model))
        elif converted and isinstance(last := converted[-1], library.ModelRequest):
            last.parts = [*last.parts, _request_part(message, tools)]
        else:
            converted.append(library.ModelRequest([_request_part(message, tools)]))
    return converted


def calls_as_text(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Return a conversation with its tool calls and results told in words.

    Bedrock refuses them in their own form unless the request offers tools, and then the model may call those.
    """
    told = []
    for message in ready_to_send(messages, tools_take_files=False):
        if message.role == "tool":
            message = ChatMessage(role="user", content=f"[The result of {message.tool_call_id}: {message.text}]")
        elif message.tool_calls:
            calls = [f"[Tool call {call.id}: {call.name}({call.arguments})]" for call in message.tool_calls]
            message = ChatMessage(role="assistant", content="\n".join(filter(None, [message.text, *calls])))
        told.append(message)
    return told


def with_plain_ids(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Return a conversation whose calls have ids that Bedrock takes. Another provider's may hold other characters."""

    def plain(id: str) -> str:
        return re.sub(r"[^A-Za-z0-9_-]", "_", id)[-64:]

    def changed(message: ChatMessage) -> ChatMessage:
        calls = tuple(with_fields(call, id=plain(call.id)) for call in message.tool_calls)
        return with_fields(message, tool_calls=calls, tool_call_id=message.tool_call_id and plain(message.tool_call_id))

    return [changed(message) for message in messages]


def from_library(response: library.ModelResponse) -> ModelResponse:
    """Return a reply. Its opaque data is the whole response, which holds the signatures of its thinking."""
    usage, details = response.usage, response.provider_details or {}
    # A reason that pydantic-ai does not know counts as a cut, and none at all as a stream that broke off.
    finish = _FINISHES.get(response.finish_reason, "length" if details.get("finish_reason") else "empty")
    calls = [
        ToolCall(id=clean(part.tool_call_id), name=clean(part.tool_name), arguments=clean(_arguments(part)))
        for part in response.parts
        if isinstance(part, library.ToolCallPart)
    ]
    counts: dict[str, Any] = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "long_cache_write_tokens": usage.cache_write_1h_tokens,
        "reasoning_tokens": usage.output_reasoning_tokens,
    }
    is_counted = usage.input_tokens > 0 and (finish != "empty" or response.finish_reason is not None)
    text = _text(response)
    if finish == "refusal":
        text = str(details.get("refusal") or text or details.get("block_reason") or details.get("finish_reason") or "")
    extra = {PROVIDER_RESPONSE: _serialised(response)}
    is_anthropics = response.provider_name == "anthropic"  # It names its speed only if that was fast.
    tier = details.get("speed", "standard") if is_anthropics else details.get("service_tier")
    files = [part.content.media_type for part in response.parts if isinstance(part, library.FilePart)]
    return ModelResponse(text, calls, finish, extra=extra, tier=tier, files=files, **(counts if is_counted else {}))


def _serialised(response: library.ModelResponse) -> Any:
    """Return the response as JSON, without its files and the endpoint's address, which may hold a password."""
    parts = [
        dataclasses.replace(part, content=clean(part.content))
        if isinstance(part, library.TextPart | library.ThinkingPart)
        else dataclasses.replace(part, args=clean_json(part.args))
        if isinstance(part, library.ToolCallPart)
        else part
        for part in response.parts
        if not isinstance(part, library.FilePart)
    ]
    kept = dataclasses.replace(response, parts=parts, provider_url=None)
    return library.ModelMessagesTypeAdapter.dump_python([kept], mode="json", exclude_none=True)[0]


def _text(response: library.ModelResponse) -> str:
    return "".join(part.content for part in response.parts if isinstance(part, library.TextPart))


def _arguments(part: library.ToolCallPart) -> str:
    return part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)


def _response(message: ChatMessage, is_own: bool) -> library.ModelResponse:
    """Return the model's own response with the calls as Goalward has mended them, or else only text and calls."""
    calls = [library.ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
    own = _stored(message) if is_own else None
    if own is None:
        return library.ModelResponse([*([library.TextPart(message.text)] if message.text.strip() else []), *calls])
    mended = iter(calls)

    def sent_back(part: library.ModelResponsePart) -> library.ModelResponsePart:
        if not isinstance(part, library.ToolCallPart):
            return part
        call = next(mended)
        return dataclasses.replace(
            call, id=part.id, provider_name=part.provider_name, provider_details=part.provider_details
        )

    return dataclasses.replace(own, parts=[sent_back(part) for part in own.parts if not _is_blank(part)])


def _is_blank(part: library.ModelResponsePart) -> bool:
    """Return whether this is white space, which Claude writes and then refuses. One that Gemini has signed is not."""
    return isinstance(part, library.TextPart) and not part.content.strip() and not part.provider_details


def _stored(message: ChatMessage) -> library.ModelResponse | None:
    """Return the response that a message was made from, unless the user's code has edited the message since."""
    with contextlib.suppress(KeyError):
        (response,) = library.ModelMessagesTypeAdapter.validate_python([message.extra[PROVIDER_RESPONSE]])
        assert isinstance(response, library.ModelResponse)
        calls = [part for part in response.parts if isinstance(part, library.ToolCallPart)]
        if len(calls) == len(message.tool_calls) and without_thinking(_text(response)).strip() == message.text.strip():
            return response
    return None


def _request_part(message: ChatMessage, tools: dict[str | None, str]) -> library.ModelRequestPart:
    if message.role == "tool":
        call = message.tool_call_id
        return library.ToolReturnPart(tools.get(call, "unknown"), message.text, call or "")
    if message.role != "user" and not any(map(file_in, () if isinstance(message.content, str) else message.content)):
        return library.SystemPromptPart(message.text)
    content = message.content
    return library.UserPromptPart(
        content if isinstance(content, str) else [one for part in content for one in _user_content(part)]
    )


def _user_content(part: dict[str, Any]) -> list[str | library.BinaryContent]:
    """Return a part in pydantic-ai's form. A link to a file is refused, since the worker would have to fetch it."""
    if part.get("type") == "text":
        return [str(part.get("text", ""))]
    if (file := file_in(part)) is None:
        raise ModelError(f'it cannot take a part of the type "{part.get("type")}" as it is; pass an Attachment')
    try:
        attachment = Attachment.from_json(file)
    except BadAttachment as error:
        raise ModelError(str(error).rstrip(".")) from None
    content = library.BinaryContent(attachment.data, media_type=attachment.media_type)
    return [content] if is_image(file) else [f"[{attachment.name}]", content]  # These APIs have no field for a name.
