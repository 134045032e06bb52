"""A trace: what a run did and why. Its JSON is a stored format, so only add to it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, computed_field

from goalward.planning import Domain, Goal
from goalward.records.base import Rare, Record
from goalward.records.events import (
    Answered,
    Delayed,
    Escalated,
    MessageReceived,
    ModelCalled,
    Planned,
    Replanned,
    Spent,
    Subject,
    ToolCalled,
)
from goalward.records.manifest import Message
from goalward.records.result import Ending
from goalward.records.status import OPEN_STATES, Counts, Request, State
from goalward.records.steps import UndoRecord
from goalward.records.usage import Usage

TRACE_FORMAT = 1
CHECKS_NOTE = "The checks judge the record, not the answer."


class SubRun(Record):
    """A run of another agent that a step started, with its own trace if that could be read."""

    run: str
    agent: str
    error: str | None = None
    trace: "Trace | None" = None


class ItemCount(Record):
    """How far a step has come with its list."""

    total: int
    finished: int = 0
    """With those that failed, and those that were kept."""
    failed: int = 0
    kept: int = 0
    """Finished by an earlier try at the step."""

    def __str__(self) -> str:
        notes = [f", {number:,} {word}" for number, word in ((self.failed, "failed"), (self.kept, "kept")) if number]
        return f"{self.finished:,} of {self.total:,} items finished{''.join(notes)}"

    def after(self, *, failed: bool) -> "ItemCount":
        """Return the count once one more item has finished."""
        return self.model_copy(update={"finished": min(self.total, self.finished + 1), "failed": self.failed + failed})


class Step(Record):
    """One action, run once: what it was given, what it produced, and the calls that it made."""

    number: int
    item: Rare[int] = None
    """Among a step's `items`: the position in its list, from 1."""
    action: str
    status: Literal["running", "completed", "failed", "interrupted", "undone"] = "running"
    kept: bool = False
    """True if the step did not run here, but was taken over from the run that this one retries."""
    idempotency_key: str
    inputs: tuple[Message, ...] = ()
    output: Message | None = None
    error: str | None = None
    where: str | None = None
    """The line of the user's code that raised `error`."""
    attempts: int = 1
    earlier_errors: tuple[str, ...] = ()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    duration_seconds: float | None = None
    calls: tuple[Annotated[ModelCalled | ToolCalled, Field(discriminator="type")], ...] = ()
    spent: tuple[Spent, ...] = ()
    """What it and its tools have reported by `ctx.spend`."""
    sub_runs: tuple[SubRun, ...] = ()
    escalation: Escalated | None = None
    undo_error: str | None = None
    usage: Usage = Usage()
    """With that of its items."""
    discarded: Rare[str] = None
    """Why the run does not use this step, which started ahead of its turn."""
    items: "tuple[Step, ...]" = ()
    """With `each=`: the items that have started here, in the order of the list."""
    item_count: Rare[ItemCount] = None


class Asked(Record):
    """A request for an approval, an answer or a message, with the response if there is one."""

    request: Request
    at: datetime
    answer: Answered | None = None
    subject: Rare[Subject] = None


class Moment(Record):
    """An event, without its contents."""

    type: str
    at: datetime
    step: int | None = None
    item: Rare[int] = None
    status: Ending | None = None
    interrupted: bool = False


class Check(Record):
    """The result of one integrity check of a trace."""

    name: str
    passed: bool


class Trace(Record):
    """What a run did and why: its plans, steps, requests, usage and ending, as read from its history."""

    format: int = TRACE_FORMAT
    run: str
    """The Temporal workflow id."""
    execution: str
    """The Temporal run id of its latest execution."""
    task_queue: str
    retry_of: str | None = None
    parent: Rare[str] = None
    """For a sub-run, the run that started it."""
    conversation: Rare[str] = None
    """For a turn, the id of its conversation's workflow."""
    agent: str
    goal: Goal | None = None
    planner: Rare[str] = None
    beliefs: Rare[str] = None
    """These two name the functions that it has used, if its agent offers a choice."""
    span: Rare[str] = None
    caller_span: Rare[str] = None
    """These two are its OpenTelemetry span and that span's parent, each as a W3C `traceparent`."""
    status: State
    reason: str | None = None
    input: Any = None
    options: Any = None
    result: Any = None
    started_at: datetime
    ended_at: datetime | None = None
    plans: tuple[Annotated[Planned | Replanned, Field(discriminator="type")], ...] = ()
    steps: tuple[Step, ...] = ()
    requests: tuple[Asked, ...] = ()
    messages: tuple[MessageReceived, ...] = ()
    """The messages that were sent to it, with those that it dropped."""
    awaits: tuple[str, ...] = ()
    """The classes of the messages that its waits take."""
    max_parallel: int = 1
    delays: tuple[Delayed, ...] = ()
    """The troubles that it has outwaited."""
    delay: str | None = None
    """What it is outwaiting now."""
    undone: tuple[UndoRecord, ...] = ()
    unsettled: Rare[tuple[str, ...]] = None
    """The actions whose outcome is unknown."""
    cancel_requested_at: Rare[datetime] = None
    usage: Usage = Usage()
    """With that of its sub-runs, also while they are open, and with `earlier_usage`."""
    earlier_usage: Rare[Usage] = None
    """For a retry, that of the attempts before it. Their calls are not in this trace."""
    usage_by_model: dict[str, Usage] = Field(default_factory=dict)
    cost_summary: str = ""
    domain: Domain | None = None
    """The actions that the run could choose from."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    events: tuple[Moment, ...] = ()
    declared: Counts | None = None
    """The numbers of calls that the workflow itself counted by its end, to compare with the events."""
    checks: tuple[Check, ...] = ()
    checks_note: str = CHECKS_NOTE

    @computed_field  # type: ignore[prop-decorator]
    @property
    def duration_seconds(self) -> float | None:
        """From its start to its end, with all waiting. None while it is open."""
        return (self.ended_at - self.started_at).total_seconds() if self.ended_at else None

    @property
    def steps_and_items(self) -> list[Step]:
        """Each step, followed by its items."""
        return [one for step in self.steps for one in (step, *step.items)]

    @property
    def with_sub_runs(self) -> list["Trace"]:
        """This trace, followed by those of its sub-runs at any depth."""
        inner = (sub.trace for step in self.steps_and_items for sub in step.sub_runs if sub.trace)
        return [self, *(one for trace in inner for one in trace.with_sub_runs)]

    @property
    def is_open(self) -> bool:
        """Whether the run has not ended yet."""
        return self.status in OPEN_STATES
