"""What the steps of one run share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from goalward.derived.keys import marked_with_step
from goalward.derived.standing_steps import with_undone_lists
from goalward.records.manifest import Manifest
from goalward.records.resume_state import ResumeState
from goalward.records.steps import StepRecord

from ..capacity import Capacity
from ..dispatch import Dispatcher
from ..reporting.reporter import Reporter
from ..scope import Scope
from .budget import Budget
from .call_log import CallLog
from .effect_log import EffectLog
from .exchanges import Exchanges
from .item_log import ItemLog
from .kept_calls import KeptCalls
from .pending_requests import PendingRequests
from .sent_messages import SentMessages
from .slots import Slots
from .step_log import StepLog
from .step_state import StepState
from .tool_names import ToolNames
from .undo_log import UndoLog


@dataclass
class RunState:
    """The state of one execution, once its agent is loaded."""

    manifest: Manifest
    resumed: ResumeState
    """What this execution began with."""
    scope: Scope
    reporter: Reporter
    dispatcher: Dispatcher
    capacity: Capacity
    budget: Budget
    requests: PendingRequests
    undos: UndoLog
    log: StepLog
    effects: EffectLog
    kept_calls: KeptCalls
    outwaited: float
    """Seconds of patience that the present outage has used."""
    unsettled: dict[str, None]
    """The actions whose outcome is unknown, in this attempt at the run or an earlier one."""
    slots: Slots
    items: ItemLog
    sent: SentMessages
    exchanges: Exchanges
    calls: CallLog
    awaits_turn: bool
    """In a sub-run: whether the step that started it still runs ahead of others."""
    open_steps: dict[str, StepState] = field(default_factory=dict)
    """The steps and items that are under way, by name."""
    posted_ahead: list[StepRecord] = field(default_factory=list)
    """The steps of the plan that have ended before their turn, for `ctx.mailbox`."""
    delayed_sub_runs: set[str] = field(default_factory=set)
    early_sub_runs: int = 0
    """How many of the sub-runs under way were started before their step's turn."""
    has_progressed: bool = False
    """Whether anything has ended in this execution. Without that, a run could continue as new for ever."""
    tool_names: ToolNames = field(default_factory=ToolNames)
    _holds: int = 0

    @property
    def is_held_up(self) -> bool:
        """Whether a call or a step waits for something that may take long: a person, a time, its turn or a sub-run."""
        return self.requests.awaits_people or bool(self._holds or self.delayed_sub_runs)

    @property
    def should_continue_as_new(self) -> bool:
        """Whether the run should let its steps end and continue as new.

        While this holds, nothing new starts. So it holds during a long wait only once history is half full.
        """
        capacity = self.capacity
        is_long = self.has_progressed and capacity.should_continue_as_new()
        return is_long and (not self.is_held_up or capacity.used() >= 0.5)

    @contextmanager
    def holding(self, step: StepState) -> Iterator[None]:
        """Count one of the step's calls as waiting for something that may take long."""
        self._holds, step.holds = self._holds + 1, step.holds + 1
        try:
            yield
        finally:
            self._holds, step.holds = self._holds - 1, step.holds - 1

    def open(self, step: StepState) -> None:
        """Count a step or an item as under way, and give it a slot."""
        self.open_steps[step.name] = step
        step.slots.take(step.name)

    def close(self, step: StepState) -> None:
        """Count a step or an item as ended, and free its slot."""
        del self.open_steps[step.name]
        step.slots.release(step.name)
        step.has_ended = self.has_progressed = True

    def peers(self, own: int) -> int:
        """Return among how many calls to share the budget, for a body that has `own` paid calls under way."""
        if self.budget.limit is None:
            return own
        return own + max(0, sum(step.has_body for step in self.open_steps.values()) - 1)

    def undone_steps(self) -> set[str]:
        """Return the keys of the steps that were undone, wholly or in some of their items."""
        return with_undone_lists(self.undos.undone_keys(), self.log.steps, self.items.records())

    def key_within(self, step: StepState, key: str) -> str:
        """Return a call's key, marked with its step if that step's undo would also take the call's effect back."""
        can_be_undone = not step.is_undo and self.manifest.policies[step.action].undo
        return marked_with_step(key, step.key) if can_be_undone else key

    def step_of(self, body: str) -> StepState | None:
        """Return the step whose body has this activity id, or None if that activity has ended."""
        return next((step for step in self.open_steps.values() if step.body == body), None)
