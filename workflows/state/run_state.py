"""What the steps of one run share."""

from dataclasses import dataclass, field
from typing import Any

from goalward.records.manifest import Manifest
from goalward.records.resume_state import ResumeState

from ..capacity import Capacity
from ..dispatch import Dispatcher
from ..reporting.reporter import Reporter
from ..scope import Scope
from .budget import Budget
from .pending_requests import PendingRequests
from .step_log import StepLog
from .step_state import StepState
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
    effects: dict[str, Any]
    """The results of side-effect tools, by key."""
    unsettled: str | None
    """The action whose outcome is unknown, in this attempt at the run or an earlier one."""
    effects_under_way: set[str] = field(default_factory=set)
    open_steps: dict[int, StepState] = field(default_factory=dict)
    """The steps that are under way, by number."""

    def step_of(self, body: str) -> StepState | None:
        """Return the step whose body has this activity id, or None if that body's time is over."""
        return next((step for step in self.open_steps.values() if step.body == body), None)
