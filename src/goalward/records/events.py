"""The lifecycle events of a run. Listeners get them live, and traces read the same ones from history."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, RootModel

from goalward.records.base import Rare, Record
from goalward.records.chat import ToolCall
from goalward.records.conversation import Purpose
from goalward.records.failure import Failure, Tries
from goalward.records.finished_calls import Refusal
from goalward.records.manifest import Message
from goalward.records.result import Ending
from goalward.records.status import Request
from goalward.records.usage import Spend, Usage


class BaseEvent(Record):
    """What every event has: the id of its run, and its time."""

    run: str
    at: datetime


class RunStarted(BaseEvent):
    """The run has begun."""

    type: Literal["run_started"] = "run_started"
    agent: str


class BasePlan(BaseEvent):
    """A plan that the run now follows."""

    step: int
    """The step that the plan begins with."""
    goal: str
    actions: tuple[str, ...]
    cost: float
    optimal: bool
    assumptions: tuple[str, ...] = ()


class Planned(BasePlan):
    """The run has its first plan."""

    type: Literal["planned"] = "planned"


class Replanned(BasePlan):
    """The plan has changed, for `reason`."""

    type: Literal["replanned"] = "replanned"
    reason: str


class StepEvent(BaseEvent):
    """An event of one step, which is named by its number."""

    step: int
    item: Rare[int] = None
    """Set if the event is about one item of the step's list: its position, from 1."""


class ActionStarted(StepEvent):
    """An action has begun, on these messages and with this idempotency key. For an item, `inputs` is the item."""

    type: Literal["action_started"] = "action_started"
    action: str
    inputs: tuple[Message, ...]
    key: str


class ActionCompleted(StepEvent):
    """An action has succeeded, and posted its output."""

    type: Literal["action_completed"] = "action_completed"
    action: str
    output: Message | None
    tries: Tries = Tries()
    duration_seconds: float | None = None
    """Since its `ActionStarted`, so with all its attempts and any waiting in between."""


class ActionFailed(StepEvent):
    """An action has failed, on its last attempt."""

    type: Literal["action_failed"] = "action_failed"
    action: str
    failure: Failure
    duration_seconds: float | None = None
    """Since its `ActionStarted`, so with all its attempts and any waiting in between."""


class ItemsCounted(StepEvent):
    """A step with `each=` has `total` items to do, of which an earlier try has finished `kept`."""

    type: Literal["items_counted"] = "items_counted"
    action: str
    total: int
    kept: int = 0


class Discarded(StepEvent):
    """A step that started ahead of its turn is not used after all. Its output, if it has one, is retired."""

    type: Literal["discarded"] = "discarded"
    action: str
    reason: str


class CallEvent(StepEvent):
    """The end of a call that an action made. `ref` is unique in the run."""

    ref: str
    started_at: datetime
    error: str | None = None
    interrupted: bool = False
    """The run stopped waiting for it."""
    tries: Tries = Tries()


class ModelCalled(CallEvent):
    """A request to a model has ended, with a reply or an error."""

    type: Literal["model_called"] = "model_called"
    turn: int
    model: str | None
    prompt: str | None = None
    """On the first turn, the start of the newest message."""
    attachments: Rare[tuple[dict[str, Any], ...]] = None
    """On the first turn, the first attachments of that message: each one's `name`, `media_type` and `size`."""
    purpose: Rare[Purpose] = None
    """For a call of `ctx.conversation`: "chat", "create", or "summary" if it summarises the oldest turns."""
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    warning: str | None = None
    spend: Spend = Spend()
    ran: bool = True
    """False for the reply to an earlier try at this step. Its text is then cut short, and its calls lack arguments."""

    @property
    def usage(self) -> Usage:
        return self.spend.usage


class ToolCalled(CallEvent):
    """A tool call has ended, with a result or an error."""

    type: Literal["tool_called"] = "tool_called"
    id: str
    tool: str
    arguments: Any
    result: Any = None
    ran: bool = True
    """False when the call was refused, or answered with an earlier result."""
    effect_key: str | None = None
    refusal: Rare[Refusal] = None
    """Set if one of the tool's rules has refused the call."""


class Spent(StepEvent):
    """An action or a tool has reported spend of its own, by `ctx.spend`."""

    type: Literal["spent"] = "spent"
    usd: float
    what: str
    tool_call: Rare[str] = None
    """The `ref` of the tool call that spent it, if one did."""
    reuse_key: str = ""
    """By which a retry knows that it has been counted."""

    @property
    def spend(self) -> Spend:
        return Spend(usage=Usage(cost_usd=self.usd), charged=self.usd)


class SubRunStarted(StepEvent):
    """An action has started another agent."""

    type: Literal["sub_run_started"] = "sub_run_started"
    agent: str
    sub_run: str
    execution: str
    """A retry or a reset starts the sub-run again under the same id."""


class SubRunEnded(StepEvent):
    """A sub-run has ended."""

    type: Literal["sub_run_ended"] = "sub_run_ended"
    sub_run: str
    error: str | None = None
    spend: Spend = Spend()
    standing: tuple[str, ...] = ()
    """The names of its side effects that stand."""
    effect_key: str = ""
    reuse_key: str = ""
    """These two are what a retry keeps its side effects and its result under."""


class Delayed(BaseEvent):
    """The run has begun to sleep, or to outwait a trouble such as a model's outage or a worker that is down."""

    type: Literal["delayed"] = "delayed"
    reason: str


class Subject(Record):
    """All that a person is asked to approve. The request's text has only as much of it as fits."""

    values: tuple[Message, ...] = ()
    """An action's inputs, or a tool call's arguments as one message."""
    description: Rare[str] = None
    """What the action or the tool does."""
    parameters: Rare[dict[str, Any]] = None
    """For a tool, the JSON Schema of its arguments."""


class Waiting(StepEvent):
    """The run waits for a person's approval or answer, or for a message."""

    type: Literal["waiting"] = "waiting"
    request: Request
    subject: Rare[Subject] = None
    """For an approval. Runs that 0.1 started have none."""


class Answered(StepEvent):
    """A request was approved, denied or answered, has timed out, or was withdrawn as no longer needed."""

    type: Literal["answered"] = "answered"
    request: str
    verdict: Literal["approved", "denied", "answered", "timed out", "withdrawn"]
    by: str | None = None
    note: str | None = None
    edit: Rare[dict[str, Any]] = None
    """The arguments that the approver changed, with their new values."""


class MessageReceived(BaseEvent):
    """A message was sent to the run. It is kept for a wait, unless `dropped` says why not."""

    type: Literal["message_received"] = "message_received"
    message: str
    """The name of its class."""
    id: str | None = None
    preview: str = ""
    dropped: str | None = None


class Escalated(StepEvent):
    """The model has chosen what an action's failure leads to."""

    type: Literal["escalated"] = "escalated"
    action: str
    choice: Literal["retry", "replan", "fail"]
    reason: str


class Undone(StepEvent):
    """An action's undo has run, or has failed with `error`."""

    type: Literal["undone"] = "undone"
    action: str
    error: str | None = None


class RunEnded(BaseEvent):
    """The run has ended."""

    type: Literal["run_ended"] = "run_ended"
    status: Ending
    reason: str | None = None
    usage: Usage = Usage()


class TextEvent(StepEvent):
    """Text of a model's reply while it is written. Only `run.events(text=True)` gives these; history has none."""

    ref: str
    """That of the `ModelCalled` which ends the reply."""
    purpose: Rare[Purpose] = None


class TextDelta(TextEvent):
    """More text of a reply. It follows the first `offset` characters."""

    type: Literal["text_delta"] = "text_delta"
    offset: int
    text: str


class TextReset(TextEvent):
    """The text so far does not count, since its call has failed or starts again."""

    type: Literal["text_reset"] = "text_reset"


Event = Annotated[
    RunStarted
    | Planned
    | Replanned
    | ActionStarted
    | ActionCompleted
    | ActionFailed
    | ItemsCounted
    | Discarded
    | ModelCalled
    | ToolCalled
    | Spent
    | SubRunStarted
    | SubRunEnded
    | Delayed
    | Waiting
    | Answered
    | MessageReceived
    | Escalated
    | Undone
    | RunEnded,
    Field(discriminator="type"),
]


class NotedEvent(RootModel[Event]):
    """Reads any event from a memo."""
