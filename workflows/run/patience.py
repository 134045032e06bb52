"""Outwaits a model's outage, where the run would otherwise end because of it."""

import contextlib

from temporalio import workflow

from goalward.core.copying import with_fields
from goalward.core.text.display import one_line
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.steps import StepRecord

from ..reporting.reporter import OUTAGE
from ..state.run_state import RunState
from .resuming import replace_steps

_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 60.0


def next_pause(waited: float, patience: float, jitter: float) -> float:
    """Return the seconds to wait now, or 0 if patience has run out. `jitter`, from 0 to 1, keeps runs apart."""
    pause = min(max(_FIRST_PAUSE, waited / 2), _LONGEST_PAUSE) * (0.75 + jitter / 2)
    return max(0.0, min(pause, patience - waited))


async def outwait(run: RunState, ending: Failure) -> None:
    """Wait, and let the steps that the outage failed run again. Raises `ending` if no wait can avert it."""
    blamed = _steps_to_blame(run.log.steps, ending)
    if not blamed or run.scope.failure:
        raise FailureError(ending)
    await pause_for_model(run, ending, blamed[-1].action, blamed[-1].error or "")
    numbers = {step.number for step in blamed}
    await replace_steps(run, [with_fields(s, forgiven=True) if s.number in numbers else s for s in run.log.steps])


async def pause_for_model(run: RunState, ending: Failure, asker: str, error: str) -> None:
    """Wait before a model that has failed with this error is asked again. Raises `ending` once patience has run out."""
    patience = run.manifest.options.patience or 0
    pause = next_pause(run.outwaited, patience, workflow.random().random())
    if pause < 0.001:
        waited = f"; the run waited {patience:g} s for the model" if patience else ""
        raise FailureError(with_fields(ending, message=ending.message + waited))
    reason = f"waiting up to {patience:g} s for the model of {asker}: {one_line(error, 300)}"
    run.reporter.set_delay(OUTAGE, reason, is_new=not run.outwaited)
    with contextlib.suppress(TimeoutError, FailureError):
        await run.scope.until(lambda: run.manifest.skips_time, pause, "Waiting for the model")
    if stop := run.scope.failure:  # A person must still hear of an unknown outcome.
        doubt = f"; {ending.message}" if ending.kind == "unknown_outcome" else ""
        raise FailureError(with_fields(stop, message=stop.message + doubt))
    run.outwaited += pause


def note_step(run: RunState, step: StepRecord) -> None:
    """End the outage once a step has got past it, so that the next one has all the patience again."""
    if run.outwaited and not step.outage:
        run.reporter.set_delay(OUTAGE, None)
        if any(earlier.was_outwaited and earlier.key == step.key for earlier in run.log.steps):
            run.outwaited = 0


def _steps_to_blame(steps: list[StepRecord], ending: Failure) -> list[StepRecord]:
    """Return the steps that failed in an outage, if running them again could avert this ending."""
    blamed = [step for step in steps if step.outage and not step.forgiven]
    if ending.kind == "stuck":
        return blamed
    is_about_last_step = ending.kind in ("error", "unknown_outcome") and blamed and blamed[-1] is steps[-1]
    return blamed if is_about_last_step else []
