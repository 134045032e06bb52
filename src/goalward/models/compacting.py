"""Decides how a history that does not fit is made shorter. Pure: it stores nothing, and asks no model.

Old results and files give way to their ids first. If that leaves more than half the limit, old messages are to be
summarised. Going down to half puts the next compaction far off, so that the provider's cache lasts.
"""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.errors import ModelError
from goalward.core.limits import BYTES_PER_TOKEN, MAX_FILE_BYTES_IN_HISTORY
from goalward.core.text.attachments import label
from goalward.models.content import as_attachment, file_in, is_text, with_text_inline
from goalward.models.estimates import estimate_message
from goalward.protocol.chat import ChatMessage, ToolCall
from goalward.protocol.stored_results import excerpt, id_at_end, reading, result_id

_KEPT_CHARACTERS = 200
"""How much of an old result stays. One of up to three times that stays whole."""
_TASK_CHARACTERS = 2000
"""How much of a message that stays anyway is shown to the model that summarises."""
_MOST_WORDS = 1500
_BYTES_AROUND = 48
"""What a message or a call takes besides its text: its role, its id and the provider's marks."""


@dataclass(frozen=True)
class Limits:
    tokens: int
    """What the history may have."""
    piece_tokens: int
    """What one request for a summary may have."""
    reader: str
    has_too_many_files: bool = False
    """Whether the provider has said so."""

    @property
    def summary_words(self) -> int:
        return min(_MOST_WORDS, max(20, self.tokens // 16))


@dataclass
class Slot:
    """One message of the history, and what becomes of it."""

    part: int
    place: int
    message: ChatMessage
    tokens: float
    is_pinned: bool = False
    is_changed: bool = False
    is_summarised: bool = False


@dataclass
class Plan:
    """What each message becomes."""

    slots: list[Slot]
    recent: int
    """The place in `slots` from which messages are recent."""
    tokens_before: int
    to_store: dict[str, Any] = field(default_factory=dict)
    """By id, what has given way."""
    pieces: dict[int, list[str]] = field(default_factory=dict)
    """By part, the texts to summarise."""

    @property
    def tokens(self) -> int:
        return round(sum(slot.tokens for slot in self.slots if not slot.is_summarised))


def plan_compaction(parts: Sequence[Sequence[ChatMessage]], limits: Limits, *, is_required: bool) -> Plan | None:
    """Return how to shorten a history, or None if it fits or nothing worth while can be saved.

    Args:
        parts: The history without its system prompt. The last part is the loop's own, and has the task.
        limits: What it must fit.
        is_required: Whether the provider has refused it, so that any saving is worth while.
    """
    messages = list(itertools.chain(*parts))
    before = round(sum(map(_tokens_of, messages)))
    with_parts = (message for message in messages if not isinstance(message.content, str))
    file_bytes = sum(len(file["data"]) for message in with_parts for file in _files_of(message))
    is_for_files = limits.has_too_many_files or file_bytes > MAX_FILE_BYTES_IN_HISTORY
    if not messages or (before <= limits.tokens and not is_for_files):
        return None
    slots = [
        Slot(part, place, message, _tokens_of(message))
        for part, some in enumerate(parts)
        for place, message in enumerate(some)
    ]
    own = len(slots) - len(parts[-1])
    _pin(slots[own:])
    unseen = max((n for n in range(own, len(slots)) if slots[n].message.role == "assistant"), default=own)
    plan = Plan(slots, _start_of_recent(slots, unseen, limits.tokens / 4), before)
    is_too_long = before > limits.tokens
    for n, slot in enumerate(slots[:unseen]):
        if not slot.is_pinned and (is_for_files or n < plan.recent):
            _change(slot, _without_files(slot.message, plan, limits))
        if is_too_long and n < plan.recent:
            _change(slot, _without_result(_without_arguments(slot.message, plan, limits), plan, limits))
    has_lost_files = is_for_files and any(slot.is_changed for slot in slots)
    if is_too_long:
        _fit_unseen(slots[unseen:], plan, limits)
        _choose_summaries(plan, limits)
    saved = before - plan.tokens
    return plan if has_lost_files or saved > (0 if is_required else limits.tokens / 8) else None


def _tokens_of(message: ChatMessage) -> float:
    """Estimate a message's tokens quickly, as each request does for each. Providers do not count opaque data."""
    if not isinstance(content := message.content, str):
        return estimate_message(with_fields(message, extra={}))
    size = _BYTES_AROUND + (len(content) if content.isascii() else len(content.encode()))
    for call in message.tool_calls:
        size += _BYTES_AROUND + len(call.name) + len(call.arguments.encode())
    return size / BYTES_PER_TOKEN


def _files_of(message: ChatMessage) -> list[dict[str, Any]]:
    return [] if isinstance(message.content, str) else list(filter(None, map(file_in, message.content)))


def _pin(own: Sequence[Slot]) -> None:
    """Mark what stays word for word: the task, which is the first and the last that a user asked, and all steering."""
    asked = [slot for slot in own if slot.message.role == "user" and slot.message.origin is None]
    for slot in (*asked[:1], *asked[-1:]):
        slot.is_pinned = True
    for slot in own:
        slot.is_pinned |= slot.message.origin == "steering" or slot.message.is_instruction


def _start_of_recent(slots: Sequence[Slot], unseen: int, tokens: float) -> int:
    """Return the earliest place from which the messages fit these tokens. It parts no call from its result."""
    start = unseen
    tokens -= sum(slot.tokens for slot in slots[unseen:])
    for n in reversed(range(unseen)):
        tokens -= slots[n].tokens
        if tokens < 0 or slots[n].message.origin == "summary":
            break
        start = start if slots[n].message.role == "tool" else n
    return start


def _change(slot: Slot, message: ChatMessage) -> None:
    if message is not slot.message:
        slot.message, slot.tokens, slot.is_changed = message, _tokens_of(message), True


def _store(plan: Plan, value: Any) -> str:
    plan.to_store[id := result_id(value)] = value
    return id


def _without_files(message: ChatMessage, plan: Plan, limits: Limits) -> ChatMessage:
    if isinstance(message.content, str) or not (files := _files_of(message)):
        return message
    ids = [_store(plan, as_attachment(file)) for file in files]
    notes = [f"{label(file)} is left out: {reading(limits.reader, id)}" for file, id in zip(files, ids, strict=True)]
    rest = [part for part in message.content if not file_in(part)]
    content = [*rest, {"type": "text", "text": "".join(f"\n{note}" for note in notes)}]
    shorter = with_fields(message, content=content)
    return with_fields(shorter, content=shorter.text) if all("text" in part for part in rest) else shorter


def _without_result(message: ChatMessage, plan: Plan, limits: Limits) -> ChatMessage:
    text = message.content
    if message.role != "tool" or not isinstance(text, str) or len(text) <= 3 * _KEPT_CHARACTERS:
        return message
    call = reading(limits.reader, id_at_end(text) or _store(plan, text))
    return with_fields(message, content=f"{text[:_KEPT_CHARACTERS]}\n[The rest is left out. To read it, call:]\n{call}")


def _without_arguments(message: ChatMessage, plan: Plan, limits: Limits) -> ChatMessage:
    """Leave out arguments that are very large. Others stay, or a model might write its next call in that form."""
    most = max(limits.tokens // 8 * BYTES_PER_TOKEN, 3 * _KEPT_CHARACTERS)

    def shorter(call: ToolCall) -> ToolCall:
        if len(written := call.raw_arguments or call.arguments) <= most:
            return call
        arguments = json.dumps({"left_out": reading(limits.reader, _store(plan, written))})
        return with_fields(call, arguments=arguments, raw_arguments=None)

    calls = tuple(map(shorter, message.tool_calls))
    return message if calls == message.tool_calls else with_fields(message, tool_calls=calls, extra={})


def _fit_unseen(unseen: Sequence[Slot], plan: Plan, limits: Limits) -> None:
    """Cut the results that the model has not seen yet, evenly, if they take more than half the limit by themselves."""
    if sum(slot.tokens for slot in unseen) <= limits.tokens / 2:
        return
    _change(unseen[0], _without_arguments(unseen[0].message, plan, limits))
    results = [slot for slot in unseen if slot.message.role == "tool"]
    for slot in results:
        share = max(limits.tokens / 3 / len(results), _KEPT_CHARACTERS)
        if slot.tokens > share and all(map(is_text, _files_of(slot.message))):
            text, most_bytes = _with_files_read(slot.message), int(share * BYTES_PER_TOKEN)
            if len(text.encode()) > most_bytes:
                shown = excerpt(text, _store(plan, text), limits.reader, most_bytes)
                _change(slot, with_fields(slot.message, content=shown))


def _with_files_read(message: ChatMessage) -> str:
    try:
        return with_text_inline(message).text
    except ModelError:  # The request itself says which file it is.
        return ""


def _choose_summaries(plan: Plan, limits: Limits) -> None:
    """Have the old messages of one part after another summarised, until half the limit is free."""
    size = limits.piece_tokens * BYTES_PER_TOKEN
    for part, group in itertools.groupby(plan.slots[: plan.recent], lambda slot: slot.part):
        old = list(group)
        fresh = sum(slot.tokens for slot in old if not (slot.is_pinned or slot.message.origin))
        if plan.tokens <= limits.tokens / 2 or fresh < limits.tokens / 8:
            continue
        text = "\n\n".join(map(_as_plain_text, old)).encode()
        plan.pieces[part] = [text[start : start + size].decode(errors="ignore") for start in range(0, len(text), size)]
        for slot in old:
            slot.is_summarised = not slot.is_pinned


def _as_plain_text(slot: Slot) -> str:
    message = slot.message
    if message.origin == "summary":
        return f"Summary of what came before: {message.text}" if message.role == "assistant" else ""
    calls = [f"[calls {call.name} with {call.arguments}]" for call in message.tool_calls]
    text = message.text[:_TASK_CHARACTERS] if slot.is_pinned else message.text
    return f"{message.role}: {' '.join(filter(None, [text, *calls]))}"
