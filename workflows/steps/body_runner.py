"""Runs a step's body as an activity, and sets it aside while its calls wait."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from goalward.core.copying import with_fields
from goalward.protocol.calls import CallResult
from goalward.protocol.checkpoint import OpenFrame
from goalward.protocol.failure import FailureError
from goalward.protocol.work import ActionResult, ActionWork, UndoWork

from ..calls.rounds import run_rounds
from ..calls.sub_run_calls import take_up_sub_run
from ..calls.tool_effects import send_again
from ..dispatch import OnStop
from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState


async def run_body(
    run: RunState, step: StepState, work: ActionWork | UndoWork, summary: str, on_stop: OnStop
) -> ActionResult:
    """Return the body's result or raise FailureError, but only once the calls that it left behind have stopped."""
    name, resumed = f"undo {step.action}" if step.is_undo else step.action, step.resumed
    if resumed:
        _take_up_calls(run, step, resumed)
        work = with_fields(resumed.work, round=resumed.work.round + 1)
    first_round = work.round

    async def perform(work: ActionWork | UndoWork, activity_id: str) -> ActionResult:
        if resumed and resumed.failure:
            raise FailureError(resumed.failure)
        # A side effect that was at work finishes even if the run is ending.
        must_finish = resumed and resumed.is_at_work and on_stop == "finish" and work.round == first_round
        scope = Scope() if must_finish else step.scope
        return await run.dispatcher.perform(
            scope, work, ActionResult, name=name, activity_id=activity_id, summary=summary, on_stop=on_stop
        )

    step.has_body = True
    try:
        return await run_rounds(run, step, work, f"{step.name}-{name}", perform, lambda: without_slot(step))
    finally:
        step.has_body = False


@asynccontextmanager
async def without_slot(step: StepState) -> AsyncIterator[None]:
    """Let another step run while this one waits, and then wait for a slot again."""
    step.slots.release(step.name)
    yield
    await step.scope.until(lambda: step.slots.is_free)
    step.slots.take(step.name)


def _take_up_calls(run: RunState, step: StepState, resumed: OpenFrame) -> None:
    """Go on with the side effects and sub-runs that the frame had under way in the last execution."""

    async def finish(key: str, call: Awaitable[None]) -> None:
        await call
        step.outbox.end(key, CallResult())

    calls = {work.key: send_again(run, step, work) for work in resumed.effects}
    calls |= {one.entry.key: take_up_sub_run(run, step, one) for one in resumed.sub_runs}
    step.reported.update(work.use.ref for work in resumed.effects)
    for key, call in calls.items():
        step.outbox.begin(key)
        asyncio.create_task(finish(key, call))  # noqa: RUF006  (The SDK keeps every task of a workflow alive.)
