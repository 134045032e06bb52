"""The notes about side effects that a run signals to itself, since a reset carries only signals over."""

from operator import not_
from typing import Literal

from pydantic import Field

from goalward.protocol.conversation_records import Turn
from goalward.protocol.failure import Failure
from goalward.protocol.finished_calls import KeyedEffect
from goalward.protocol.ledger_entries import Entry, Remains
from goalward.protocol.record import Rare, Record

BEGUN_QUERY = "effect_begun"
KEYED_QUERY = "keyed_effect"


class EffectNote(Record):
    """One fact about the side effect with this idempotency key.

    - "begun": the attempt `by` may have sent it.
    - "read_key": its function has read the key.
    - "applied": it returned. If it must not be sent again, `result` has what it returned.
    - "doubtful": its outcome is unknown.
    - "declined": it raised `NotApplied`. A provider may remember that, so the next try gets a new key.
    - "failed", "followed": in the frame with `step_key`, it failed, or it was begun after others had failed.
    - "taken": the frame in `about` has taken it over from another.
    - "unasked": it was not asked for again, and a changed call has ended the run.
    """

    kind: Literal["begun", "read_key", "applied", "doubtful", "declined", "failed", "followed", "taken", "unasked"]
    key: str
    sub_runs: tuple[str, ...] = ()
    """The ids of the sub-run that it happened in, and of the sub-runs above that."""
    result: Rare[str] = None
    by: str = Field(default="", exclude_if=not_)
    step_key: str = Field(default="", exclude_if=not_)
    failure: Rare[Failure] = None
    about: Rare[Entry] = None
    """Whose effect it is and what was called, for a ledger that lacks it."""


class EffectNotes(Record):
    """A signal that activities send to their own run and those above it."""

    notes: tuple[EffectNote, ...] = ()
    remains: Rare[Remains] = None


class EffectQuery(Record):
    """Asks about a side effect: by its idempotency key, or by the identity that `key=` gives it."""

    key: str


class BegunBy(Record):
    attempts: tuple[str, ...]
    result: str | None = None
    """The JSON of the activity's result, if one of them has returned."""
    has_read_key: bool = False


class KeyedAnswer(Record):
    """What the top run knows of an effect with `key=`, in itself and all its sub-runs."""

    first: KeyedEffect | None = None
    """The first call that was sent and may stand."""
    turn: Turn | None = None
    """Where the earlier turns' calls are, if the run is in a conversation."""
