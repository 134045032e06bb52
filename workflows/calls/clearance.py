"""Holds back the side effects of a step that runs ahead, until every earlier step of the plan has succeeded."""

import contextlib

from goalward.protocol.failure import FailureError

from ..capacity import NotScheduled
from ..state.frame import Frame
from ..state.run_state import RunState


def has_turn(run: RunState, frame: Frame) -> bool:
    """Return whether the step may have side effects now."""
    return frame.is_undo or ((frame.turn.is_due or frame.turn.is_used) and not run.awaits_turn)


async def await_turn(run: RunState, frame: Frame) -> None:
    """Return once the step may have a side effect, after which it must count. Raises NotScheduled if it is stopped."""
    if not has_turn(run, frame):
        waiter = f"turn of {frame.name}"
        if run.awaits_turn:  # Its parent then knows that this may take long.
            run.reporter.set_delay(waiter, "waiting with a side effect for earlier steps of its parent", is_new=True)
            want_turn(run)
        frame.turn.waiters += 1
        with contextlib.suppress(FailureError), run.holding(frame):
            await frame.scope.until(lambda: has_turn(run, frame))
        frame.turn.waiters -= 1
        run.reporter.set_delay(waiter, None)
        if frame.scope.failure:
            raise NotScheduled(frame.scope.failure)
    frame.turn.is_used = True


def want_turn(run: RunState) -> None:
    """In a sub-run that is held back, tell its parent that a side effect waits."""
    if run.awaits_turn and not run.reporter.status.wants_turn:
        run.reporter.save_status(wants_turn=True)
