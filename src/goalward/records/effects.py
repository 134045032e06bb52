"""What a run must remember about its side effects and finished calls, even after a retry or a reset."""

from typing import Any, Literal

from pydantic import Field

from goalward.records.base import Record
from goalward.records.failure import Failure

EFFECTS_SIGNAL = "effect_notes"
BEGUN_QUERY = "effect_begun"


class EffectNote(Record):
    """One fact about the side effect with this idempotency key.

    - "applied": it returned. For one that takes no key, `result` has what it returned.
    - "doubtful": its outcome is unknown.
    - "declined": it raised `NotApplied`. A provider may remember that, so the next try gets a new key.
    - "begun": it takes no key, and the attempt `by` may have sent it.
    - "failed", "followed": in the step with `step_key`, it failed, or it was begun after others had failed.
      `position` orders these two kinds within that step.
    """

    kind: Literal["applied", "doubtful", "declined", "begun", "failed", "followed"]
    key: str
    sub_runs: tuple[str, ...] = ()
    """The ids of the sub-run that it happened in, and of the sub-runs above that."""
    result: str | None = Field(default=None, exclude_if=lambda value: value is None)
    by: str = Field(default="", exclude_if=lambda value: not value)
    step_key: str = Field(default="", exclude_if=lambda value: not value)
    position: int = Field(default=0, exclude_if=lambda value: not value)
    failure: Failure | None = Field(default=None, exclude_if=lambda value: value is None)


class EffectNotes(Record):
    """A signal that activities send to their own run and those above it, since a reset carries only signals over."""

    notes: tuple[EffectNote, ...]


class BegunQuery(Record):
    """Asks which attempts have begun a side effect."""

    key: str


class BegunBy(Record):
    attempts: tuple[str, ...]
    result: str | None = None
    """The JSON of the activity's result, if one of them has returned."""


class DoneEffect(Record):
    """A side effect that a tool or a sub-run has had."""

    names: tuple[str, ...]
    """What a run's reason calls it. A sub-run can have several."""
    arguments_key: str = ""
    """For a tool: the key of all its arguments, where `key=` makes only some of them its identity."""


class KeptCall(Record):
    """A model's reply, or a tool's or sub-run's result, that a step got before it failed."""

    key: str
    """What `derived.keys.reuse_key` gives for the call."""
    value: Any = None
    remark: str = Field(default="", exclude_if=lambda remark: not remark)
    """What the model was told before a tool's result."""
    failure: Failure | None = None
    """How a tool failed. That is kept only if a side effect followed, which the same transcript must lead to."""
