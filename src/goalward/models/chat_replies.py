"""Reads chat completions, whole or streamed, as endpoints really send them."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

from goalward.core.errors import ModelError
from goalward.core.limits import MAX_REPLY_BYTES
from goalward.core.sizes import rough_size
from goalward.core.text.unicode import clean
from goalward.models.faults import read_fault
from goalward.models.loose_json import as_list, as_object, count_in, text_in
from goalward.models.model import ModelResponse
from goalward.models.response_bodies import ReplyTooLarge
from goalward.protocol.chat import ToolCall

REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
_FINISHED = {
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "tool_use",
}
_REFUSED = {"content_filter", "refusal", "safety"}
_CACHED_FIELDS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITE_FIELDS = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_FILE_FIELDS = {"images": "image/*", "audio": "audio/*"}
_BROKEN_CALL = "malformed_function_call"
"""Gemini's reason, which its compatible endpoint gives with other words in front."""


def read_completion(body: Any, cap: int | None = None) -> ModelResponse:
    """Return the reply in a decoded chat completion that was not streamed. Raises ModelError if it is an error.

    `cap` is the output limit that the request set.
    """
    _raise_if_error(body)
    choice = _first_choice(body)
    if not isinstance(choice.get("message"), dict):
        return ModelResponse(finish="empty", **_counts(body.get("usage")))
    reply = _response(choice["message"], choice.get("finish_reason"), _usage_in(body), cap)
    return dataclasses.replace(reply, tier=text_in(body, "service_tier"), files=_files_in(choice["message"]))


def read_tool_call(call: Any) -> ToolCall:
    """Read a tool call, whether its name and arguments are under "function" or at the top. Any field may be missing."""
    call = as_object(call)
    function = as_object(call.get("function")) or call
    arguments = function.get("arguments")
    return ToolCall(
        id=clean(str(call.get("id") or "")),
        name=clean(str(function.get("name") or "")),
        arguments=clean(arguments) if isinstance(arguments, str) else json.dumps(arguments or {}),
        extra={key: call[key] for key in REASONING_FIELDS if call.get(key) is not None},
    )


class Stream:
    """Puts the chunks of a streamed reply together."""

    def __init__(self, on_text: Callable[[str], None], cap: int | None = None) -> None:
        self._on_text, self._cap = on_text, cap
        self._texts: dict[str, list[str]] = {"content": [], "refusal": []}
        self._extra: dict[str, list[Any]] = {}
        self._calls: list[dict[str, Any]] = []
        self._finish: str | None = None
        self._usage: Any = None
        self._size = 0
        self._tier: str | None = None
        self._files: dict[str, None] = {}

    @property
    def is_finished(self) -> bool:
        """Whether a chunk has given a finish reason."""
        return self._finish is not None

    def add(self, chunk: Any) -> None:
        """Add a decoded chunk, and pass its text to `on_text`. Raises ModelError if the chunk is an error."""
        _raise_if_error(chunk, mid_stream=True)
        choice = _first_choice(chunk)
        self._usage = _usage_in(chunk) or choice.get("usage") or self._usage
        self._tier = text_in(chunk, "service_tier") or self._tier
        self._finish = choice.get("finish_reason") or self._finish
        delta = as_object(choice.get("delta"))
        self._size += rough_size([value for key, value in delta.items() if key not in _FILE_FIELDS])
        if self._size > MAX_REPLY_BYTES:
            raise ReplyTooLarge(MAX_REPLY_BYTES)
        if text := _text(delta.get("content")):
            self._texts["content"].append(text)
            self._on_text(text)
        self._files |= dict.fromkeys(_files_in(delta))
        if refusal := delta.get("refusal"):
            self._texts["refusal"].append(_text(refusal))
        for key in REASONING_FIELDS:
            if (piece := delta.get(key)) is not None:
                self._extra.setdefault(key, []).append(piece)
        for part in as_list(delta.get("tool_calls")):
            self._add_to_call(as_object(part))

    def finish(self, has_end_marker: bool) -> ModelResponse:
        """Return the assembled reply, or one marked "empty" if the stream broke off.

        Some endpoints never give a finish reason. Their stream is whole if it has content, its usage and `[DONE]`.
        """
        is_whole = has_end_marker and self._usage and (self._texts["content"] or self._calls)
        if self._finish is None and not is_whole:
            return ModelResponse(finish="empty", **_counts(self._usage))
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        extra = {key: _joined(pieces) for key, pieces in self._extra.items()}
        reply = _response({**texts, **extra, "tool_calls": self._calls}, self._finish, self._usage, self._cap)
        return dataclasses.replace(reply, tier=self._tier, files=tuple(self._files))

    def _add_to_call(self, part: dict[str, Any]) -> None:
        """Merge a fragment of a tool call into the call that it continues, or start a new call with it."""
        function, index, call_id = as_object(part.get("function")), part.get("index"), part.get("id")
        # A new id starts a call; else the index says which call it is; else it is the last one.
        found = [c for c in self._calls if (not call_id or c["id"] in (call_id, None)) and index in (None, c["index"])]
        call = found[-1] if found else None
        if call is None or _starts_another(call, function, call_id):
            call = {"id": None, "index": index, "name": "", "arguments": ""}
            self._calls.append(call)
        call["id"] = call_id or call["id"]
        call["name"] = call["name"] or function.get("name") or ""
        arguments = function.get("arguments")
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments) if arguments else ""
        call.update({key: part[key] for key in REASONING_FIELDS if part.get(key) is not None})


def _starts_another(call: Mapping[str, Any], function: Mapping[str, Any], call_id: Any) -> bool:
    """Return whether a fragment starts a new call, although its id and index match `call`.

    It does if it names another function, or repeats the name after the call's arguments are complete.
    """
    name = function.get("name")
    if not (name and call["name"]):
        return False
    return name != call["name"] or (bool(function.get("arguments") or not call_id) and _is_whole(call["arguments"]))


def _joined(pieces: list[Any]) -> Any:
    """Merge the streamed pieces of a reasoning field: concatenate strings or lists, and otherwise keep the last."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    return [item for piece in pieces for item in piece] if all(isinstance(p, list) for p in pieces) else pieces[-1]


def _response(message: Mapping[str, Any], finish: Any, usage: Any, cap: int | None) -> ModelResponse:
    """Build the response from a whole message. An unknown finish reason counts as a reply that was cut off."""
    calls = [read_tool_call(call) for call in as_list(message.get("tool_calls"))]
    counts, refusal = _counts(usage), _text(message.get("refusal"))
    is_at_cap = cap is not None and (counts.get("output_tokens") or 0) >= cap
    reason = str(finish or ("length" if is_at_cap else "stop")).lower()
    if _BROKEN_CALL in reason:
        return ModelResponse(finish="empty", **counts)
    if reason == "error":
        raise ModelError("the reply ended in an error", retryable=True)
    return ModelResponse(
        text=refusal or _text(message.get("content")),
        tool_calls=calls,
        finish="refusal" if refusal or reason in _REFUSED else "stop" if reason in _FINISHED else "length",
        extra={key: message[key] for key in REASONING_FIELDS if message.get(key) is not None},
        **counts,
    )


def _usage_in(body: Mapping[str, Any]) -> Any:
    """Return the usage in a body or a chunk. A stream from Groq may have it only under a key of its own."""
    return body.get("usage") or as_object(body.get("x_groq")).get("usage")


def _files_in(message: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(kind for field, kind in _FILE_FIELDS.items() if message.get(field))


def _counts(usage: Any) -> dict[str, Any]:
    """Return the token counts in `usage` as keyword arguments of `ModelResponse`."""
    usage = as_object(usage)
    prompt, output, total = (count_in(usage, key) for key in ("prompt_tokens", "completion_tokens", "total_tokens"))
    if prompt == 0:  # No prompt is empty: a gateway that did not count has filled in zeros.
        return {}
    if prompt is not None and total is not None:  # Some leave reasoning out of `completion_tokens`.
        output = max(output or 0, total - prompt)
    details = as_object(usage.get("prompt_tokens_details"))
    return {
        "input_tokens": prompt,
        "output_tokens": output,
        "cached_tokens": _largest({**usage, **details}, _CACHED_FIELDS),
        "cache_write_tokens": _largest({**usage, **details}, _CACHE_WRITE_FIELDS),
        "reasoning_tokens": count_in(as_object(usage.get("completion_tokens_details")), "reasoning_tokens"),
    }


def _largest(source: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    """Return the count under any of these names. A gateway may fill one in, and leave a zero under another."""
    return max((count for key in keys if (count := count_in(source, key)) is not None), default=None)


def _raise_if_error(body: Any, mid_stream: bool = False) -> None:
    """Raise a ModelError if a body or chunk reports an error. `mid_stream` is passed on as `retry_anyway`."""
    # Some send the error's fields at the top, with no "error" around them.
    is_bare = isinstance(body, dict) and "choices" not in body and (body.get("message") or body.get("detail"))
    if not isinstance(body, dict) or body.get("error") or is_bare:
        raise read_fault(None, body).error(retry_anyway=mid_stream)
    if _first_choice(body).get("error"):
        raise read_fault(None, _first_choice(body)).error(retry_anyway=mid_stream)


def _first_choice(body: Mapping[str, Any]) -> dict[str, Any]:
    choices = body.get("choices")
    return as_object(choices[0]) if isinstance(choices, list) and choices else {}


def _text(content: Any) -> str:
    """Return the text of a message's content, which may be a string or a list of parts."""
    if isinstance(content, list):
        parts = [{"type": "text", "text": part} if isinstance(part, str) else as_object(part) for part in content]
        return "".join(str(part.get("text") or "") for part in parts if part.get("type") in ("text", "output_text"))
    return content if isinstance(content, str) else ""


def _is_whole(arguments: str) -> bool:
    """Return whether the arguments streamed so far form a complete JSON object."""
    try:
        return isinstance(json.loads(arguments, strict=False), dict)
    except (ValueError, RecursionError):
        return False
