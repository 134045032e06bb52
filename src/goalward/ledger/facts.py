"""What can happen in a run. The live workflow and the reader of a history tell the ledger the same facts."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from goalward.protocol.base_work import WorkResult
from goalward.protocol.bridge import CallBatch
from goalward.protocol.edits import Edit
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.events import Event
from goalward.protocol.failure import Failure
from goalward.protocol.ledger_entries import Entry, Remains
from goalward.protocol.steps import ItemRecord, StepRecord, UndoRecord
from goalward.protocol.work import AnyWork


@dataclass(frozen=True)
class Scheduled:
    """An activity was scheduled."""

    work: AnyWork
    activity_id: str = ""


@dataclass(frozen=True)
class Closed:
    """An activity has ended, or the run has stopped waiting for it."""

    work: AnyWork
    outcome: WorkResult | Failure


@dataclass(frozen=True)
class Called:
    """A body has made calls."""

    batch: CallBatch
    at: datetime


@dataclass(frozen=True)
class FrameBegan:
    """A try at a step or an item has begun."""

    frame: str
    step: StepRecord | None = None
    """Set unless it is an item."""


@dataclass(frozen=True)
class FrameEnded:
    """A try at a step, an item or an undo has ended."""

    frame: str
    has_succeeded: bool
    is_own_fault: bool = False
    """For a failure: False if it was stopped, or a model was down."""


@dataclass(frozen=True)
class SubRunBegan:
    entry: Entry


@dataclass(frozen=True)
class SubRunReturned:
    root: str
    value: Any
    """The type and data of its goal message."""
    untrusted: tuple[str, ...] = ()


@dataclass(frozen=True)
class ListEnded:
    """A step with `each=` has ended."""

    step: int
    keeps_results: bool
    """Whether its finished items are still needed: they are side effects, or the step may be tried again."""


Fact = (
    Scheduled
    | Closed
    | Called
    | FrameBegan
    | FrameEnded
    | SubRunBegan
    | SubRunReturned
    | ListEnded
    | Event
    | EffectNote
    | Entry
    | ItemRecord
    | UndoRecord
    | Edit
    | Remains
)
