"""Stops steps, but lets their side effects finish."""

from collections.abc import Collection

from goalward._sdk.wait_condition import wait_until
from goalward.protocol.failure import Failure

from ..state.run_state import RunState
from ..state.step_state import StepState


async def stop_steps(run: RunState, steps: Collection[StepState], failure: Failure, spare_all: bool = False) -> None:
    """Stop steps or items with this failure, and wait until they have ended.

    A side effect that is at work is left to finish, with its calls, and with `spare_all` any body is. One that waits
    for a person or a time is stopped, since that wait might never end.
    """

    def is_to_stop(step: StepState) -> bool:
        is_worth_finishing = spare_all or run.manifest.domain.action[step.action].side_effect
        is_spared = is_worth_finishing and step.has_body and not step.is_held_up
        return not (step.has_ended or step.outer_scope.failure or is_spared)

    while not all(step.has_ended for step in steps):
        for step in filter(is_to_stop, steps):
            step.outer_scope.stop(failure)
        await wait_until(lambda: all(s.has_ended for s in steps) or any(map(is_to_stop, steps)))
