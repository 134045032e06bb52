"""All that belongs to one step while it is under way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from goalward.records.bridge import Caller
from goalward.records.effects import KeptCall
from goalward.records.failure import ENDS_RUN, Failure
from goalward.records.manifest import Message
from goalward.records.status import Status
from goalward.text.display import step_name

from ..scope import Scope
from .journal import Journal
from .slots import Slots
from .transcripts import Transcripts


@dataclass
class Subscriber:
    """The newest attempt at a step's body, and what it has been told."""

    caller: Caller
    seen: int
    """The version of the journal that has reached it."""
    last_batch: int = 0
    told_idle_since: int | None = None


@dataclass
class StepTurn:
    """Whether a step may have side effects that nothing undoes. The items of a list share their step's."""

    is_due: bool = True
    """Whether the step's turn has come."""
    is_used: bool = False
    """Set once the step has been allowed a side effect, after which the step must count."""
    waiters: int = 0


@dataclass
class StepState:
    """One run of an action, of an action on one item of a list, or of an undo."""

    number: int
    action: str
    key: str
    inputs: tuple[Message, ...]
    timeout: float
    outer_scope: Scope
    """The scope of the whole step, with its approval and supervision."""
    item: int | None = None
    is_undo: bool = False
    slots: Slots = field(default_factory=lambda: Slots(1))
    turn: StepTurn = field(default_factory=StepTurn)
    approval_inputs: tuple[Message, ...] | None = None
    scope: Scope = field(init=False)
    """The scope of the body and its calls."""
    has_body: bool = False
    """Whether its body has been scheduled and has not ended."""
    has_ended: bool = False
    holds: int = 0
    """How many of its calls wait for a person, a time or their turn."""
    short_sleeps: int = 0
    """How many of those are sleeps that end soon."""
    resume_at: dict[str, Any] = field(default_factory=dict)
    """While the next execution could go on with the step: the fields of `OpenStep` that say from where."""
    journal: Journal = field(default_factory=Journal)
    transcripts: Transcripts = field(default_factory=Transcripts)
    sub_runs: dict[str, Status] = field(default_factory=dict)
    """The latest status of each sub-run that is under way."""
    body: str | None = None
    """The id of the activity that may make calls. An attempt that has timed out can outlive it."""
    subscriber: Subscriber | None = None
    refusal: Failure | None = None
    """Why the step takes no more calls."""
    ending: Failure | None = None
    """Set when a call has ended the whole run, whatever the body does about it."""
    in_doubt: bool = False
    """Whether its side effect may have happened, though the step has not succeeded."""
    finished_calls: list[KeptCall] = field(default_factory=list)
    """The results that a later try at the step may reuse."""
    failed_calls: list[KeptCall] = field(default_factory=list)
    """The tools without a side effect that have failed since its last side effect."""
    failed_effects: dict[str, Failure | None] = field(default_factory=dict)
    """Its side-effect tools and sub-runs that have failed, by key. The failure is dropped once it is in a note."""
    agent_results: dict[str, Any] = field(default_factory=dict)
    """The results of sub-agents that were called as tools, by the roots of their keys."""
    agents_under_way: set[str] = field(default_factory=set)
    """The roots of those that have not ended."""
    notes_sent: int = 0
    counted_spend: set[tuple[str | None, str]] = field(default_factory=set)
    """The tool call and the key of each report of `ctx.spend` that it has taken."""
    _activities: int = 0

    def __post_init__(self) -> None:
        self.scope = Scope(self.outer_scope)

    @property
    def where(self) -> dict[str, Any]:
        """The fields by which events and work name it."""
        return {"step": self.number, "item": self.item}

    @property
    def name(self) -> str:
        """Such as "2", or "2[17]" for an item."""
        return step_name(self.number, self.item)

    @property
    def label(self) -> str:
        """What the references of its calls begin with."""
        return f"{self.name}.undo" if self.is_undo else self.name

    @property
    def is_held_up(self) -> bool:
        """Whether all its calls wait for something that may take long."""
        return bool(self.holds - self.short_sleeps or self.sub_runs) and not self.is_working

    @property
    def is_working(self) -> bool:
        """Whether any of its calls is being worked on, as opposed to waiting for a person or for its turn."""
        return self._activities > 0 or any(s.state != "waiting" and not s.delay for s in self.sub_runs.values())

    @contextmanager
    def working(self) -> Iterator[None]:
        """Count one of the step's calls as being worked on."""
        self._activities += 1
        try:
            yield
        finally:
            self._activities -= 1

    def note_failure(self, failure: Failure) -> None:
        """Stop the step at once if this failure of a call is one that ends the run."""
        if failure.kind not in ENDS_RUN:
            return
        self.scope.stop(failure)
        # Of all endings, an unknown outcome is the one that a person must hear of.
        if self.ending is None or failure.kind == "unknown_outcome":
            self.ending = failure
