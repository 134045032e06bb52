"""Undoes the side effects of a run that did not reach its goal."""

from goalward.limits import SIDE_EFFECT_ATTEMPTS
from goalward.records.failure import FailureError
from goalward.records.steps import StepRecord, UndoRecord
from goalward.records.supervision import Retry
from goalward.records.work import UndoWork
from goalward.text.display import one_line

from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState
from .bodies import run_body


async def undo_all(run: RunState) -> None:
    """Run the undo of each step that stands, newest first. One that fails is recorded and stops no other."""
    for record in reversed(run.log.steps):
        policy = run.manifest.policies.get(record.action)
        if record.error is None and policy and policy.undo and record.key not in run.undos.undone_keys():
            error = await _undo(run, record)
            run.undos.add(UndoRecord(step=record.number, action=record.action, key=record.key, error=error))


async def _undo(run: RunState, record: StepRecord) -> str | None:
    """Return why the undo failed, or None. Its scope stands alone, since the run's has stopped."""
    inputs, timeout = run.log.messages_of(record), run.manifest.timeout_of(record.action)
    step = StepState(record.number, record.action, record.key, inputs, timeout, Scope(), is_undo=True)
    work = UndoWork(
        retry=Retry(SIDE_EFFECT_ATTEMPTS),
        timeout=timeout,
        step=step.number,
        action=step.action,
        messages=inputs,
        key=step.key,
    )
    run.open_steps[step.number] = step
    try:
        await run_body(run, step, work, f"Undo step {step.number}", "finish")
    except FailureError as error:
        return one_line(error.failure.message, 500)
    finally:
        del run.open_steps[step.number]
    return None
