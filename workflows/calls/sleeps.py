"""`ctx.sleep`, as a timer of the workflow."""

import contextlib
from datetime import UTC, datetime

from temporalio import workflow

from goalward.protocol.failure import FailureError

from ..capacity import HISTORY_IS_FULL
from ..state.frame import Frame
from ..state.run_state import RunState

_SHOWN_FROM_SECONDS = 1
_SHORT_SECONDS = 60
"""A run that ends lets a side effect sleep this long, rather than leave its outcome unknown."""


async def sleep(run: RunState, frame: Frame, ref: str, until: datetime, is_announced: bool) -> None:
    """Return when the time has come. Meanwhile the frame is held up, so its body is set aside."""
    if run.capacity.used() >= 1:
        raise FailureError(HISTORY_IS_FULL)
    seconds, waiter = (until - workflow.now()).total_seconds(), f"sleep {ref}"
    if seconds >= _SHOWN_FROM_SECONDS:
        reason = f"{frame.action} sleeps until {until.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        run.reporter.set_delay(waiter, reason, is_new=not is_announced)
    if seconds > 0 and not run.manifest.skips_time:
        with contextlib.suppress(TimeoutError, FailureError), run.holding(frame, is_short=seconds <= _SHORT_SECONDS):
            await frame.scope.until(lambda: False, max(seconds, 0.001), "Sleeping")
    run.reporter.set_delay(waiter, None)
    frame.scope.check()
