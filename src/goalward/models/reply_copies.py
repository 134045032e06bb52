"""Keeps a provider's own copy of a reply in step with what a hook has made of that reply.

The copy is what goes back to the provider, since it holds the signatures of the model's thinking.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from goalward.protocol.chat import PROVIDER_RESPONSE, RESPONSES_OUTPUT, ToolCall


def with_edits(extra: Mapping[str, Any], text: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
    """Return a reply's `extra` with this text and these calls' arguments. A copy that cannot take them is left out."""
    edited = {name: value for name, value in extra.items() if name not in (RESPONSES_OUTPUT, PROVIDER_RESPONSE)}
    if output := extra.get(RESPONSES_OUTPUT):
        said = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        if items := _replaced(
            output, "type", ("message", [said] * bool(text)), ("function_call", _each("arguments", calls))
        ):
            edited[RESPONSES_OUTPUT] = items
    if response := extra.get(PROVIDER_RESPONSE):
        texts = [{"content": text}] * bool(text)
        if parts := _replaced(response["parts"], "part_kind", ("text", texts), ("tool-call", _each("args", calls))):
            edited[PROVIDER_RESPONSE] = {**response, "parts": parts}
    return edited


def _each(field: str, calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    return [{field: call.arguments} for call in calls]


def _replaced(
    parts: Sequence[dict[str, Any]], kind_field: str, *changes: tuple[str, list[dict[str, Any]]]
) -> list[dict[str, Any]] | None:
    """Return the parts with those of each kind changed in turn and any more dropped, or None if there are too few."""
    left, edited = {kind: list(fields) for kind, fields in changes}, []
    for part in parts:
        if (waiting := left.get(part.get(kind_field, ""))) is None:
            edited.append(part)
        elif waiting:
            edited.append(part | waiting.pop(0))
    return None if any(left.values()) else edited
