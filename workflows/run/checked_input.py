"""Has the hooks check a run's input before its first step."""

from goalward.protocol.failure import FailureError

from ..calls.input_checks import check_input
from ..state.run_state import RunState
from .patience import pause_for_model
from .resuming import replace_steps


async def take_checked_input(run: RunState) -> None:
    """Give the run its input as the hooks leave it, or raise FailureError. A model's outage is outwaited."""
    while run.has_unchecked_input:
        try:
            given = (await check_input(run)).messages
        except FailureError as error:
            if error.failure.model_fault != "outage" or run.scope.failure:
                raise
            await pause_for_model(run, error.failure, "check_input", error.failure.message)
        else:
            await replace_steps(run, run.log.steps, given)
            run.has_unchecked_input, run.outwaited = False, 0
