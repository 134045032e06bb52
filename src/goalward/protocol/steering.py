"""What a person tells a run while it works, and the signal that stops it."""

import json
from collections.abc import Sequence

from temporalio.common import RawValue

from goalward.core.limits import MAX_STEERING_CHARACTERS
from goalward.core.text.unicode import clean
from goalward.protocol.record import Rare, Record
from goalward.protocol.references import as_plain
from goalward.protocol.sent import MAX_ID_LENGTH, read_signal

STEER_SIGNAL = "steer"
STOP_SIGNAL = "stop"

NOT_READ = "no tool loop read it before the run ended"
NEXT_TURN = "it came too late for this turn, and is the next one"


class Steer(Record):
    """A message for the run's model."""

    text: str
    id: Rare[str] = None
    problem: Rare[str] = None
    """Why no model gets it."""
    ref: Rare[str] = None
    """In a replay: the request that it came before."""


def problem_with_steering(text: object) -> str | None:
    """Return why this cannot be a steering message, or None."""
    if not isinstance(text, str) or not text.strip():
        return "a steering message is text, and not empty"
    if len(text) > MAX_STEERING_CHARACTERS:
        return f"a steering message has up to {MAX_STEERING_CHARACTERS:,} characters, and this one has {len(text):,}"
    return None


def read_steer(args: Sequence[RawValue]) -> Steer:
    """Return the message in a signal: text or `{"text": ..., "id": ...}`, and then perhaps an id. It raises nothing."""
    try:
        sent = read_signal(STEER_SIGNAL, args)
        value = json.loads(sent.text)
    except (ValueError, RecursionError):
        return Steer(text="", problem="it takes the text as a JSON string, and then perhaps an id")
    text, id = (value.get("text"), value.get("id")) if isinstance(value, dict) else (value, None)
    id = sent.envelope.id or (None if id is None else clean(str(id))[:MAX_ID_LENGTH])
    problem = problem_with_steering(text)
    return Steer(text=as_plain(clean(str(text)[:300] if problem else str(text))), id=id, problem=problem)
