"""All that belongs to one step while it is under way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from goalward.records.bridge import Caller
from goalward.records.effects import KeptCall
from goalward.records.failure import ENDS_RUN, Failure
from goalward.records.manifest import Message
from goalward.records.status import Status

from ..scope import Scope
from .journal import Journal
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
class StepState:
    """One run of an action, or of its undo."""

    number: int
    action: str
    key: str
    inputs: tuple[Message, ...]
    timeout: float
    scope: Scope
    """Of the body and its calls."""
    is_undo: bool = False
    journal: Journal = field(default_factory=Journal)
    transcripts: Transcripts = field(default_factory=Transcripts)
    sub_runs: dict[str, Status] = field(default_factory=dict)
    """The last word from each sub-run that is under way."""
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
    failed_calls: list[KeptCall] = field(default_factory=list)
    """The tools without a side effect that have failed since its last side effect."""
    failed_effects: dict[str, Failure | None] = field(default_factory=dict)
    """Its side-effect tools and sub-runs that have failed, by key. The failure is dropped once it is in a note."""
    notes_sent: int = 0
    _activities: int = 0

    @property
    def label(self) -> str:
        """What the references of its calls begin with."""
        return f"{self.number}.undo" if self.is_undo else str(self.number)

    @property
    def is_working(self) -> bool:
        """Whether any of its calls is being worked on, as opposed to waiting for a person or for its turn."""
        return self._activities > 0 or any(s.state != "waiting" and not s.delay for s in self.sub_runs.values())

    @contextmanager
    def working(self) -> Iterator[None]:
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
