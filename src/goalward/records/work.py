"""What the workflow asks of activities, and what they answer."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, RootModel

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal
from goalward.records.base import Record
from goalward.records.chat import ChatMessage, TranscriptNode
from goalward.records.failure import Tries
from goalward.records.manifest import Manifest, Message
from goalward.records.supervision import ONCE, Retry
from goalward.records.usage import Price, Spend

ACTION_QUEUE_SUFFIX = ".actions"
"""Action bodies wait for their calls, so sharing slots with those would deadlock."""


class Work(Record):
    retry: Retry = ONCE
    timeout: float = 60


class EffectWork(Work):
    """Work that may be a side effect."""

    side_effect: bool = False
    retry_not_applied: bool = False


class WorkResult(Record):
    tries: Tries = Tries()


class StartWork(Work):
    kind: Literal["start"] = "start"
    input: str | None
    """JSON text, unparsed: the workflow must not choke on it."""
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
    kind: Literal["observe"] = "observe"
    checks: tuple[ConditionCheck, ...]
    derive: bool = False


class ObserveResult(WorkResult):
    verdicts: dict[str, bool]
    """A condition that a deploy removed has no verdict."""
    derived: dict[str, bool] = Field(default_factory=dict)


class PlanWork(Work):
    kind: Literal["plan"] = "plan"
    domain: Domain
    beliefs: Beliefs
    goal: Goal


class PlanResult(WorkResult):
    steps: tuple[str, ...] | None


class BodyWork(Work):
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


class AnswerWork(Work):
    kind: Literal["answer"] = "answer"
    step: int
    action: str
    value: Any


class ModelWork(Work):
    kind: Literal["model"] = "model"
    step: int
    ref: str
    turn: int
    model: str | None
    transcript: TranscriptNode
    offer: str
    prompt: str | None = None
    """The start of the newest message, for people."""
    allowance_usd: float | None = None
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
        return self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False)


class ScreenWork(Work):
    """Validate a guarded tool's arguments, and find out whether they need an approval."""

    kind: Literal["screen"] = "screen"
    use: ToolUse
    source: str


class ScreenResult(WorkResult):
    arguments: Any
    """With defaults filled in and values in one spelling, so that equal calls compare equal."""
    needs_approval: bool


AnyWork = StartWork | ObserveWork | PlanWork | ActionWork | UndoWork | AnswerWork | ModelWork | ToolWork | ScreenWork


class WorkOrder(RootModel[Annotated[AnyWork, Field(discriminator="kind")]]):
    pass


class Progress(Record):
    """An activity's heartbeat. Temporal hands the last one to the next attempt."""

    errors: tuple[str, ...] = ()
    failures: int = 0
    passes: int = 0
    restarts: int = 0
    """The passes that came after the user's function had been called."""
    unknown: bool = False
    """Whether an earlier attempt may have had its effect."""
    spend: Spend | None = None
    text: str = ""
    """What the model has written so far."""
