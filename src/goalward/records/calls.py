"""What action bodies and people send to a run: its updates, queries and signals."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from goalward.records.base import Record
from goalward.records.chat import ChatMessage, RequestSpec
from goalward.records.failure import Failure
from goalward.records.manifest import Message
from goalward.records.supervision import Retry
from goalward.records.usage import Usage

# These names are stored in histories.
CALL_UPDATE = "call"
ITEMS_QUERY = "transcript"
JOURNAL_QUERY = "journal"
MAILBOX_QUERY = "mailbox"
UNDONE_SIGNAL = "undone"
SUB_RUN_SIGNAL = "sub_run_status"


class ToolPolicy(Record):
    name: str
    source: str
    """Where a worker finds the code."""
    side_effect: bool = False
    approval: bool = False
    approval_timeout: float | None = None
    timeout: float = 60
    retry: Retry | None = None


class AskModel(Record):
    kind: Literal["model"] = "model"
    base: str | None = None
    """A transcript that the run already has. `messages` follow it."""
    messages: tuple[ChatMessage, ...]
    offer: RequestSpec = RequestSpec()
    tools: tuple[ToolPolicy, ...] = ()
    models: tuple[str, ...] = ()
    limits: dict[str, int] = Field(default_factory=dict)


class CallTool(Record):
    kind: Literal["tool"] = "tool"
    tool: ToolPolicy
    arguments: dict[str, Any]


class RunAgent(Record):
    kind: Literal["agent"] = "agent"
    agent: str
    input: Any
    options: dict[str, Any] = Field(default_factory=dict)
    key: str | None = None
    """What makes this the same sub-run as before, in place of its input."""


AnyCall = AskModel | CallTool | RunAgent


class CallName(Record):
    run_id: str
    body: str
    """The activity that calls."""
    failures: int = 0
    """How often that activity has failed, as opposed to losing its worker."""
    key: str
    """The request's hash and occurrence: where the journal keeps its result."""


class Call(CallName):
    peers: int = 1
    """How many paid calls the body has under way, for sharing a budget."""
    request: Annotated[AnyCall, Field(discriminator="kind")]


class CallResult(Record):
    value: Any = None
    failure: Failure | None = None
    suspended: bool = False
    message: ChatMessage | None = None
    opening: str | None = None
    """The transcript as it was asked, and `transcript` as it ended."""
    transcript: str | None = None
    usage: Usage = Usage()


class Journalled(Record):
    result: CallResult | None = None


class ItemsQuery(Record):
    names: tuple[str, ...]


class Items(Record):
    texts: dict[str, str]


class MailboxQuery(Record):
    type: str | None = None
    newest_live: bool = False
    offset: int = 0


class MailboxPage(Record):
    messages: tuple[Message, ...]
    more: bool = False


class Verdict(Record):
    """The argument of `approve` and `deny`."""

    model_config = ConfigDict(extra="forbid", str_max_length=2000)

    request: str | None = None
    by: str | None = None
    note: str | None = None


class Answer(Verdict):
    """The argument of `answer`."""

    value: Any
