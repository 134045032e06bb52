"""Decides what a step's failure leads to."""

from goalward.core.text.display import count
from goalward.planning import Action
from goalward.protocol.events import ActionFailed
from goalward.protocol.failure import (
    ENDS_RUN,
    NOT_NEEDED,
    OUT_OF_MONEY,
    Failure,
    FailureError,
    failed,
    has_happened,
    may_have_happened,
)
from goalward.protocol.manifest import Manifest
from goalward.protocol.supervision import Escalate, Fail, Supervision

from ..state.run_state import RunState
from ..state.step_state import StepState
from .escalation import FindRoute, escalate


def supervision_of(manifest: Manifest, action: str) -> Supervision:
    return manifest.policies[action].supervision or manifest.options.supervision


async def supervise(run: RunState, step: StepState, failure: Failure, find_route: FindRoute) -> bool:
    """Return True to run the action again or False to replan, or raise FailureError to end the run."""
    step.outer_scope.check()
    if failure.kind in ENDS_RUN:
        raise FailureError(failure)
    if step.item is not None:  # Its list decides.
        return False
    supervision = supervision_of(run.manifest, step.action)
    tries = f" after {count(failure.tries.count, 'attempt')}" if failure.tries.count > 1 else ""
    message = f"{step.action} failed{tries}: {failure.message}"
    if isinstance(supervision, Fail):
        raise failed("error", message)
    if isinstance(supervision, Escalate):
        decision = await escalate(run, step, failure.message, find_route)
        if decision.choice == "fail":
            raise failed("error", f"{message}; escalation ended the run: {decision.reason or 'no reason was given'}")
        return decision.choice == "retry"
    return False


def record_failure(run: RunState, step: StepState, failure: Failure) -> None:
    """Record a step's failure that none of its activities stands for."""
    run.reporter.record_event(ActionFailed(**run.reporter.stamp(), **step.where, action=step.action, failure=failure))


def doubtful_ending(step: StepState, action: Action, key: str | None, failure: Failure | None) -> Failure | None:
    """Return the failure that ends the run if the step may have had an effect that is not recorded, else None.

    Whatever else ends the run, a person must hear of such an effect. `key` is what they can look up, and
    `failure` is None if the body succeeded.
    """
    if step.ending and step.ending.kind == "unknown_outcome":
        return step.ending
    if failure is None:
        return None
    was_cut_short = action.side_effect and failure.kind in (*ENDS_RUN, "cancelled")
    if not (was_cut_short or step.in_doubt):
        return None
    what = step.in_words
    cause, doubt = step.ending or failure, may_have_happened(what, key)
    if cause.kind in (*OUT_OF_MONEY, "denied", "changed_call", "blocked", "cancelled") and cause != NOT_NEEDED:
        return Failure(kind=cause.kind, message=f"{cause.message}; {doubt}", hook_notes=cause.hook_notes)
    return Failure(kind="unknown_outcome", message=has_happened(what, cause) or f"{doubt} ({cause.message})")
