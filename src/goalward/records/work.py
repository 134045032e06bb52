"""What the workflow asks of activities, and what they answer."""

from typing import Annotated, Any, Literal

from pydantic import Field, RootModel

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal
from goalward.records.base import Record
from goalward.records.chat import ChatMessage, TranscriptNode
from goalward.records.failure import Tries
from goalward.records.manifest import Manifest, Message
from goalward.records.references import as_text
from goalward.records.supervision import ONCE, Retry
from goalward.records.usage import Price, Spend

ACTION_QUEUE_SUFFIX = ".actions"
"""Bodies have a task queue of their own. They wait for their calls, so sharing slots with those would deadlock."""


class Work(Record):
    """The input of an activity."""

    retry: Retry = ONCE
    timeout: float = 60
    engine: int = 1
    """Which engine scheduled it. The first takes calls as updates, and cannot hold references to large values."""


class EffectWork(Work):
    """Work that may be a side effect."""

    side_effect: bool = False
    retry_not_applied: bool = False


class WorkResult(Record):
    """The result of an activity."""

    tries: Tries = Tries()


class StartWork(Work):
    """Check a run's input and options, and load its agent's manifest."""

    kind: Literal["start"] = "start"
    input: str | None
    """JSON text that the workflow has not parsed, so that no input can make the workflow itself fail."""
    options: str | None
    is_sub_run: bool = False


class StartResult(WorkResult):
    manifest: Manifest
    messages: tuple[Message, ...]


class ConditionCheck(Record):
    name: str
    messages: tuple[Message, ...]
    expression: str | None = None


class ObserveWork(Work):
    """Evaluate conditions, and with `derive` the agent's belief deriver."""

    kind: Literal["observe"] = "observe"
    checks: tuple[ConditionCheck, ...]
    derive: bool = False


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


class PlanResult(WorkResult):
    steps: tuple[str, ...] | None


class BodyWork(Work):
    """Run a body: the function of an action or of its undo."""

    step: int
    action: str
    messages: tuple[Message, ...]
    """Oldest first."""
    key: str
    round: int = 0
    """How often the body has been set aside to wait for a person."""


class ActionWork(BodyWork, EffectWork):
    kind: Literal["action"] = "action"
    outputs: tuple[str | None, ...]
    """The classes that this run can accept."""


class UndoWork(BodyWork):
    kind: Literal["undo"] = "undo"


class ActionResult(WorkResult):
    output: Message | None = None
    question: str | None = None
    suspended: bool = False
    """The body was set aside, since its calls wait for people."""
    seen: int = 0
    """The version of the journal that a body had seen when it was set aside."""


class AnswerWork(Work):
    """Validate a person's answer to a question, and turn it into a message."""

    kind: Literal["answer"] = "answer"
    step: int
    action: str
    value: Any


class ModelWork(Work):
    """Send one request to a model."""

    kind: Literal["model"] = "model"
    step: int
    ref: str
    turn: int
    model: str | None
    transcript: TranscriptNode
    offer: str
    """The name of the request's `RequestSpec`."""
    prompt: str | None = None
    """The start of the newest message, for people."""
    allowance_usd: float | None = None
    least_output_tokens: int = 1
    """The request is refused, at no cost, if the allowance buys fewer."""
    prices: dict[str, Price] = Field(default_factory=dict)


class ModelResult(WorkResult):
    message: ChatMessage
    spend: Spend
    warning: str | None = None


class ToolUse(Record):
    """One call of a tool."""

    step: int
    ref: str
    """Step, call, turn and position: unique in the run, which a model's ids are not."""
    id: str
    tool: str
    arguments: Any


class ToolWork(EffectWork):
    kind: Literal["tool"] = "tool"
    use: ToolUse
    source: str
    key: str
    max_result_bytes: int


class ToolResult(WorkResult):
    value: Any

    @property
    def text(self) -> str:
        return as_text(self.value)


class ScreenWork(Work):
    """Validate a guarded tool's arguments, and find out whether they need an approval."""

    kind: Literal["screen"] = "screen"
    use: ToolUse
    source: str
    key_seed: tuple[str, ...] = ()
    """What the call's idempotency key is made from, beside the tool and its arguments."""


class ScreenResult(WorkResult):
    arguments: Any
    """With defaults filled in and values in one spelling, so that equal calls compare equal."""
    needs_approval: bool
    key: str = ""
    """Made by the activity, since the workflow does not see large arguments."""


AnyWork = StartWork | ObserveWork | PlanWork | ActionWork | UndoWork | AnswerWork | ModelWork | ToolWork | ScreenWork


class WorkOrder(RootModel[Annotated[AnyWork, Field(discriminator="kind")]]):
    """Reads any activity's input."""


class Progress(Record):
    """An activity's heartbeat. Temporal hands the last one to the next attempt."""

    errors: tuple[str, ...] = ()
    failures: int = 0
    passes: int = 0
    """How often a worker has put the activity back on its queue."""
    restarts: int = 0
    """How many of those came after the user's function had been called."""
    unknown: bool = False
    """Whether an earlier attempt may have had its effect."""
    spend: Spend | None = None
    text: str = ""
    """What the model has written so far."""
