"""Repairs what any model may get wrong in a reply, so that the rest of Goalward sees one form."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_NESTING
from goalward.core.text.model_output import without_thinking
from goalward.core.text.numbers import float_or_text
from goalward.core.text.unicode import clean, clean_json
from goalward.models.model import ModelResponse
from goalward.protocol.chat import ChatMessage, ToolCall

_CALL_MARKUP = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<function[= ]|<\|python_tag\|>|tool.calls?.begin")
_AMBIGUOUS = "not run: one id named two different calls in this response. Make the calls again, each with its own id."


def normalise(response: ModelResponse, model: str, seed: str) -> ChatMessage:
    """Return a reply as an assistant message from `model`, with thinking removed and text and tool calls repaired.

    `seed` identifies the request. Any ids that have to be made up for tool calls are derived from it.
    """
    return ChatMessage(
        role="assistant",
        content=without_thinking(clean(response.text)),
        tool_calls=_calls(response.tool_calls, seed),
        extra=clean_json(dict(response.extra)),
        model=model,
    )


def markup_warning(message: ChatMessage) -> str | None:
    """Return a warning if the model wrote a tool call as text and made no real one, or else None."""
    if message.tool_calls or not _CALL_MARKUP.search(message.text):
        return None
    return "The model wrote a tool call as text, so it was not run. The server's tool parser is probably off."


def _calls(raw: Sequence[ToolCall], seed: str) -> tuple[ToolCall, ...]:
    """Return the tool calls with valid arguments and unique ids, and without duplicates.

    If two different calls share an id, every call gets a new id and a `problem`, so that none of them runs.
    """
    sound = enumerate(map(_with_sound_arguments, raw))
    # The same call twice under one id is one call.
    calls = list({call.model_dump_json() if call.id else position: call for position, call in sound}.values())
    ambiguous = any(times > 1 for name, times in Counter(call.id for call in calls).items() if name)
    for position, call in enumerate(calls):
        if ambiguous or not call.id:
            # Mistral demands exactly nine letters or digits.
            made_up = hashlib.sha256(f"{seed}/{position}".encode()).hexdigest()[:9]
            calls[position] = with_fields(call, id=made_up, problem=_AMBIGUOUS if ambiguous else call.problem)
    return tuple(calls)


def _with_sound_arguments(call: ToolCall) -> ToolCall:
    """Return the call with its text cleaned, and its arguments as a valid JSON object.

    Arguments that cannot be read become "{}" and are kept in `raw_arguments`. The call then gets a `problem`, so that
    it does not run.
    """
    text = clean(call.arguments)
    update = {
        "id": clean(call.id) if call.id.strip() else "",
        "name": clean(call.name) or "unnamed",
        "extra": clean_json(call.extra),
    }
    try:
        value = json.loads(text.strip() or "{}", strict=False, parse_float=float_or_text)
        if isinstance(value, str):  # Encoded twice.
            value = json.loads(value, strict=False, parse_float=float_or_text)
        if not isinstance(value, dict | None):
            raise ValueError("they must be an object")
        sound = json.dumps(clean_json(value or {}), ensure_ascii=False, allow_nan=False)
        if _depth(value) > MAX_NESTING:
            raise RecursionError
    except (ValueError, RecursionError) as error:
        # Some servers refuse every later request that repeats broken arguments.
        cause = "too deep" if isinstance(error, RecursionError) else error
        problem = f"not run: the arguments are not valid JSON ({cause}). Send a JSON object."
        return call.model_copy(update={**update, "arguments": "{}", "raw_arguments": text, "problem": problem})
    return call.model_copy(update={**update, "arguments": text if _same(text, sound) else sound})


def _same(text: str, sound: str) -> bool:
    """Return whether the original `text` is valid JSON with the same value as the repaired `sound`.

    If so, the original is sent back unchanged in later requests, which keeps the provider's prompt cache valid.
    """
    try:
        return bool(json.loads(text, parse_float=float_or_text) == json.loads(sound))
    except ValueError:
        return False


def _depth(value: object) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if items is None else 1 + max(map(_depth, items), default=0)
