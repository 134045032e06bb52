"""Holds back the side effects of a step that runs ahead, until every earlier step of the plan has succeeded."""

import contextlib

from goalward.protocol.failure import FailureError

from ..capacity import NotScheduled
from ..state.frame import Frame
from ..state.run_state import RunState


def is_cleared(run: RunState, frame: Frame) -> bool:
    """Return whether the step may have side effects now."""
    return frame.is_undo or ((frame.clearance.is_due or frame.clearance.is_used) and not run.awaits_clearance)


async def await_clearance(run: RunState, frame: Frame) -> None:
    """Return once the step may have a side effect, after which it must count. Raises NotScheduled if it is stopped."""
    if not is_cleared(run, frame):
        waiter = f"clearance of {frame.name}"
        if run.awaits_clearance:  # Its parent then knows that this may take long.
            run.reporter.set_delay(waiter, "waiting with a side effect for earlier steps of its parent", is_new=True)
            ask_for_clearance(run)
        frame.clearance.waiters += 1
        with contextlib.suppress(FailureError), run.holding(frame):
            await frame.scope.until(lambda: is_cleared(run, frame))
        frame.clearance.waiters -= 1
        run.reporter.set_delay(waiter, None)
        if frame.scope.failure:
            raise NotScheduled(frame.scope.failure)
    frame.clearance.is_used = True


def ask_for_clearance(run: RunState) -> None:
    """In a sub-run that is held back, tell its parent that a side effect waits."""
    if run.awaits_clearance and not run.reporter.status.wants_turn:
        run.reporter.save_status(wants_turn=True)
