"""A frame: one piece of users' code that makes calls, such as an action's body, an item, an undo or a tool."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from goalward.core.text.display import step_name
from goalward.ledger.reuse import Claims
from goalward.protocol.bridge import Caller
from goalward.protocol.checkpoint import OpenFrame
from goalward.protocol.failure import ENDS_RUN, Failure
from goalward.protocol.identity import AgentName
from goalward.protocol.keys import frame_key
from goalward.protocol.ledger_entries import Entry
from goalward.protocol.loop_state import LoopState
from goalward.protocol.status import Status
from goalward.protocol.work import ActionWork

from ..scope import Scope
from .outbox import Outbox
from .transcripts import Transcripts


@dataclass
class Subscriber:
    """The newest attempt at a frame's body, and what it has been told."""

    caller: Caller
    seen: int
    """The version of the outbox that has reached it."""
    handed: int = 0
    """The version that was handed over in memory. Nothing confirms that."""
    is_beside_run: bool = False
    last_batch: int = 0
    settled_at: int | None = None
    """Set if its last batch said that it can go no further: the version that it had seen by then."""
    told_idle_since: int | None = None
    told_to_report: bool = False


@dataclass
class Clearance:
    """Whether a step may have side effects that nothing undoes. The items of a list share their step's."""

    is_due: bool = True
    """Whether every earlier step of the plan has succeeded."""
    is_used: bool = False
    """Set once the step has been allowed a side effect, after which the step must count."""
    waiters: int = 0


@dataclass(frozen=True)
class ToolCallOf:
    """The call that a tool's frame belongs to."""

    caller: "Frame"
    ref: str
    tool: str
    as_effect: Entry | None
    """For a tool that is no side effect itself: what its caller's ledger gets once it has had one inside."""
    is_from_model: bool = False


@dataclass(kw_only=True, eq=False)
class Frame:
    """What is under way in one try at a frame. What outlives the try is in the ledger, under `id`."""

    number: int
    action: str
    key: str
    """The idempotency key of its step or item."""
    timeout: float
    outer_scope: Scope
    """The scope of the whole step, with its approval and supervision."""
    item: int | None = None
    is_undo: bool = False
    cleared_for: tuple[str, ...] = ()
    """For an undo: the mark that its step was let run with. Its own code may take that step back unasked."""
    parent: "Frame | None" = None
    """For an item, its list."""
    clearance: Clearance = field(default_factory=Clearance)
    resumed: OpenFrame | None = None
    """Set if its body began in an earlier execution."""
    tool_call: "ToolCallOf | None" = None
    """Set if it is a tool that takes `ctx`."""
    check_ref: str | None = None
    """Set if it is the hooks' `check_input`: what the refs of its calls begin with."""
    handed_to: AgentName | None = None
    """The agent that has its loop, after a hand-off."""
    is_declared: bool = False
    """Whether it is a declared agent's loop, which has no body."""

    scope: Scope = field(init=False)
    """The scope of the body and its calls."""
    claims: Claims = field(init=False)
    outbox: Outbox = field(default_factory=Outbox)
    transcripts: Transcripts = field(default_factory=Transcripts)
    body: str | None = None
    """The id of the activity that may make calls. An attempt that has timed out can outlive it."""
    subscriber: Subscriber | None = None
    calls_made: int = 0
    holds: int = 0
    """How many of its calls wait for a person, a time or their clearance."""
    short_sleeps: int = 0
    """How many of those are sleeps that end soon."""
    effects_in_doubt: int = 0
    """How many of its side effects wait to hear whether the body asks for its earlier ones again."""
    new_calls: list[str] = field(default_factory=list)
    """The keys of the calls that the body's current start has made, and no earlier one."""
    sub_runs: dict[str, Status] = field(default_factory=dict)
    """The latest status of each sub-run that is under way."""
    refusal: Failure | None = None
    """Why it takes no more calls."""
    ending: Failure | None = None
    """Set when a call has ended the whole run, whatever the body does about it."""
    in_doubt: bool = False
    """Whether its side effect may have happened, though it has not succeeded."""
    notes_sent: int = 0
    noted_failures: set[int] = field(default_factory=set)
    """The positions of the failures of its side effects that a note has told of."""
    counted_spend: set[tuple[str | None, str]] = field(default_factory=set)
    """The tool call and the key of each report of `ctx.spend` that it has taken."""
    inner: list["Frame"] = field(default_factory=list)
    """The frames of its tools that are under way."""
    loops: dict[str, LoopState] = field(default_factory=dict)
    """By its call's key, where each tool loop stood before its latest request."""
    paused: int = 0
    """How many of its loops wait for the run to continue as new."""
    resting: ActionWork | None = None
    """Its work, while no activity runs its code."""
    failures: dict[str, Failure] = field(init=False)
    """What becomes `OpenFrame.failures`."""
    earlier_failures: dict[str, Failure] = field(init=False)
    """The `OpenFrame.failures` that its calls have not been given yet."""
    reported: set[str] = field(init=False)
    """The `ref` of each call whose event is in the trace already, so that it gets no second one."""
    numbers: dict[str, int] = field(init=False)
    """By key, the number that each of its calls has in the trace."""
    _numbers: dict[str, int] = field(init=False)
    """Those of an earlier execution that have not been given out again."""
    _activities: int = 0

    def __post_init__(self) -> None:
        resumed = self.resumed
        self.scope = Scope(self.outer_scope)
        self.claims = Claims(self.id, "" if self.is_undo else (self.outermost.parent or self.outermost).key)
        self.earlier_failures = dict(resumed.failures) if resumed else {}
        self.reported = set(resumed.reported if resumed else ())
        self._numbers = dict(resumed.numbers) if resumed else {}
        self.numbers, self.failures = dict(self._numbers), dict(self.earlier_failures)
        self.calls_made = max([self.calls_made, *self._numbers.values()])

    @property
    def enclosing_tools(self) -> set[str]:
        """The names of the tools inside whose calls this frame is."""
        return {self.tool_call.tool, *self.tool_call.caller.enclosing_tools} if self.tool_call else set()

    @property
    def id(self) -> str:
        """Its key in the ledger."""
        return frame_key(self.key, self.is_undo)

    @property
    def outermost(self) -> "Frame":
        """The frame of its step, item or undo."""
        return self.tool_call.caller.outermost if self.tool_call else self

    @property
    def is_inner(self) -> bool:
        """Whether it is a tool or a check, whose calls of a model are not the agent's own."""
        return self.tool_call is not None or self.check_ref is not None

    @property
    def serves_model(self) -> bool:
        """Whether it is a tool that a model has called, or is called by one. Its errors go to that model."""
        return self.tool_call is not None and (self.tool_call.is_from_model or self.tool_call.caller.serves_model)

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
        if self.tool_call:
            return self.tool_call.ref
        return self.check_ref or (f"{self.name}.undo" if self.is_undo else self.name)

    @property
    def in_words(self) -> str:
        """Such as "pay", "pay on item 17" or "the undo of pay"."""
        if self.tool_call:
            return f"the tool {self.tool_call.tool}"
        return "the undo of " * self.is_undo + self.action + (f" on item {self.item}" if self.item else "")

    @property
    def is_held_up(self) -> bool:
        """Whether all its calls wait for something that may take long."""
        waits = self.holds - self.short_sleeps or self.sub_runs or any(one.is_held_up for one in self.inner)
        return bool(waits) and not self.is_working

    @property
    def is_paused(self) -> bool:
        """Whether the next execution could go on with it: no code of it runs, and all its calls are paused loops."""
        return self.resting is not None and self.paused >= max(1, len(self.outbox.under_way))

    @property
    def is_working(self) -> bool:
        """Whether any of its calls is being worked on, as opposed to waiting for a person or for its clearance."""
        if self._activities or any(one.is_working or not one.outbox.under_way for one in self.inner):
            return True
        return any(s.state != "waiting" and not s.delay for s in self.sub_runs.values())

    @contextmanager
    def working(self) -> Iterator[None]:
        """Count one of its calls as being worked on."""
        self._activities += 1
        try:
            yield
        finally:
            self._activities -= 1

    def number_for(self, call: str) -> int:
        """Return the number that a call has in the trace: the next one, or that from an earlier execution."""
        if call in self._numbers:
            return self._numbers.pop(call)
        self.numbers[call] = self.calls_made = self.calls_made + 1
        return self.calls_made

    def is_silent_repeat(self, ref: str) -> bool:
        return self.resumed is not None and ref in self.resumed.silent_repeats

    def note_failure(self, failure: Failure) -> None:
        """Stop the frame at once if this failure of a call is one that ends the run."""
        if failure.kind not in ENDS_RUN:
            return
        self.scope.stop(failure)
        # Of all endings, an unknown outcome is the one that a person must hear of.
        if self.ending is None or failure.kind == "unknown_outcome":
            self.ending = failure
