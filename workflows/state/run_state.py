"""What the steps of one run share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from goalward.ledger.apply import apply
from goalward.ledger.exchanges import Exchanges
from goalward.ledger.facts import Fact
from goalward.ledger.sent_messages import SentMessages
from goalward.ledger.standing_steps import with_undone_lists
from goalward.ledger.state import Ledger
from goalward.ledger.steering_queue import SteeringQueue
from goalward.protocol.calls import AskModel
from goalward.protocol.checkpoint import Checkpoint, OpenFrame
from goalward.protocol.conversation_records import Turn
from goalward.protocol.failure import STOPPED
from goalward.protocol.hook_records import HookNames
from goalward.protocol.identity import AgentName
from goalward.protocol.keys import marked_with_step
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.steps import StepRecord
from goalward.protocol.untrusted import Sources, joined

from ..capacity import Capacity
from ..dispatch import Dispatcher
from ..reporting.reporter import Reporter
from ..scope import Scope
from .budget import Budget
from .frame import Frame
from .pending_requests import PendingRequests
from .running_calls import RunningCalls
from .slots import Slots
from .step_log import StepLog
from .step_state import StepState
from .tool_names import ToolNames


@dataclass
class RunState:
    """The state of one execution, once its agent is loaded."""

    manifest: Manifest
    resumed: Checkpoint
    """What this execution began with."""
    scope: Scope
    reporter: Reporter
    dispatcher: Dispatcher
    capacity: Capacity
    budget: Budget
    requests: PendingRequests
    ledger: Ledger
    log: StepLog
    outwaited: float
    """Seconds of patience that the present outage has used."""
    unsettled: dict[str, None]
    """The actions whose outcome is unknown, in this attempt at the run or an earlier one."""
    slots: Slots
    sent: SentMessages
    steering: SteeringQueue
    briefs: dict[str, AskModel]
    """As in `Position`."""
    exchanges: Exchanges
    awaits_clearance: bool
    """In a sub-run: whether the step that started it still runs ahead of others."""
    open_frames: dict[tuple[int, int | None, bool], OpenFrame]
    """The frames of an earlier execution that have not been taken up yet: by step, item, and whether it is an undo."""
    sub_runs_to_resume: dict[str, str]
    """The `CarriedOver.sub_runs` that have not been started again yet."""
    running: RunningCalls = field(default_factory=RunningCalls)
    has_undos_from_before_reset: bool = False
    """Set when a signal tells of an undo, until the loop has dropped the steps that no longer count."""
    open_steps: dict[str, StepState] = field(default_factory=dict)
    """The steps and items that are under way, by name."""
    handed_to: AgentName | None = None
    """The agent that last had a declared agent's loop, if that is another."""
    inner_frames: list[Frame] = field(default_factory=list)
    """Those of the tools and checks that are under way."""
    has_unchecked_input: bool = False
    posted_ahead: list[StepRecord] = field(default_factory=list)
    """The steps of the plan that have ended before their clearance, for `ctx.mailbox`."""
    delayed_sub_runs: set[str] = field(default_factory=set)
    early_sub_runs: int = 0
    """How many of the sub-runs under way were started before their step's clearance."""
    has_progressed: bool = False
    """Whether anything has ended in this execution. Without that, a run could continue as new for ever."""
    tool_names: ToolNames = field(default_factory=ToolNames)
    _holds: int = 0

    @property
    def is_held_up(self) -> bool:
        """Whether a call or a step waits for what may take long: a person, a time, its clearance or a sub-run."""
        return self.requests.awaits_people or bool(self._holds or self.delayed_sub_runs)

    @property
    def should_continue_as_new(self) -> bool:
        """Whether the run should let its steps end and continue as new.

        While this holds, nothing new starts. So it holds during a long wait only once history is half full.
        """
        capacity = self.capacity
        is_long = self.has_progressed and capacity.should_continue_as_new()
        return is_long and (not self.is_held_up or capacity.used() >= 0.5)

    @property
    def frames(self) -> list[Frame]:
        """All the frames that are under way."""
        return [*self.open_steps.values(), *self.inner_frames]

    @property
    def turn(self) -> Turn | None:
        """The turn that this run itself is."""
        return self.exchanges.turn if self.resumed.turn else None

    @property
    def is_stopped(self) -> bool:
        return self.scope.failure == STOPPED

    @property
    def open_keys(self) -> set[str]:
        """The keys of the steps and items that are under way."""
        return {step.key for step in self.open_steps.values()}

    @property
    def hooks(self) -> HookNames:
        """Those of the agents that have had its loop, its own, and those of the runs above it."""
        handed = (hook for brief in reversed(self.briefs.values()) for hook in brief.hooks)
        return tuple(dict.fromkeys((*handed, *self.manifest.hooks, *self.resumed.outer_hooks)))

    @property
    def notifier(self) -> AgentName | None:
        """The nearest agent with an `on_request`: one that has been handed the loop, its own, or one above it."""
        for agent in (step.handed_to for step in self.open_steps.values()):
            if agent and agent.name in self.briefs and self.briefs[agent.name].has_on_request:
                return agent
        own = AgentName(name=self.manifest.agent, identity=self.manifest.agent_identity)
        return own if self.manifest.has_on_request else self.resumed.outer_notifier

    def untrusted_in(self, messages: Iterable[Message]) -> Sources:
        """Return the mark of a step that is given these messages."""
        return joined(self.resumed.caller_untrusted, *(message.untrusted for message in messages))

    def note(self, fact: Fact) -> None:
        apply(self.ledger, fact)

    @contextmanager
    def holding(self, frame: Frame, *, is_short: bool = False) -> Iterator[None]:
        """Count one of the frame's calls as waiting for something that may take long, or as a sleep that ends soon."""
        self._holds, frame.holds, frame.short_sleeps = self._holds + 1, frame.holds + 1, frame.short_sleeps + is_short
        try:
            yield
        finally:
            self._holds, frame.holds = self._holds - 1, frame.holds - 1
            frame.short_sleeps -= is_short

    def open(self, step: StepState) -> None:
        """Count a step or an item as under way, and give it a slot."""
        self.open_steps[step.name] = step
        step.slots.take(step.name)

    def close(self, step: StepState) -> None:
        """Count a step or an item as ended, and free its slot."""
        del self.open_steps[step.name]
        step.slots.release(step.name)
        if self.resumed.requests:
            self.requests.withdraw_unasked(step.number, step.item, step.action)
        step.has_ended = self.has_progressed = True

    def peers(self, own: int) -> int:
        """Return among how many calls to share the budget, for a body that has `own` paid calls under way."""
        if self.budget.limit is None:
            return own
        return own + max(0, sum(step.has_body for step in self.open_steps.values()) - 1)

    def undone_steps(self) -> set[str]:
        """Return the keys of the steps that were undone, wholly or in some of their items."""
        return with_undone_lists(self.ledger.undone, self.log.steps, self.ledger.items.values())

    def undo_mark(self, frame: Frame) -> str:
        """Return the key of the frame's step if its undo would also take the calls' effects back, else nothing."""
        return frame.outermost.key if not frame.is_undo and self.manifest.policies[frame.action].undo else ""

    def key_within(self, frame: Frame, key: str) -> str:
        """Return a call's key, marked with its step if that has an undo."""
        return marked_with_step(key, mark) if (mark := self.undo_mark(frame)) else key

    def frame_of(self, body: str) -> Frame | None:
        """Return the frame whose code runs in the activity with this id, or None if that activity has ended."""
        return next((frame for frame in self.frames if frame.body == body), None)
