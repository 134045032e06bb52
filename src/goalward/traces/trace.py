"""A trace: what a run did and why. Its JSON is a stored format, so only add to it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from goalward.planning import Domain, Goal
from goalward.records.base import Record
from goalward.records.events import Answered, Delayed, Escalated, ModelCalled, Planned, Replanned, ToolCalled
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


class Step(Record):
    """One action, run once: what it was given, what it produced, and the calls that it made."""

    number: int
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
    sub_runs: tuple[SubRun, ...] = ()
    escalation: Escalated | None = None
    undo_error: str | None = None
    usage: Usage = Usage()


class Asked(Record):
    """A request for a person's approval or answer, with the response if there is one."""

    request: Request
    at: datetime
    answer: Answered | None = None


class Moment(Record):
    """An event, without its contents."""

    type: str
    at: datetime
    step: int | None = None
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
    agent: str
    goal: Goal | None = None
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
    delays: tuple[Delayed, ...] = ()
    """The troubles that it has outwaited."""
    delay: str | None = None
    """What it is outwaiting now."""
    undone: tuple[UndoRecord, ...] = ()
    usage: Usage = Usage()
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

    @property
    def is_open(self) -> bool:
        """Whether the run has not ended yet."""
        return self.status in OPEN_STATES
