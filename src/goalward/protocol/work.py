"""What the workflow asks of activities, and what they answer. The calls of tools are in `tool_work.py`."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal
from goalward.protocol.base_work import EffectWork, RoundResult, Work, WorkResult
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, TranscriptNode
from goalward.protocol.compaction import Compaction, Fit
from goalward.protocol.conversation_records import Earlier, Purpose, Turn
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.finished_calls import FinishedCalls
from goalward.protocol.identity import AgentName, Identity
from goalward.protocol.ledger_entries import Remains
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.record import Rare, Record
from goalward.protocol.result import Result
from goalward.protocol.said import SavedTurn
from goalward.protocol.sent import Sent
from goalward.protocol.status import Request
from goalward.protocol.tool_work import BeforeToolWork, KeepWork, ScreenWork, ToolWork
from goalward.protocol.usage import Price, Spend

ACTION_QUEUE_SUFFIX = ".actions"
"""Bodies have a task queue of their own. They wait for their calls, so sharing slots with those would deadlock."""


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
