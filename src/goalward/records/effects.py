"""What a run must remember about its side effects and finished calls, even after a retry or a reset."""

from typing import Any, Literal

from goalward.records.base import Record
from goalward.records.failure import Failure

EFFECTS_SIGNAL = "effect_notes"
BEGUN_QUERY = "effect_begun"


class EffectNote(Record):
    """One fact about the side effect with this idempotency key.

    - "declined": it raised `NotApplied`. A provider may remember that, so the next try gets a new key.
    - "passed_over": it failed in the step with `step_key`, which then turned to the side effect `instead`.
    - "begun": it takes no key, and the attempt `by` may have sent it.
    """

    kind: Literal["declined", "passed_over", "begun"]
    key: str
    step_key: str = ""
    failure: Failure | None = None
    instead: str = ""
    by: str = ""


class EffectNotes(Record):
    """A signal that activities send to their own run and those above it, since a reset carries only signals over."""

    notes: tuple[EffectNote, ...]


class BegunQuery(Record):
    """Asks which attempts have begun a side effect."""

    key: str


class BegunBy(Record):
    attempts: tuple[str, ...]


class DoneEffect(Record):
    """A side effect that a tool or a sub-run has had."""

    names: tuple[str, ...]
    """What a run's reason calls it. A sub-run can have several."""
    arguments_key: str = ""
    """For a tool: the key of all its arguments, where `key=` makes only some of them its identity."""


class KeptCall(Record):
    """A model's reply, or a tool's or sub-run's result, that a step got before it failed."""

    key: str
    """From `keys.reuse_key`."""
    value: Any
