"""Runs a step's body as an activity, and sets it aside while its calls wait."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from goalward.core.copying import with_fields
from goalward.protocol.calls import CallResult
from goalward.protocol.checkpoint import OpenFrame
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.work import ActionResult, ActionWork, UndoWork

from ..calls.sub_run_calls import take_up_sub_run
from ..calls.tool_effects import send_again
from ..dispatch import OnStop
from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState

_ENDED = Failure(kind="cancelled", message="its action has ended")


async def run_body(
    run: RunState, step: StepState, work: ActionWork | UndoWork, summary: str, on_stop: OnStop
) -> ActionResult:
    """Return the body's result or raise FailureError, but only once the calls that it left behind have stopped."""
    outcome: ActionResult | FailureError
    step.has_body = True
    if step.resumed:
        _take_up_calls(run, step, step.resumed)
    try:
        outcome = await _run_rounds(run, step, work, summary, on_stop)
    except FailureError as error:
        outcome = error
    step.body = step.subscriber = None
    step.scope.stop(_ENDED)
    await Scope().until(lambda: not step.outbox.under_way)
    step.has_body = False
    if isinstance(outcome, FailureError):
        raise outcome
    return outcome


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


async def _run_rounds(
    run: RunState, step: StepState, work: ActionWork | UndoWork, summary: str, on_stop: OnStop
) -> ActionResult:
    """Run the body, and again each time that it was set aside, until it has a result.

    Each round runs the body from its start. It gets the results of its earlier rounds from the outbox.
    """
    name = f"undo {step.action}" if step.is_undo else step.action
    scope = step.scope
    if resumed := step.resumed:
        if resumed.failure:
            raise FailureError(resumed.failure)
        work = with_fields(resumed.work, round=resumed.work.round + 1)
        # A side effect that was at work finishes even if the run is ending.
        scope = Scope() if on_stop == "finish" and resumed.is_at_work else scope
    work = with_fields(work, has_earlier_calls=bool(run.ledger.calls_of(step.id)))
    while True:
        step.body = f"{step.name}-{name}" + (f"-{work.round}" if work.round else "")
        result = await run.dispatcher.perform(
            scope, work, ActionResult, name=name, activity_id=step.body, summary=summary, on_stop=on_stop
        )
        if not result.suspended:
            return result
        step.body = step.subscriber = None
        async with without_slot(step):
            await _until_body_can_go_on(run, step, result.seen)
        so_far = {"earlier_failures": result.failures, "in_doubt": result.in_doubt}
        scope, work = step.scope, work.model_copy(update={"round": work.round + 1, **so_far})


async def _until_body_can_go_on(run: RunState, step: StepState, seen: int) -> None:
    """Wait until a call ends or nothing holds the run up. Once history is half full, only the last call counts."""
    outbox = step.outbox
    await step.scope.until(
        lambda: (
            not (run.is_held_up and outbox.under_way)
            or step.effects_in_doubt
            or (outbox.version > seen and run.capacity.used() < 0.5)
        )
    )
