"""Holds back the side effects of a step that runs ahead, until every earlier step of the plan has succeeded."""

import contextlib

from goalward.records.failure import FailureError

from ..capacity import NotScheduled
from ..state.run_state import RunState
from ..state.step_state import StepState


def has_turn(run: RunState, step: StepState) -> bool:
    """Return whether the step may have side effects now."""
    return step.is_undo or ((step.turn.is_due or step.turn.is_used) and not run.awaits_turn)


async def await_turn(run: RunState, step: StepState) -> None:
    """Return once the step may have a side effect, after which it must count. Raises NotScheduled if it is stopped."""
    if not has_turn(run, step):
        waiter = f"turn of {step.name}"
        if run.awaits_turn:  # Its parent then knows that this may take long.
            run.reporter.set_delay(waiter, "waiting with a side effect for earlier steps of its parent", is_new=True)
        step.turn.waiters += 1
        with contextlib.suppress(FailureError), run.holding(step):
            await step.scope.until(lambda: has_turn(run, step))
        step.turn.waiters -= 1
        run.reporter.set_delay(waiter, None)
        if step.scope.failure:
            raise NotScheduled(step.scope.failure)
    step.turn.is_used = True
