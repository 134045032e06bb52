"""The lifecycle events of a run. Listeners get them live, and traces read the same ones from history."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, RootModel

from goalward.protocol.chat import ToolCall
from goalward.protocol.compaction import Cause
from goalward.protocol.conversation_records import Purpose
from goalward.protocol.failure import Failure, Tries
from goalward.protocol.finished_calls import Refusal
from goalward.protocol.hook_records import HookNotes
from goalward.protocol.manifest import Message
from goalward.protocol.record import Rare, Record
from goalward.protocol.result import Ending
from goalward.protocol.status import Request
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Spend, Usage


class BaseEvent(Record):
    """What every event has: the id of its run, and its time."""

    run: str
    """The id of the run."""
    at: datetime
    """When the event happened."""


class RunStarted(BaseEvent):
    """The run has begun."""

    type: Literal["run_started"] = "run_started"
    agent: str


class BasePlan(BaseEvent):
    """A plan that the run now follows."""

    step: int
    """The number of the step that the plan begins with."""
    goal: str
    """The name of the goal."""
    actions: tuple[str, ...]
    """The names of the actions to take, in order."""
    cost: float
    """The sum of those actions' declared costs."""
    optimal: bool
    """Whether the planner has proved that no plan is cheaper."""
    assumptions: tuple[str, ...] = ()
    """What must turn out well for the plan to work, such as "review returns Approval"."""


class Planned(BasePlan):
    """The run has its first plan."""

    type: Literal["planned"] = "planned"


class Replanned(BasePlan):
    """The plan has changed, for `reason`."""

    type: Literal["replanned"] = "replanned"
    reason: str


class StepEvent(BaseEvent):
    """An event that belongs to one step."""

    step: int
    """The step's number."""
    item: Rare[int] = None
    """Set if the event is about one item of the step's list: its position, from 1."""


class ActionStarted(StepEvent):
    """An action has begun."""

    type: Literal["action_started"] = "action_started"
    action: str
    inputs: tuple[Message, ...]
    """The messages that it was given. For an item, only the item."""
    key: str
    """Its idempotency key."""


class ActionCompleted(StepEvent):
    """An action has succeeded, and posted its output."""

    type: Literal["action_completed"] = "action_completed"
    action: str
    output: Message | None
    """The message that it returned, if it returned one."""
    tries: Tries = Tries()
    """How many attempts it took, and the errors of the earlier ones."""
    duration_seconds: float | None = None
    """The time since its `ActionStarted`, including all attempts and any waiting in between."""


class ActionFailed(StepEvent):
    """An action has failed, on its last attempt."""

    type: Literal["action_failed"] = "action_failed"
    action: str
    failure: Failure
    duration_seconds: float | None = None
    """The time since its `ActionStarted`, including all attempts and any waiting in between."""


class ItemsCounted(StepEvent):
    """A step with `each=` has counted the items of its list."""

    type: Literal["items_counted"] = "items_counted"
    action: str
    total: int
    """How many items the list has."""
    kept: int = 0
    """How many of them an earlier try at the step has finished already."""


class Discarded(StepEvent):
    """A step that started early is not used after all. Its output, if it has one, is retired."""

    type: Literal["discarded"] = "discarded"
    action: str
    reason: str


class CallEvent(StepEvent):
    """The end of a model call or a tool call that an action made."""

    ref: str
    """Names this call. It is unique in the run."""
    started_at: datetime
    """When the call was scheduled. `at` is when it ended."""
    error: str | None = None
    """Why the call failed, if it did."""
    interrupted: bool = False
    """Whether the run stopped waiting for the call before it finished."""
    tries: Tries = Tries()
    """How many attempts it took, and the errors of the earlier ones."""
    untrusted: Sources = ()
    """The sources of untrusted text that have gone into the call or its result."""
    hook_notes: HookNotes = ()
    """What hooks have changed or blocked."""


class ModelCalled(CallEvent):
    """A request to a model has ended, with a reply or an error."""

    type: Literal["model_called"] = "model_called"
    turn: int
    """Which request of its tool loop this is."""
    model: str | None
    """The model that was asked. None if the call was for the worker's default, and no worker said which that is."""
    prompt: str | None = None
    """On the first request, the start of the prompt's newest message."""
    attachments: Rare[tuple[dict[str, Any], ...]] = None
    """On the first request, the first few attachments of the newest message, with `name`, `media_type` and `size`."""
    purpose: Rare[Purpose] = None
    """For a call of `ctx.conversation`, "chat" or "create". For any call, "summary" if it summarises old messages.
    For a request of `ctx.openai()`, "openai": its caller runs the tool calls."""
    text: str = ""
    """The text of the reply."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The tool calls that the reply asks for."""
    warning: str | None = None
    """A problem that did not fail the call, such as a prompt that the endpoint has probably cut."""
    spend: Spend = Spend()
    """The call's usage, and what it counts against the budget."""
    ran: bool = True
    """False if no request was sent, because an earlier try at this step had got the reply.

    `text` is then cut short, and `tool_calls` lack their arguments.
    """

    @property
    def usage(self) -> Usage:
        """The call's tokens and cost."""
        return self.spend.usage


class ToolCalled(CallEvent):
    """A tool call has ended, with a result or an error."""

    type: Literal["tool_called"] = "tool_called"
    id: str
    """The model's id for the call. For `ctx.call`, it equals `ref`."""
    tool: str
    arguments: Any
    """The call's arguments, as JSON data."""
    result: Any = None
    """What the tool returned, as JSON data."""
    ran: bool = True
    """False when the call was refused, or answered with an earlier result."""
    effect_key: str | None = None
    """The call's idempotency key, if the tool has a side effect."""
    refusal: Rare[Refusal] = None
    """Set if one of the tool's rules has refused the call."""
    reuse_key: Rare[str] = None
    """For Goalward's own use: the key under which the run remembers that refusal."""
    hands_to: Rare[str] = None
    """For a hand-off, the name of the agent that has taken over."""


class Compacted(StepEvent):
    """A tool loop's history was made shorter. Any summaries have `ModelCalled` events of their own."""

    type: Literal["compacted"] = "compacted"
    ref: str
    """The `ref` of the request that it came before."""
    cause: Cause
    """Why: "limit" is `max_history_tokens`, "files" their size or number, and "overflow" the provider's refusal."""
    tokens_before: int
    """An estimate for the history as it was."""
    tokens_after: int
    """An estimate for the history as it is now."""
    cleared: int
    """In how many messages a result or a file gave way to its id."""
    summarised: int
    """How many messages a summary stands for."""
    usage: Usage = Usage()
    """The tokens and cost of the summaries."""


class InputChecked(BaseEvent):
    """A hook's `check_input` has changed or blocked the run's input. Its model requests have the step number 0."""

    type: Literal["input_checked"] = "input_checked"
    hook_notes: HookNotes = ()
    """What the hooks have done."""


class Steered(BaseEvent):
    """A steering message has reached a tool loop, unless `dropped` says why not."""

    type: Literal["steered"] = "steered"
    text: str
    id: str | None = None
    """The id by which the run tells a repeat, if the sender gave one."""
    step: Rare[int] = None
    """The number of the step whose loop has read it."""
    ref: Rare[str] = None
    """The `ref` of the first request that has it."""
    dropped: str | None = None
    """Why no model of this run got it, or None if one did."""
    hook_notes: HookNotes = ()
    """Set if a hook's `check_input` has changed or blocked it."""
    untrusted: Sources = ()
    """The sources of any untrusted text that such a hook had read when it changed it."""
    reuse_key: Rare[str] = None
    """For Goalward's own use: the key under which the run remembers it."""


class Spent(StepEvent):
    """An action or a tool has reported spend of its own, by `ctx.spend`."""

    type: Literal["spent"] = "spent"
    usd: float
    """The amount in dollars."""
    what: str
    """What it paid for."""
    tool_call: Rare[str] = None
    """The `ref` of the tool call that spent it, if one did."""
    reuse_key: str = ""
    """For Goalward's own use: the key by which a retry knows that this amount has been counted."""

    @property
    def spend(self) -> Spend:
        """The amount as a `Spend`, to add to that of model calls."""
        return Spend(usage=Usage(cost_usd=self.usd), charged=self.usd)


class SubRunStarted(StepEvent):
    """An action has started another agent."""

    type: Literal["sub_run_started"] = "sub_run_started"
    agent: str
    sub_run: str
    """The sub-run's id."""
    execution: str
    """The sub-run's Temporal run id. A retry or a reset starts it again under the same id, with another of these."""


class SubRunEnded(StepEvent):
    """A sub-run has ended."""

    type: Literal["sub_run_ended"] = "sub_run_ended"
    sub_run: str
    """The sub-run's id."""
    error: str | None = None
    """Why it did not complete, or None if it did."""
    spend: Spend = Spend()
    """Its usage, and what it counts against the budget."""
    standing: tuple[str, ...] = ()
    """The names of its side effects that happened and were not undone."""
    untrusted: Sources = ()
    """The sources of untrusted text that have gone into its result or its error."""
    effect_key: str = ""
    """For Goalward's own use: the key under which the run remembers the sub-run."""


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
    fixed: Rare[tuple[str, ...]] = None
    """The arguments that the tool's `key=` names, which an approver cannot edit."""
    why: Rare[Literal["approval", "untrusted"]] = None
    """What calls for the approval: the `approval=` of the action or the tool, or else only untrusted text."""


class Waiting(StepEvent):
    """The run waits for a person's approval or answer, or for a message."""

    type: Literal["waiting"] = "waiting"
    request: Request
    subject: Rare[Subject] = None
    """For an approval, all that the person is asked to approve. Runs that 0.1 started have none."""


class Answered(StepEvent):
    """A request was approved, denied or answered, has timed out, or was withdrawn as no longer needed."""

    type: Literal["answered"] = "answered"
    request: str
    """The request's id."""
    verdict: Literal["approved", "denied", "answered", "timed out", "withdrawn"]
    by: str | None = None
    """Who answered, if a person did."""
    note: str | None = None
    """The remark that came with the answer."""
    edit: Rare[dict[str, Any]] = None
    """The arguments that the approver changed, with their new values."""


class MessageReceived(BaseEvent):
    """A message was sent to the run. It is kept for a wait, unless `dropped` says why not."""

    type: Literal["message_received"] = "message_received"
    message: str
    """The name of the message's class."""
    id: str | None = None
    """The id by which the run tells a repeat, if the sender gave one."""
    preview: str = ""
    """The start of the message's data."""
    dropped: str | None = None
    """Why the run did not keep the message, or None if it did."""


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
    """Why the run did not complete, or None if it did."""
    usage: Usage = Usage()


class TextEvent(StepEvent):
    """Text of a model's reply while it is written. Only `run.events(text=True)` gives these; history has none."""

    ref: str
    """The `ref` of the `ModelCalled` event that will end this reply."""
    purpose: Rare[Purpose] = None
    """For a call of `ctx.conversation`, what it is for, as in `ModelCalled`."""


class TextDelta(TextEvent):
    """A model has written more of its reply."""

    type: Literal["text_delta"] = "text_delta"
    offset: int
    """How many characters of the reply come before `text`."""
    text: str


class TextReset(TextEvent):
    """Discard the text of this reply so far: its call has failed or starts again."""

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
    | Compacted
    | InputChecked
    | Steered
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


class NotedEvents(RootModel[Event | list[Event]]):
    """Reads the event in a memo, or the events that share one."""
