"""What action bodies and people ask of a run, and what it answers."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from goalward.protocol.chat import ChatMessage, RequestSpec
from goalward.protocol.conversation_records import Purpose
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import HookNames
from goalward.protocol.identity import AgentName, Identity
from goalward.protocol.manifest import Message
from goalward.protocol.record import Flag, Rare, Record
from goalward.protocol.supervision import Retry
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Usage

# The names of queries, signals and updates are stored in histories.
ITEMS_QUERY = "transcript"
MAILBOX_QUERY = "mailbox"
SMALL_MAILBOX_QUERY = "small_mailbox"
UNDONE_SIGNAL = "undone"
SUB_RUN_SIGNAL = "sub_run_status"
STILL_OPEN_SIGNAL = "still_open"
CLEARANCE_SIGNAL = "turn"
TIME_OUT_SIGNAL = "time_out"
SPEND_SIGNAL = "own_spend"
DEFAULT_SPENT_SIGNAL = "default_spent"
CALLS_SIGNAL = "calls"
EFFECTS_SIGNAL = "effect_notes"
FENCE_SIGNAL = "carry_over"


class BaseCall(Record):
    """What a body asks of its run."""

    untrusted: Sources = ()
    """The caller's mark at that moment."""


class RunAgent(BaseCall):
    """A call of `ctx.run`."""

    kind: Literal["agent"] = "agent"
    agent: str
    input: Any
    options: dict[str, Any] = Field(default_factory=dict)
    key: str | None = None
    """What makes this the same sub-run as before, in place of its input."""
    has_side_effects: bool = False
    """Whether any of the agent's actions is one."""


class ToolPolicy(Record):
    """What the workflow needs to know of a tool in order to run it."""

    name: str
    source: str
    """Where a worker finds the code."""
    side_effect: bool = False
    approval: bool = False
    approval_timeout: float | None = None
    timeout: float = 60
    retry: Retry | None = None
    idempotent: bool | None = None
    repeats: Flag = False
    identified_by: tuple[str, ...] | None = None
    """The arguments that `key=` names."""
    identity: Identity | None = None
    """Set when the tool is offered or called."""
    on_denial: Rare[Literal["tell_model"]] = None
    rules: Rare[Literal["arguments", "context"]] = None
    """Set if it has rules: whether any of them takes `ctx`, and so may depend on other calls."""
    agent: Rare[RunAgent] = None
    """Set if the tool is a sub-agent. A call's arguments take the place of this request's input."""
    wraps_input: Flag = False
    """Whether that agent's input is no object, and so is the one argument "input"."""
    takes_context: Flag = False
    """Whether its function takes `ctx`, and so may make calls."""
    hands_to: Rare[AgentName] = None
    """Set if the tool is a hand-off."""
    untrusted: Flag = False
    outbound: Flag = False
    """Whether it is no side effect, and can send its arguments out or write all the same."""
    safe_if: Rare[Literal["arguments", "context"]] = None
    """As `rules`, for the rules under which a marked caller needs no approval."""
    approval_takes_context: Flag = False

    @property
    def can_do_harm(self) -> bool:
        """Whether a marked caller needs an approval for it."""
        return self.side_effect or self.outbound


class AskModel(BaseCall):
    """A call of `ctx.llm`: one model request, or a whole tool loop."""

    kind: Literal["model"] = "model"
    base: str | None = None
    """The name of a transcript that the run already has. `messages` follow it."""
    messages: tuple[ChatMessage, ...]
    offer: RequestSpec = RequestSpec()
    tools: tuple[ToolPolicy, ...] = ()
    models: tuple[str, ...] = ()
    limits: dict[str, int] = Field(default_factory=dict)
    declared_models: tuple[str, ...] = ()
    """The names among `models` that the caller's code declares."""
    model_identities: dict[str, Identity] = Field(default_factory=dict)
    """Which models are meant, by name, for those that the caller passed as objects."""
    purpose: Rare[Purpose] = None
    """Set if it is a call of `ctx.conversation`."""
    is_one_request: Flag = False
    """Whether the caller has a loop of its own, and so gets the first reply with its tool calls not run."""
    hooks: HookNames = ()
    """For a declared agent that is handed the loop: its hooks, which the run has from then on."""
    has_on_request: Flag = False
    """For such an agent: whether it is to hear of requests, in place of the run's own."""

    @property
    def said(self) -> list[ChatMessage]:
        """Its messages without the system prompt."""
        return [message for message in self.messages if not message.is_instruction]


class CallTool(BaseCall):
    """A call of `ctx.call`."""

    kind: Literal["tool"] = "tool"
    tool: ToolPolicy
    arguments: dict[str, Any]


class Sleep(BaseCall):
    """A call of `ctx.sleep`."""

    kind: Literal["sleep"] = "sleep"
    seconds: float = 0
    until: datetime | None = None


class Once(BaseCall):
    """A call of `ctx.once`, with the value that its function gave. If the ledger has one already, that counts."""

    kind: Literal["once"] = "once"
    value: Any = None


class ChangeFact(BaseCall):
    """A marked caller's wish to change one of the facts in `ctx.memory`. It does so itself once this has returned.

    As with `Once`, the value that was first asked for counts, so that what is saved is what was approved.
    """

    kind: Literal["fact"] = "fact"
    verb: Literal["Save", "Update", "Forget"]
    name: str
    """In quotes, and with its scope if the caller has chosen one."""
    value: Any = None


class DefaultSpent(Record):
    """The signal by which a run tells a sub-run that the default budget, which they share, is spent."""

    left_usd: float
    """Zero or less."""


class OwnSpend(Record):
    """The signal for a call of `ctx.spend`, from an action's body or from a tool."""

    step: str
    """The name of the step or item."""
    tool_call: str | None = None
    """The `ref` of the tool call that spent it, if one did. After a space, how often that call had failed."""
    key: str
    """A hash of the amount and its purpose, and how often that body or call has named those before."""
    usd: float
    what: str


AnyCall = Annotated[AskModel | CallTool | RunAgent | Sleep | Once | ChangeFact, Field(discriminator="kind")]


class CallResult(Record):
    """How a call ended."""

    value: Any = None
    """A tool's result, or the type and data of a sub-run's goal message."""
    failure: Failure | None = None
    message: ChatMessage | None = None
    opening: str | None = None
    """The name of the transcript as it was asked."""
    transcript: str | None = None
    """The name of the transcript as it ended."""
    usage: Usage = Usage()
    untrusted: Sources = ()


class ItemsQuery(Record):
    """Asks for parts of transcripts by name."""

    names: tuple[str, ...]


class Items(Record):
    """The JSON of parts of transcripts, by name."""

    texts: dict[str, str]


class MailboxQuery(Record):
    type: str | None = None
    newest_live: bool = False
    offset: int = 0
    in_turn_only: bool = False
    """Whether to leave out what steps have posted ahead of their clearance."""


class MailboxPage(Record):
    messages: tuple[Message, ...]
    more: bool = False


class MailboxSnapshot(Record):
    """A whole mailbox, with the answer to every query about it."""

    messages: tuple[Message, ...]
    positions: dict[str, tuple[int, ...]]
    """For each type, where the messages that count as it are."""
    newest_live: dict[str, int]

    def answer(self, query: MailboxQuery) -> list[Message]:
        if query.type is None:
            return list(self.messages)
        if query.newest_live:
            return [self.messages[self.newest_live[query.type]]] if query.type in self.newest_live else []
        return [self.messages[position] for position in self.positions.get(query.type, ())]


class SmallMailbox(Record):
    snapshot: MailboxSnapshot | None = None
    """None if the mailbox is too large to be sent to an action that may read only a part of it."""


class Verdict(Record):
    """The argument of `approve` and `deny`."""

    model_config = ConfigDict(extra="forbid", str_max_length=2000)

    request: str | None = None
    by: str | None = None
    note: str | None = None


class Approval(Verdict):
    """The argument of `approve`."""

    model_config = ConfigDict(str_max_length=None)

    request: str | None = Field(default=None, max_length=2000)
    by: str | None = Field(default=None, max_length=2000)
    note: str | None = Field(default=None, max_length=2000)
    edit: dict[str, Any] | None = None


class Answer(Verdict):
    """The argument of `answer`."""

    value: Any
