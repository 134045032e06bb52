"""What a run has done: the state that it carries on, the status that it shows, the result that it returns."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field
from temporalio.common import RawValue

from goalward.planning.domain import Domain
from goalward.records.base import REPEATED, Record, pack, unpack
from goalward.records.failure import FailureKind
from goalward.records.manifest import Manifest, Message
from goalward.records.usage import Spend, Usage

RESULT_FORMAT = 1
STATUS_MEMO = "goalward"
EVENT_MEMO = "goalward_event"
SEARCH_ATTRIBUTES = ("GoalwardAgent", "GoalwardGoal", "GoalwardState")
_CHAPTER_STEPS = 250

Ending = Literal["completed", "stuck", "failed", "cancelled"]
State = Literal["running", "waiting", Ending]


class StepRecord(Record):
    number: int
    action: str
    key: str
    sources: tuple[tuple[int, str], ...] = ()
    output: Message | None = None
    error: str | None = None
    forgiven: bool = False
    """A failure that does not count towards `max_runs`, because an escalation chose to retry."""


class UndoRecord(Record):
    step: int
    action: str
    key: str
    error: str | None = None


class Counts(Record):
    model_calls: int = 0
    tool_calls: int = 0


class Carry(Record):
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


class _Chapter(Record):
    steps: tuple[StepRecord, ...]


def pack_carry(carry: Carry) -> list[RawValue]:
    """Steps follow in chapters. A full one never changes, so the store keeps it once and history only names it."""
    starts = range(0, len(carry.steps), _CHAPTER_STEPS)
    chapters = [pack(_Chapter(steps=carry.steps[start : start + _CHAPTER_STEPS])) for start in starts]
    for chapter in chapters:
        chapter.payload.metadata[REPEATED] = b"true"
    return [pack(carry.model_copy(update={"steps": ()})), *chapters]


def unpack_carry(args: Sequence[RawValue]) -> Carry:
    steps = tuple(step for chapter in args[1:] for step in unpack(_Chapter, chapter).steps)
    return unpack(Carry, args[0]).model_copy(update={"steps": steps})


class Request(Record):
    """Something that a run waits for a person to do."""

    id: str
    kind: Literal["approval", "question"]
    step: int
    name: str
    """The action or tool."""
    text: str
    answer_schema: dict[str, Any] | None = None
    deadline: datetime | None = None


class Status(Record):
    """Kept in the workflow's memo, so that it can be listed with no worker."""

    agent: str
    goal: str | None = None
    state: State = "running"
    headline: str = ""
    reason: str | None = None
    cause: FailureKind | None = None
    spend: Spend = Spend()
    counts: Counts = Counts()
    waiting: tuple[Request, ...] = ()
    undone: tuple[UndoRecord, ...] = ()
    unsettled: str | None = None
    """The action whose outcome is unknown. A retry must see it succeed."""


class SubRunStatus(Record):
    run: str
    status: Status


class StepSummary(Record):
    action: str
    status: Literal["completed", "failed", "undone"]
    error: str | None = Field(default=None, exclude_if=lambda error: error is None)


class Result(Record):
    """What a completed workflow returns, and the first detail of a stuck or failed one's error."""

    status: Ending
    agent: str
    goal: str | None = None
    result: Any = None
    result_type: str | None = None
    reason: str | None = Field(default=None, exclude_if=lambda reason: reason is None)
    steps: tuple[StepSummary, ...] = ()
    usage: Usage = Usage()
    format: int = RESULT_FORMAT


def undone_keys(undone: Iterable[UndoRecord]) -> set[str]:
    return {record.key for record in undone if record.error is None}


def still_standing(domain: Domain, steps: Iterable[StepRecord], undone: Collection[str]) -> list[StepRecord]:
    """Drop the steps that were undone, and the work that rested on their messages or flags."""
    kept: list[StepRecord] = []
    dropped: set[int] = set()
    lost_flags: set[str] = set()
    for step in steps:
        action = domain.action.get(step.action)
        rests_on_lost = any(source in dropped for source, _ in step.sources) or bool(
            action and lost_flags.intersection(action.requires)
        )
        happened = bool(action and action.side_effect) and step.error is None
        flags = action.establishes if action and step.error is None else ()
        if step.key in undone or (rests_on_lost and not happened):
            dropped.add(step.number)
            lost_flags.update(flags)
        else:
            kept.append(step)
            lost_flags.difference_update(flags)
    return kept
