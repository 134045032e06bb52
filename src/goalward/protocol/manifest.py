"""The data-only definition that a run keeps from its start. Replay depends on this alone."""

from typing import Any, Literal

from pydantic import Field

from goalward.core.limits import HEARTBEAT_TIMEOUT
from goalward.planning.domain import Condition, Domain, Goal
from goalward.protocol.hook_records import HookNames
from goalward.protocol.identity import Identity
from goalward.protocol.options import Options
from goalward.protocol.record import Count, Flag, Rare, Record
from goalward.protocol.supervision import Supervision
from goalward.protocol.untrusted import Sources


class Message(Record):
    """A run's input or an action's output, as data."""

    type: str
    """The name of the message's class."""
    data: Any
    """The message as JSON data."""
    step: int = 0
    """The step that posted it; 0 for the run's input."""
    size: int = 0
    untrusted: Sources = ()
    """The sources of untrusted text that have gone into it."""

    @property
    def ref(self) -> tuple[int, str]:
        """The step and the type, which together name the message in its run."""
        return self.step, self.type


class Each(Record):
    """How an action is run on each item of a list."""

    list: str
    """The name of the list's class."""
    item: str
    """The name of its items' class."""
    output: str | None
    """The class of one item's result."""
    may_skip: bool = False
    """Whether an item may have no result."""
    at_once: int
    tolerate: int
    skips_denied: bool = False
    """Whether an item that is denied is left out, and does not end the run."""


class Policy(Record):
    """What the run needs to know of an action beyond what the planner does."""

    description: str = ""
    supervision: Supervision | None = None
    timeout: float | None = None
    undo: bool = False
    idempotent: bool | None = None
    approval: Condition | bool = False
    answer_timeout: float | None = None
    answer_schema: dict[str, Any] | None = None
    """Set when the action is a question to a person, or a wait."""
    awaits: Rare[str] = None
    """For a wait, the class of the message that ends it."""
    otherwise: Rare[str] = None
    """The class of the message that a time-out posts."""
    each: Rare[Each] = None
    loop: Rare[Literal["text", "typed"]] = None
    """Set for a declared agent's one step, which has no body: whether its output is the reply's text, or a type."""
    untrusted: Flag = False
    outbound: Flag = False
    safe_if: Rare[tuple[Condition, ...]] = None
    """The conditions on its inputs under which it runs unasked, though they are untrusted."""


class Manifest(Record):
    agent: str
    domain: Domain
    goal: Goal
    policies: dict[str, Policy]
    options: Options
    expressions: dict[str, str] = Field(default_factory=dict)
    """The source of each CEL condition, so that a run outlives a deploy that rewords it."""
    custom_planner: bool = False
    custom_beliefs: bool = False
    searchable: bool = False
    """Whether the namespace has Goalward's search attributes. Setting an unknown one would make the run hang."""
    heartbeat_timeout: float = HEARTBEAT_TIMEOUT
    declared_models: tuple[str, ...] = ()
    """The names of the run's models that the agent's code declares."""
    agent_identity: Identity | None = None
    """Which agent of this name the run means, if its caller passed the agent as an object."""
    model_identities: dict[str, Identity] = Field(default_factory=dict)
    """Which models the run means, by name, for those that its caller passed as objects."""
    has_default_budget: Rare[bool] = None
    """Whether neither the agent nor the run has set `budget_usd`, not even to None."""
    has_default_timeout: Flag = False
    """Whether neither has set `action_timeout`."""
    skips_time: bool = False
    """Set by the test kit and by a replay: sleeps end at once, and only a signal makes a request time out."""
    unchecked_id: Rare[str] = None
    """The run's id, if the store could not say at its start whether that id was used before."""
    span: Rare[str] = None
    """The `traceparent` of the run's own OpenTelemetry span, if the worker that started it exports spans."""
    hooks: HookNames = ()
    untrusted_input: Flag = False
    has_on_request: Flag = False
    notice_urls: Count = 0
    """How many URLs `GOALWARD_NOTIFY` had at the run's start. They are secrets, so the run knows them by position."""

    @property
    def awaited(self) -> tuple[str, ...]:
        """The classes of the messages that can be sent to the run."""
        return self.domain.fitting(tuple(dict.fromkeys(p.awaits for p in self.policies.values() if p.awaits)))

    def timeout_of(self, action: str) -> float:
        return self.policies[action].timeout or self.options.action_timeout

    def has_default_timeout_for(self, action: str) -> bool:
        """Return whether nobody has set the action's time-out, which then leaves out the time in its calls."""
        return self.has_default_timeout and self.policies[action].timeout is None
