"""What the steps of one run share."""

from dataclasses import dataclass, field

from goalward.derived.keys import marked_with_step
from goalward.records.manifest import Manifest
from goalward.records.resume_state import ResumeState

from ..capacity import Capacity
from ..dispatch import Dispatcher
from ..reporting.reporter import Reporter
from ..scope import Scope
from .budget import Budget
from .effect_log import EffectLog
from .kept_calls import KeptCalls
from .pending_requests import PendingRequests
from .step_log import StepLog
from .step_state import StepState
from .tool_names import ToolNames
from .undo_log import UndoLog


@dataclass
class RunState:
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
    unsettled: str | None
    """The action whose outcome is unknown, in this attempt at the run or an earlier one."""
    open_steps: dict[int, StepState] = field(default_factory=dict)
    """The steps that are under way, by number."""
    tool_names: ToolNames = field(default_factory=ToolNames)

    @property
    def is_held_up(self) -> bool:
        """Whether a call waits for something that may take long: a person, or the end of a sub-run's delay."""
        sub_runs = (status for step in self.open_steps.values() for status in step.sub_runs.values())
        return self.requests.any_open or any(status.delay for status in sub_runs)

    def key_within(self, step: StepState, key: str) -> str:
        """Return a call's key, marked with its step if that step's undo would also take the call's effect back."""
        can_be_undone = not step.is_undo and self.manifest.policies[step.action].undo
        return marked_with_step(key, step.key) if can_be_undone else key

    def step_of(self, body: str) -> StepState | None:
        """Return the step whose body has this activity id, or None if that body's time is over."""
        return next((step for step in self.open_steps.values() if step.body == body), None)
