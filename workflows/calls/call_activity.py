"""Runs one activity on behalf of a step's call."""

from goalward.records.work import AnyWork

from ..dispatch import OnStop, R
from ..state.run_state import RunState
from ..state.step_state import StepState


async def perform_for_step(
    run: RunState,
    step: StepState,
    work: AnyWork,
    result_type: type[R],
    *,
    name: str,
    activity_id: str,
    summary: str,
    on_stop: OnStop = "abandon",
) -> R:
    """As `Dispatcher.perform`, once history has room for the result. Meanwhile the step counts as working."""
    async with run.capacity.room_for_result(step.scope, step.is_undo):
        with step.working():
            return await run.dispatcher.perform(
                step.scope, work, result_type, name=name, activity_id=activity_id, summary=summary, on_stop=on_stop
            )
