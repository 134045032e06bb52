"""Reads the replies of OpenAI's Responses API, whole or streamed."""

from collections.abc import Callable
from typing import Any, Literal

from goalward.core.errors import ModelError
from goalward.models.chat_replies import read_tool_call
from goalward.models.faults import read_fault
from goalward.models.loose_json import as_list, as_object, count_in, text_in
from goalward.models.model import ModelResponse
from goalward.protocol.chat import RESPONSES_OUTPUT, ToolCall

_IMAGE = "image_generation_call"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_response(body: Any) -> ModelResponse:
    """Return the reply in a decoded response. Raises ModelError if it is an error, or is not a reply yet."""
    if not isinstance(body, dict) or body.get("error") or not body.keys() & {"output", "status"}:
        raise read_fault(None, body).error()
    status = body.get("status")
    if status in ("queued", "in_progress"):
        raise ModelError(f'the response is only {status}; leave "background" out of the settings')
    items = [as_object(item) for item in as_list(body.get("output"))]
    parts = _message_parts(items)
    refusal = "".join(str(part.get("refusal") or "") for part in parts)
    finish: Literal["stop", "length", "refusal", "empty"] = "stop"
    if refusal or as_object(body.get("incomplete_details")).get("reason") == "content_filter":
        finish = "refusal"
    elif status == "incomplete":
        finish = "length"
    elif status in ("failed", "cancelled") or not items:
        finish = "empty"
    return ModelResponse(
        text=refusal or text_of(items),
        tool_calls=[_call(item) for item in items if item.get("type") == "function_call"],
        finish=finish,
        extra={RESPONSES_OUTPUT: [item for item in items if item.get("type") != _IMAGE]},
        tier=text_in(body, "service_tier"),
        files=["image/*" for item in items if item.get("type") == _IMAGE],
        **_counts(as_object(body.get("usage"))),
    )


def text_of(items: list[dict[str, Any]]) -> str:
    parts = _message_parts(items)
    return "".join(str(part.get("text") or "") for part in parts if part.get("type") in ("output_text", "text"))


class ResponseStream:
    """Shows the text of a streamed response as it comes. The last event has the whole reply."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._items: list[Any] = []
        self._last: dict[str, Any] | None = None

    @property
    def is_finished(self) -> bool:
        return self._last is not None

    def add(self, chunk: Any) -> None:
        """Add a decoded event. Raises ModelError if it is an error."""
        event = as_object(chunk)
        kind = event.get("type")
        if kind == "error" or event.get("error"):
            raise read_fault(None, event).error()
        if kind == "response.output_text.delta":
            self._on_text(str(event.get("delta") or ""))
        elif kind == "response.output_item.done":
            self._items.append(event.get("item"))
        elif kind in _LAST_EVENTS:
            self._last = {"status": kind.removeprefix("response."), **as_object(event.get("response"))}

    def finish(self, has_end_marker: bool) -> ModelResponse:
        """Return the reply, or one marked "empty" if the stream broke off."""
        if self._last is None:
            return ModelResponse(finish="empty")
        # Some endpoints leave the output out of the last event.
        return read_response({**self._last, "output": self._last.get("output") or self._items})


def _message_parts(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [as_object(part) for i in items if i.get("type") == "message" for part in as_list(i.get("content"))]


def _call(item: dict[str, Any]) -> ToolCall:
    return read_tool_call({"id": item.get("call_id"), "name": item.get("name"), "arguments": item.get("arguments")})


def _counts(usage: dict[str, Any]) -> dict[str, Any]:
    """Return the token counts in `usage` as keyword arguments of `ModelResponse`."""
    if not count_in(usage, "input_tokens"):  # No prompt is empty: a gateway that did not count has filled in zeros.
        return {}
    details = as_object(usage.get("input_tokens_details"))
    return {
        "input_tokens": count_in(usage, "input_tokens"),
        "output_tokens": count_in(usage, "output_tokens"),
        "cached_tokens": count_in(details, "cached_tokens"),
        "cache_write_tokens": count_in(details, "cache_write_tokens"),
        "reasoning_tokens": count_in(as_object(usage.get("output_tokens_details")), "reasoning_tokens"),
    }
