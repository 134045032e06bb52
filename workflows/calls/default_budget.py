"""Keeps a run and its sub-runs, however many run at once, within one default budget.

Each sub-run tells its parent what it has spent. Once the sum is over, the parent tells them all to make no more calls.
"""

import contextlib
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError as TemporalFailure

from goalward._sdk.wait_condition import wait_until
from goalward.protocol.calls import DEFAULT_SPENT_SIGNAL, DefaultSpent
from goalward.protocol.record import pack

from ..state.frame import Frame
from ..state.run_state import RunState

_STEP_USD = 0.02
"""How much a sub-run spends between two reports. Each is a signal in its parent's history."""


async def report_spend(run: RunState) -> None:
    """Keep the parent run told of what this one has spent. It never returns."""
    while True:
        await wait_until(lambda: run.budget.known_usd >= (run.reporter.spent_usd or 0) + _STEP_USD)
        run.reporter.tell_parent_of_spend(run.budget.known_usd)


async def wait_for_end(run: RunState, frame: Frame, child: workflow.ChildWorkflowHandle[Any, Any]) -> None:
    """Wait until a sub-run has ended. Meanwhile tell it if the default is spent, and again if it spends more."""
    budget, told_at = run.budget, None

    def must_tell() -> bool:
        return told_at != budget.in_sub_runs.get(child.id, 0) and budget.is_default_spent and not frame.is_undo

    while True:
        await frame.scope.until(lambda: child.done() or must_tell())
        if child.done():
            return
        told_at = budget.in_sub_runs.get(child.id, 0)
        with contextlib.suppress(TemporalFailure):  # It has just ended.
            await child.signal(DEFAULT_SPENT_SIGNAL, pack(DefaultSpent(left_usd=budget.left_of_default or 0)))
