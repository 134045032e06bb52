"""A trace: what a run did and why. Its JSON is a stored format, so only add to it."""

from datetime import datetime
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field, computed_field

from goalward.core.copying import with_fields
from goalward.planning import Domain, Goal
from goalward.protocol.events import (
    Answered,
    Compacted,
    Delayed,
    Escalated,
    InputChecked,
    MessageReceived,
    ModelCalled,
    Planned,
    Replanned,
    Spent,
    Steered,
    Subject,
    ToolCalled,
)
from goalward.protocol.manifest import Message
from goalward.protocol.record import Rare, Record
from goalward.protocol.result import Ending
from goalward.protocol.status import OPEN_STATES, Counts, Request, State
from goalward.protocol.steps import UndoRecord
from goalward.protocol.usage import Usage

TRACE_FORMAT = 1
CHECKS_NOTE = "The checks judge the record, not the answer."


class SubRun(Record):
    """A run of another agent that a step started, with its own trace if that could be read."""

    run: str
    """The sub-run's id."""
    agent: str
    error: str | None = None
    """Why the sub-run did not complete, if it has ended in another way."""
    trace: "Trace | None" = None


class ItemCount(Record):
    """How far a step with `each=` has come with its list."""

    total: int
    """How many items the list has."""
    finished: int = 0
    """How many items have finished, including those that failed and those that were kept."""
    failed: int = 0
    """How many of the finished items failed."""
    kept: int = 0
    """How many items an earlier try at the step had finished already."""
    denied: int = Field(default=0, exclude_if=not_)
    """How many of the finished items were left out, since a person denied them."""

    def __str__(self) -> str:
        notes = [
            f", {number:,} {word}"
            for number, word in ((self.failed, "failed"), (self.denied, "denied"), (self.kept, "kept"))
            if number
        ]
        return f"{self.finished:,} of {self.total:,} items finished{''.join(notes)}"

    def after(self, *, failed: bool) -> "ItemCount":
        """Return the count once one more item has finished."""
        return with_fields(self, finished=min(self.total, self.finished + 1), failed=self.failed + failed)


class Step(Record):
    """One action, run once: what it was given, what it produced, and the calls that it made."""

    number: int
    """The step's number in its run, from 1. An item has the number of its step."""
    item: Rare[int] = None
    """For one of a step's `items`, its position in the list, from 1. None for a step itself."""
    action: str
    status: Literal["running", "completed", "failed", "interrupted", "undone"] = "running"
    """How the step stands. "interrupted" means that it was stopped, or its run ended, before it finished."""
    kept: bool = False
    """True if the step did not run here, but was taken over from the run that this one retries."""
    idempotency_key: str
    """The key that the action got as `ctx.idempotency_key`."""
    inputs: tuple[Message, ...] = ()
    """The messages that the action was given. For an item, only the item."""
    output: Message | None = None
    """The message that the action returned, if it returned one."""
    error: str | None = None
    """Why the step failed, if it did."""
    where: str | None = None
    """The line of the user's code that raised `error`."""
    attempts: int = 1
    """How many attempts the step took."""
    earlier_errors: tuple[str, ...] = ()
    """The errors of the attempts before the last."""
    started_at: datetime | None = None
    """When the step began. None for a step that was `kept`."""
    ended_at: datetime | None = None
    duration_seconds: float | None = None
    """The time from its start to its end, including all attempts and waiting. None until it has ended."""
    calls: tuple[Annotated[ModelCalled | ToolCalled, Field(discriminator="type")], ...] = ()
    """Its requests to models and its tool calls, in the order in which they ended.

    The `ref` of a call that a tool has made begins with that tool call's `ref` and a dot.
    """
    compactions: tuple[Compacted, ...] = Field(default=(), exclude_if=not_)
    """Each time that one of its tool loops' histories was made shorter."""
    spent: tuple[Spent, ...] = ()
    """What the action and its tools have reported by `ctx.spend`."""
    sub_runs: tuple[SubRun, ...] = ()
    """The runs of other agents that the step started."""
    escalation: Escalated | None = None
    """What the model chose after the step failed, if its supervision is `Escalate`."""
    undo_error: str | None = None
    """Why the step's undo failed, if it did."""
    usage: Usage = Usage()
    """The step's tokens and cost, including those of its items and sub-runs."""
    discarded: Rare[str] = None
    """Set if the step started early and the run does not use it: the reason."""
    items: "tuple[Step, ...]" = ()
    """For a step with `each=`, the items that have started in this run, in the order of the list."""
    item_count: Rare[ItemCount] = None
    """For a step with `each=`, how many of its items have finished."""


class Asked(Record):
    """A request for an approval, an answer or a message, with the response if there is one."""

    request: Request
    at: datetime
    """When the run began to wait."""
    answer: Answered | None = None
    """How the request was settled, or None if it has not been."""
    subject: Rare[Subject] = None
    """For an approval, all that the person is asked to approve."""


class Moment(Record):
    """The type and time of an event, without its contents."""

    type: str
    at: datetime
    step: int | None = None
    item: Rare[int] = None
    status: Ending | None = None
    """For a "run_ended" event, how the run ended."""
    interrupted: bool = False
    """For a model call or a tool call, whether the run stopped waiting for it."""


class Check(Record):
    """The result of one integrity check of a trace."""

    name: str
    passed: bool


class Trace(Record):
    """What a run did and why: its plans, steps, requests, usage and ending, as read from its history."""

    format: int = TRACE_FORMAT
    """The version of this JSON format."""
    run: str
    """The run's id, which is its Temporal workflow id."""
    execution: str
    """The Temporal run id of its latest execution. Empty for a turn of a conversation that has not begun."""
    task_queue: str
    retry_of: str | None = None
    """For a retry, the attempt that it carries on, as "RUN@EXECUTION". `Client.get_run` takes that."""
    parent: Rare[str] = None
    """For a sub-run, the id of the run that started it."""
    conversation: Rare[str] = None
    """For a turn of a conversation, the id of the conversation's workflow."""
    agent: str
    goal: Goal | None = None
    """The goal that the run works towards. None until a worker has accepted its input."""
    planner: Rare[str] = None
    """The name of the planner that the run uses, if its agent offers a choice."""
    beliefs: Rare[str] = None
    """The name of the `beliefs=` function that the run uses, if its agent offers a choice."""
    span: Rare[str] = None
    """The run's OpenTelemetry span as a W3C `traceparent`, if the worker that started it exports spans."""
    caller_span: Rare[str] = None
    """The OpenTelemetry span in which the run was started, as a W3C `traceparent`. It is the parent of `span`."""
    status: State
    """One of "running", "waiting", "completed", "stuck", "failed", "cancelled", "stopped" or "blocked"."""
    reason: str | None = None
    """Why the run did not complete, once it has ended in another way."""
    input: Any = None
    """The run's input, as JSON data."""
    options: Any = None
    """The options that the run was started with, as JSON data. The agent's defaults are not among them."""
    result: Any = None
    """The goal's message as JSON data, once the run has completed."""
    left_standing: Rare[tuple[str, ...]] = None
    """In a completed run, the side effects that did not lead to the goal and were not undone, if any."""
    started_at: datetime
    ended_at: datetime | None = None
    input_check: tuple[Annotated[ModelCalled | InputChecked, Field(discriminator="type")], ...] = Field(
        default=(), exclude_if=not_
    )
    """The model requests of the hooks' `check_input`, and what that has changed or blocked."""
    plans: tuple[Annotated[Planned | Replanned, Field(discriminator="type")], ...] = ()
    """The first plan, and then each plan that replaced it."""
    steps: tuple[Step, ...] = ()
    requests: tuple[Asked, ...] = ()
    """Each approval, question and wait, with its response if it has one."""
    messages: tuple[MessageReceived, ...] = ()
    """The messages that were sent to the run, including those that it dropped."""
    steering: tuple[Steered, ...] = Field(default=(), exclude_if=not_)
    """The steering messages that were sent to the run, including those that no model got."""
    unread_steering: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """In an open run, the texts of the steering messages that wait for its model's next request."""
    awaits: tuple[str, ...] = ()
    """The names of the message classes that the run's waits take."""
    max_parallel: int = 1
    """The run's `max_parallel` option: how many steps may run at once."""
    delays: tuple[Delayed, ...] = ()
    """Each time that the run began to sleep, or to wait out a trouble such as a model's outage."""
    delay: str | None = None
    """What delays the run now, such as a model's outage. None if nothing does."""
    undone: tuple[UndoRecord, ...] = ()
    """The undos that this attempt at the run has tried. One that failed has an `error`."""
    unsettled: Rare[tuple[str, ...]] = None
    """The actions whose outcome is unknown, so that their side effects may have happened. None if there are none."""
    cancel_requested_at: Rare[datetime] = None
    """When the run was asked to stop, if it was."""
    usage: Usage = Usage()
    """The run's tokens and cost, including `earlier_usage` and that of its sub-runs, even open ones."""
    earlier_usage: Rare[Usage] = None
    """For a retry, the usage of the attempts before it. Their calls are not in this trace."""
    usage_by_model: dict[str, Usage] = Field(default_factory=dict)
    """The usage of the model calls in this trace and in those of its sub-runs, by model."""
    cost_summary: str = ""
    """One line for people, with the usage and the numbers of model calls and tool calls."""
    domain: Domain | None = None
    """The actions that the run could choose from."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    """The description of each action that has one, by the action's name."""
    events: tuple[Moment, ...] = ()
    """The type and time of every event, in order. `Run.events` gives the whole events."""
    declared: Counts | None = None
    """The numbers of calls that the workflow itself counted by its end, to compare with the events."""
    checks: tuple[Check, ...] = ()
    """The results of the integrity checks, which test whether this record is consistent."""
    checks_note: str = CHECKS_NOTE
    """A caveat to show beside `checks`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def duration_seconds(self) -> float | None:
        """The time from the run's start to its end, including all waiting. None while it is open."""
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
