"""`ctx.sleep`, as a timer of the workflow."""

import contextlib
from datetime import UTC, timedelta

from temporalio import workflow

from goalward.records.calls import Sleep
from goalward.records.failure import FailureError

from ..capacity import HISTORY_IS_FULL
from ..state.run_state import RunState
from ..state.step_state import StepState

_SHOWN_FROM_SECONDS = 1
_SHORT_SECONDS = 60
"""A run that ends lets a side effect sleep this long, rather than leave its outcome unknown."""


async def sleep(run: RunState, step: StepState, ref: str, request: Sleep) -> None:
    """Return when the time has come. Meanwhile the step is held up, so its body is set aside."""
    if run.capacity.used() >= 1:
        raise FailureError(HISTORY_IS_FULL)
    until = request.until or workflow.now() + timedelta(seconds=request.seconds)
    seconds, waiter = (until - workflow.now()).total_seconds(), f"sleep {ref}"
    if seconds >= _SHOWN_FROM_SECONDS:
        reason = f"{step.action} sleeps until {until.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        run.reporter.set_delay(waiter, reason, is_new=True)
    if seconds > 0 and not run.manifest.skips_time:
        step.short_sleeps += seconds <= _SHORT_SECONDS
        with contextlib.suppress(TimeoutError, FailureError), run.holding(step):
            await step.scope.until(lambda: False, max(seconds, 0.001), "Sleeping")
        step.short_sleeps -= seconds <= _SHORT_SECONDS
    run.reporter.set_delay(waiter, None)
    step.scope.check()
