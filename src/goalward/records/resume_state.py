"""What one execution hands to the next."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field
from temporalio.common import RawValue

from goalward.limits import REPEATED
from goalward.records.base import Record, pack, unpack
from goalward.records.effects import DoneEffect, EffectNote, KeptCall
from goalward.records.manifest import Manifest, Message
from goalward.records.status import Counts
from goalward.records.steps import StepRecord, UndoRecord
from goalward.records.usage import Spend

_CHUNK_STEPS = 250


class ResumeState(Record):
    """The third argument of a run that continues another execution, retries one, or is a sub-run."""

    root: str
    """The seed of idempotency keys."""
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
    """In a sub-run: its parent's."""


class _Chunk(Record):
    steps: tuple[StepRecord, ...]


def pack_resume_state(state: ResumeState) -> list[RawValue]:
    """Return the state as workflow arguments: first all but the steps, and then the steps in chunks.

    A full chunk never changes, so the store keeps it once for all later executions, and history only names it.
    """
    starts = range(0, len(state.steps), _CHUNK_STEPS)
    chunks = [pack(_Chunk(steps=state.steps[start : start + _CHUNK_STEPS])) for start in starts]
    for chunk in chunks:
        chunk.payload.metadata[REPEATED] = b"true"
    return [pack(state.model_copy(update={"steps": ()})), *chunks]


def unpack_resume_state(args: Sequence[RawValue]) -> ResumeState:
    steps = tuple(step for chunk in args[1:] for step in unpack(_Chunk, chunk).steps)
    return unpack(ResumeState, args[0]).model_copy(update={"steps": steps})
