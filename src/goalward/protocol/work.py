"""What the workflow asks of activities, and what they answer."""

from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal
from goalward.protocol.calls import AskModel, ToolPolicy
from goalward.protocol.chat import ChatMessage, TranscriptNode, tool_content
from goalward.protocol.compaction import Compaction, Fit
from goalward.protocol.conversation_records import Earlier, Purpose, Turn
from goalward.protocol.edits import Edit
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.events import Answered
from goalward.protocol.failure import Tries
from goalward.protocol.finished_calls import FinishedCalls, KeyedEffect, Refusal
from goalward.protocol.hook_records import HookNames, HookNotes
from goalward.protocol.identity import AgentName, Identity
from goalward.protocol.ledger_entries import Entry, Remains
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.mcp_tasks import Unfinished
from goalward.protocol.record import Count, Flag, Rare, Record
from goalward.protocol.references import readable
from goalward.protocol.result import Result
from goalward.protocol.routing import Routing
from goalward.protocol.said import SavedTurn
from goalward.protocol.sent import Sent
from goalward.protocol.status import Request
from goalward.protocol.supervision import ONCE, Retry
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Price, Spend

ACTION_QUEUE_SUFFIX = ".actions"
"""Bodies have a task queue of their own. They wait for their calls, so sharing slots with those would deadlock."""


class Work(Record):
    """The input of an activity."""

    retry: Retry = ONCE
    timeout: float = 60
    routing: Rare[Routing] = None
    """Set once a worker could not do it."""
    agent_identity: Rare[Identity] = None
    handed_to: Rare[AgentName] = None
    """After a hand-off: the agent whose deps, models and facts the work uses."""
    tags: Rare[dict[str, str]] = None
    conversation: Rare[str] = None
    """The conversation in which this run, or the top one above it, is a turn."""
    top_ancestor: Rare[str] = None
    """In a sub-run: the id of the top run above it."""
    given_deps: Rare[str] = None
    unchecked_id: Rare[str] = None
    """The id of this run, or of the top one above it, if the store could not yet say whether it was used before."""
    traceparent: Rare[str] = None
    """The OpenTelemetry span under which this work's own spans belong, in W3C's form."""
    untrusted: Sources = ()
    """The mark of all that the work is given."""
    hooks: HookNames = ()
    """Those that the run has, innermost first."""


class EffectWork(Work):
    """Work that may be a side effect."""

    side_effect: bool = False
    retry_not_applied: bool = False
    ancestors: tuple[str, ...] = ()
    """The ids of the runs above this one, which must hear of its effects."""
    in_doubt: Flag = False
    """Whether an earlier round or execution was cut off or failed, so that its effect may have happened."""
    idempotent: Rare[bool] = None
    """What the code said when the run began, or the effect did. It counts where today's code says nothing."""
    round: Count = 0
    """How often its function has been set aside while its calls waited."""
    earlier_failures: Count = 0
    """How often it failed in those rounds."""
    has_earlier_calls: Flag = False
    """Whether the ledger has calls of an earlier try at its frame."""
    is_only_own_time: Flag = False
    """Whether its time-out leaves out the time in its calls."""
    approval: Rare[Answered] = None
    """For an action, or a tool that takes `ctx`: the approval that has let it run."""


class WorkResult(Record):
    """The result of an activity."""

    tries: Tries = Tries()
    untrusted: Sources = ()
    """The work's mark, with that of all that it has read."""
    hook_notes: HookNotes = ()


class RoundResult(WorkResult):
    """The result of a function that may make calls."""

    suspended: Flag = False
    """It was set aside, since its calls wait for long."""
    seen: Count = 0
    """The version of the outbox that it had seen by then."""
    failures: Count = 0
    """How often it has failed. It becomes the next round's `EffectWork.earlier_failures`."""
    in_doubt: Flag = False
    """Whether its effect may have happened. It becomes the next round's `EffectWork.in_doubt`."""


class StartWork(Work):
    """Check a run's input and options, and load its agent's manifest."""

    kind: Literal["start"] = "start"
    input: str | None
    """JSON text that the workflow has not parsed, so that no input can make the workflow itself fail."""
    options: str | None
    is_sub_run: bool = False
    has_new_id: bool = False
    may_repeat_id: bool = False
    """Whether an earlier run may have had this id, since no client or conversation has ruled that out."""
    default_patience: float = 0
    answered_by: Rare[AgentName] = None
    """Set if it is a turn that another agent answers, after a hand-off."""


class StartResult(WorkResult):
    manifest: Manifest
    messages: tuple[Message, ...]
    brief: Rare[AskModel] = None
    """For a declared agent, what a `BriefWork` would give, if that takes none of the user's code."""


class CheckWork(EffectWork):
    """Run the hooks' `check_input`: on the run's input, or on a steering message."""

    kind: Literal["check"] = "check"
    frame: str
    messages: tuple[Message, ...] = ()
    steering: Rare[str] = None


class CheckResult(RoundResult):
    """What the hooks have left of the work's `messages` or `steering`."""

    messages: tuple[Message, ...] = ()
    steering: Rare[str] = None


class ConditionCheck(Record):
    name: str
    messages: tuple[Message, ...]
    expression: str | None = None


class ObserveWork(Work):
    """Evaluate conditions, and with `derive` the agent's belief deriver."""

    kind: Literal["observe"] = "observe"
    checks: tuple[ConditionCheck, ...]
    derive: bool = False
    deriver: Rare[str] = None
    """The run's `beliefs` option."""


class ObserveResult(WorkResult):
    verdicts: dict[str, bool]
    """A condition that a deploy removed has no verdict."""
    derived: dict[str, bool] = Field(default_factory=dict)


class PlanWork(Work):
    """Ask the agent's own planner."""

    kind: Literal["plan"] = "plan"
    domain: Domain
    beliefs: Beliefs
    goal: Goal
    planner: Rare[str] = None
    """The run's `planner` option."""


class PlanResult(WorkResult):
    steps: tuple[str, ...] | None


class BodyWork(EffectWork):
    """Run a body: the function of an action or of its undo."""

    step: int
    item: Rare[int] = None
    action: str
    messages: tuple[Message, ...]
    """The messages that the body is given, oldest first."""
    key: str


class ActionWork(BodyWork):
    """Run an action's function."""

    kind: Literal["action"] = "action"
    outputs: tuple[str | None, ...]
    """The classes that this run can accept."""


class UndoWork(BodyWork):
    """Run the function that reverses an action's side effect."""

    kind: Literal["undo"] = "undo"


class ActionResult(RoundResult):
    output: Message | None = None
    question: str | None = None


class BriefWork(Work):
    """Make a declared agent's first request: its system prompt and tools, and the run's input as a user's message."""

    kind: Literal["brief"] = "brief"
    input: Rare[Message] = None
    """None after a hand-off in mid-loop."""


class BriefResult(WorkResult):
    request: AskModel


class ReplyWork(Work):
    """Make a declared agent's output from its model's last reply. It fails as "invalid" if that does not fit."""

    kind: Literal["reply"] = "reply"
    step: int
    text: str


class AnswerWork(Work):
    """Make the output of a question or a wait: from a person's answer, a message that was sent, or a time-out."""

    kind: Literal["answer"] = "answer"
    step: int
    action: str
    value: Any = None
    sent: Rare[Sent] = None
    timed_out: bool = False


class MessageWork(Work):
    """Find out whether a message that was sent fits its class."""

    kind: Literal["message"] = "message"
    sent: Sent


class FormWork(Work):
    """Find out whether a person's answer fits the form that an MCP server has asked with."""

    kind: Literal["form"] = "form"
    form: dict[str, Any]
    value: Any


class SplitWork(Work):
    """Return the next few items of a step's list."""

    kind: Literal["split"] = "split"
    step: int
    action: str
    key: str
    messages: tuple[Message, ...]
    list: int
    """Where the list is among `messages`."""
    item_type: str
    first_item: int
    is_resumed: bool = False
    """Whether the step has read its list before, in an earlier execution."""


class Item(Record):
    message: Message
    identity: str
    """A hash of its content, and of how many equal items come before it."""


class SplitResult(WorkResult):
    items: tuple[Item, ...]
    total: int
    others: tuple[Message, ...]
    """The step's other inputs. Every item's work repeats them, so they are stored from a small size."""


class JoinWork(Work):
    """Make a step's output from the results of its items."""

    kind: Literal["join"] = "join"
    step: int
    action: str
    type: str | None
    results: tuple[Any, ...]


class ModelWork(Work):
    """Send one request to a model."""

    kind: Literal["model"] = "model"
    step: int
    item: Rare[int] = None
    ref: str
    turn: int
    model: str | None
    transcript: TranscriptNode
    offer: str
    """The name of the request's `RequestSpec`."""
    prompt: Rare[str] = None
    """The start of the newest message, for people."""
    attachments: Rare[tuple[dict[str, Any], ...]] = None
    """The first few attachments of that message."""
    purpose: Rare[Purpose] = None
    earlier: Rare[Earlier] = None
    """In a conversation: what goes between the transcript's system prompt and its other messages."""
    fit: Rare[Fit] = None
    allowance_usd: Rare[float] = None
    least_output_tokens: int = 1
    """The request is refused, at no cost, if the allowance buys fewer."""
    prices: dict[str, Price] = Field(default_factory=dict)
    is_declared: bool = False
    """Whether `model` names a `Model` in some worker's code, and so no model at the default endpoint."""
    identity: Rare[Identity] = None
    """Which model of this name is meant, if the caller passed it as an object."""
    reuse_key: str = ""
    """The key of the reply in the ledger, or "" if it is not to be used again."""


class ModelResult(WorkResult):
    message: ChatMessage
    spend: Spend
    warning: str | None = None
    compaction: Rare[Compaction] = None
    """Set if the history does not fit. There is no reply then, and `message` is empty."""


class ToolUse(Record):
    """One call of a tool."""

    step: int
    item: Rare[int] = None
    ref: str
    """Names the call by its step, call, model request and position. Unlike a model's ids, it is unique."""
    id: str
    tool: str
    arguments: Any


class ToolWork(EffectWork):
    """Run one call of a tool."""

    kind: Literal["tool"] = "tool"
    use: ToolUse
    source: str
    identity: Identity | None = None
    key: str
    max_result_bytes: int
    is_for_code: Rare[bool] = None
    """Whether `ctx.call` gets the result, so that no part of it may be hidden."""
    arguments_key: str = ""
    reuse_key: str = ""
    """The key of a lookup in the ledger."""
    entry: Rare[Entry] = None
    """For a side effect: its entry in the ledger, with only the start of its arguments."""
    edit: Rare[Edit] = None
    frame: Rare[str] = None
    """For a tool that takes `ctx`: the key of its frame."""
    reader: Rare[str] = None
    """As in `Fit`."""
    is_untrusted: Flag = False
    """What the tool's policy said when it was offered. It counts beside what today's code says."""
    screened: Rare[HookNotes] = None
    """Set if the call was screened, and `before_tool` with it: what that has done."""
    unfinished: Rare[Unfinished] = None
    """For an MCP server's tool: where the round before this one has left the call."""

    @property
    def only_follows(self) -> bool:
        """Whether this round sends no call, and so may be repeated whatever the tool does."""
        return bool(self.unfinished and (self.unfinished.task or self.unfinished.is_abandoned))


NOT_RUN_AGAIN = "Not run again"
REPEAT_REMARK = NOT_RUN_AGAIN + ": {tool} was already called with {how}. The result of that call follows."


class ToolResult(RoundResult):
    value: Any
    excerpt: str = Field(default="", exclude_if=not_)
    """Set if the value is too large for a model, and is stored: what the model is given in its place."""
    remark: str = Field(default="", exclude=True)
    """What the workflow tells the model before the result."""
    unfinished: Rare[Unfinished] = None
    """Set, with `suspended`, if an MCP server has not ended the call yet."""

    @property
    def text(self) -> str:
        """The result as text, in which attachments are only named."""
        content = tool_content(self.value)
        return content if isinstance(content, str) else str(content[0]["text"])

    @property
    def content(self) -> str | list[dict[str, Any]]:
        """What the model is given. With a remark, a stored result is given as its preview."""
        if self.excerpt:
            return f"{self.remark}\n{self.excerpt}" if self.remark else self.excerpt
        if self.remark:
            return f"{self.remark}\n{ToolResult(value=readable(self.value)).text}"
        return tool_content(self.value)


class BeforeToolWork(Work):
    """Run the hooks' `before_tool` on a call that the workflow carries out itself: a sub-agent's, or a hand-off."""

    kind: Literal["before_tool"] = "before_tool"
    use: ToolUse


class KeepWork(Work):
    """Make a `ToolResult` of a sub-agent's result: run the hooks' `after_tool`, and store it if it is too large."""

    kind: Literal["keep"] = "keep"
    use: ToolUse
    value: Any
    max_result_bytes: int
    reader: Rare[str] = None


class ScreenWork(Work):
    """Validate a guarded tool's arguments, ask its rules, and find out whether the call needs an approval."""

    kind: Literal["screen"] = "screen"
    use: ToolUse
    source: str
    identity: Identity | None = None
    key_seed: tuple[str, ...] = ()
    """What the call's idempotency key is made from, beside the tool and its arguments."""
    namesakes: tuple[ToolPolicy, ...] = ()
    """The policies that the run has screened under this tool's name, and that may belong to other tools."""
    edit: Rare[dict[str, Any]] = None
    """An approver's values, which replace those among the arguments."""
    top_run: Rare[str] = None
    """For a tool with `key=`: the run that knows of the effects of the whole conversation."""
    hooks_may: Rare[Literal["change", "block"]] = None
    """What `before_tool` may do. It does not change what a person has approved, and is not asked twice."""
    reuse_key: Rare[str] = None
    """For a side effect: the key under which the ledger keeps the arguments, if `before_tool` changes them."""


class ScreenResult(WorkResult):
    arguments: Any
    """With defaults filled in and values in one spelling, so that equal calls compare equal. After an edit, they are
    as they were given, since the tool's call validates them again and a validator may change a value each time."""
    needs_approval: bool
    """Whether the tool's own `approval=` wants one."""
    is_safe: Flag = False
    """For a marked caller: whether the rules in `safe_if` hold."""
    key: str = ""
    """The call's idempotency key. The activity makes it, since the workflow does not see large arguments."""
    arguments_key: str = ""
    """The key of all the arguments. It differs from `key` for a tool that names some of them in `key=`."""
    identity: str = ""
    """For a tool with `key=`: the `Effect.identity`."""
    made_elsewhere: Rare[KeyedEffect] = None
    """The effect with that identity, if a turn or a run of the same conversation has had it or may have."""
    other_tools: tuple[ToolPolicy, ...] = ()
    """The policies among the work's `namesakes` that belong to other tools than this one."""
    refusal: Rare[Refusal] = None
    tools_read: Rare[tuple[str, ...]] = None
    """The tools whose calls its rules have looked at."""
    description: Rare[str] = None
    """The tool's description, for the person who must approve the call."""
    parameters: Rare[dict[str, Any]] = None
    """The JSON Schema of the tool's arguments, for the form in which that person can edit them."""


class RememberWork(Work):
    """Send notes to the run and to its ancestors by signal, which a workflow cannot send to itself."""

    kind: Literal["remember"] = "remember"
    notes: tuple[EffectNote, ...] = ()
    remains: Rare[Remains] = None
    ancestors: tuple[str, ...]


class LoadWork(Work):
    """Load the message that a run's result holds as a reference."""

    kind: Literal["load"] = "load"
    result: Result


class LoadResult(WorkResult):
    value: Any
    """The message's data, or still the reference if the whole result would not fit history."""


class SaveTurnWork(Work):
    """Put what a turn has said into its conversation's history."""

    kind: Literal["save_turn"] = "save_turn"
    turn: Turn
    said: SavedTurn
    calls: FinishedCalls = FinishedCalls()


class NextTurnWork(Work):
    """Send a steering message that came too late for a turn to its conversation, as a message of its own."""

    kind: Literal["next_turn"] = "next_turn"
    text: str
    id: str
    options: dict[str, Any]


class NoticeWork(Work):
    """Tell one receiver that a request has opened."""

    kind: Literal["notice"] = "notice"
    request: Request
    receiver: AgentName | int
    """The agent whose `on_request` is to be called, or the position of a URL in `GOALWARD_NOTIFY`."""


AnyWork = (
    StartWork
    | ObserveWork
    | PlanWork
    | ActionWork
    | UndoWork
    | AnswerWork
    | MessageWork
    | FormWork
    | SplitWork
    | JoinWork
    | ModelWork
    | ToolWork
    | ScreenWork
    | RememberWork
    | LoadWork
    | SaveTurnWork
    | BriefWork
    | ReplyWork
    | KeepWork
    | BeforeToolWork
    | CheckWork
    | NextTurnWork
    | NoticeWork
)


class WorkOrder(Record):
    """Any activity's input. Before 0.3 that was the bare work, so an older worker cannot read this and do it wrong."""

    engine: int
    work: Annotated[AnyWork, Field(discriminator="kind")]

    @model_validator(mode="before")
    @classmethod
    def _wrap_bare_work(cls, data: Any) -> Any:
        return data if "work" in data else {"engine": data.get("engine", 1), "work": data}
