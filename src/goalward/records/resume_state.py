"""What one execution hands to the next."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import Field
from temporalio.common import RawValue

from goalward.limits import REPEATED
from goalward.records.base import Rare, Record, pack, unpack
from goalward.records.conversation import Turn
from goalward.records.edits import Edit
from goalward.records.effects import DoneEffect, EffectNote, KeptCall
from goalward.records.events import Answered
from goalward.records.finished_calls import FinishedCall
from goalward.records.manifest import Manifest, Message
from goalward.records.said import Exchange
from goalward.records.sent import Sent
from goalward.records.status import Counts, Request
from goalward.records.steps import ItemRecord, StepRecord, UndoRecord
from goalward.records.usage import Spend

_CHUNK = 250


class OpenStep(Record):
    """A step at a point from which any execution can go on with it."""

    step: StepRecord
    """Its number, action, key and sources."""
    hoped: str | None
    approval_inputs: tuple[Message, ...] | None = None
    is_binding: bool = False
    next_item: int = 1
    request: Request | None = None
    """Set if it is a wait that has begun."""


class ResumeState(Record):
    """The third argument of a run that continues another execution, retries one, or is a sub-run."""

    root: str
    """The seed of idempotency keys. If it is empty, the id of the run's first execution is."""
    depth: int = 0
    manifest: Manifest | None = None
    """Only across continue-as-new. Without it the run loads today's definition."""
    given: tuple[Message, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    plan: tuple[tuple[str, str | None], ...] | None = None
    spend: Spend = Spend()
    allowance_usd: float | None = None
    counts: Counts = Counts()
    effects: dict[str, Any] = Field(default_factory=dict)
    """The results of side-effect tools, by key."""
    approved: tuple[str, ...] = ()
    undone: tuple[UndoRecord, ...] = ()
    unsettled: str | None = None
    retry_of: str | None = None
    done_effects: dict[str, DoneEffect] = Field(default_factory=dict)
    """The side effects of tools and sub-runs, by key."""
    effect_notes: tuple[EffectNote, ...] = ()
    kept_calls: tuple[KeptCall, ...] = ()
    outwaited: float = 0
    """Seconds of patience that the present outage has used."""
    ancestors: tuple[str, ...] = ()
    """In a sub-run: the ids of the runs above it."""
    patience: float | None = None
    """Its default patience. In a sub-run, that is its parent's."""
    awaits_turn: bool = False
    """In a sub-run: its side effects must wait, since the step that started it runs ahead of others."""
    more_unsettled: tuple[str, ...] = ()
    next_number: int = 1
    """Steps that do not count have used numbers too."""
    ahead: tuple[StepRecord, ...] = ()
    """The steps that have ended before their turn."""
    open_steps: tuple[OpenStep, ...] = ()
    step_starts: tuple[tuple[int, int | None, datetime], ...] = ()
    """When the open steps began."""
    items: tuple[ItemRecord, ...] = ()
    unread: tuple[Sent, ...] = ()
    message_ids: tuple[str, ...] = ()
    taken: dict[int, Sent] = Field(default_factory=dict)
    """The message that each wait took, by its step, in case that step is done again."""
    turn: Turn | None = None
    """Set if the run is a turn of a conversation."""
    exchanges: tuple[Exchange, ...] = ()
    edits: tuple[Edit, ...] = ()
    denials: tuple[Answered, ...] = ()
    """The denials that a model was told of, which are not asked for again."""
    finished_calls: tuple[FinishedCall, ...] = ()
    unknown_calls: tuple[str, ...] | None = None
    """The tools whose calls were too many to keep. None if no calls were handed over, as by the first engine."""
    given_deps: str | None = None
    """What names the object that `agent.run` was given as `deps=`, in the process that has it."""
    unchecked_id: str | None = None
    """In a sub-run: the `Manifest.unchecked_id` of the top run."""
    traceparent: Rare[str] = None
    """The OpenTelemetry span of its caller, if the first execution had one."""

    @property
    def all_unsettled(self) -> tuple[str, ...]:
        """All the actions whose outcome is unknown."""
        return (self.unsettled, *self.more_unsettled) if self.unsettled else ()


def unsettled_fields(actions: Iterable[str]) -> dict[str, Any]:
    """Return the fields in which a `Status` or a `ResumeState` names the actions whose outcome is unknown."""
    first, *more = *actions, None
    return {"unsettled": first, "more_unsettled": tuple(more[:-1])}


class _Chunk(Record):
    steps: tuple[StepRecord, ...] = ()
    items: tuple[ItemRecord, ...] = ()
    finished_calls: tuple[FinishedCall, ...] = ()


def pack_resume_state(state: ResumeState) -> list[RawValue]:
    """Return the state as workflow arguments: first all but the steps, items and calls, and then those in chunks.

    A full chunk never changes, so the store keeps it once for all later executions, and history only names it.
    """
    chunks = [
        pack(_Chunk.model_validate({name: records[start : start + _CHUNK]}))
        for name in _Chunk.model_fields
        for records in [getattr(state, name)]
        for start in range(0, len(records), _CHUNK)
    ]
    for chunk in chunks:
        chunk.payload.metadata[REPEATED] = b"true"
    return [pack(state.model_copy(update=dict.fromkeys(_Chunk.model_fields, ()))), *chunks]


def unpack_resume_state(args: Sequence[RawValue]) -> ResumeState:
    chunks = [unpack(_Chunk, chunk) for chunk in args[1:]]
    joined = {name: tuple(one for chunk in chunks for one in getattr(chunk, name)) for name in _Chunk.model_fields}
    return unpack(ResumeState, args[0]).model_copy(update=joined)
