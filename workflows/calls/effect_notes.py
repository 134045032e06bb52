"""Makes notes about side effects that outlive a retry and a reset."""

import contextlib
from typing import Literal

from goalward.records.effects import EffectNote
from goalward.records.failure import Failure, FailureError
from goalward.records.work import RememberWork, WorkResult

from ..capacity import NotScheduled
from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState

_STOPPED = ("budget", "denied", "cancelled")


class FailsAsBefore(NotScheduled):
    """A side effect that is not tried again. Its message is the earlier one, so that the body goes the same way."""

    REASON = (
        "it is not tried again, since the action then turned to another side effect"
        " (`goalward retry --from-step` lifts that)"
    )


async def note_failure_of_effect(run: RunState, step: StepState, key: str, failure: Failure) -> Failure:
    """Note what a failure says about the side effect with this key, and return the failure that counts.

    If an earlier use of the key may have been applied, its outcome stays unknown, and the key is not used up.
    """
    if run.effects.may_be_applied(key):
        return failure.model_copy(update={"kind": "unknown_outcome"}) if failure.kind not in _STOPPED else failure
    if failure.kind == "unknown_outcome":
        await note(run, step, "doubtful", key)
    elif failure.kind == "not_applied" and not step.in_doubt:
        await note(run, step, "declined", key)
    return failure


async def note(run: RunState, step: StepState, kind: Literal["doubtful", "declined"], key: str) -> None:
    """Note that the side effect with this key may have happened ("doubtful"), or did not ("declined")."""
    with contextlib.suppress(FailureError):  # This execution knows it anyway.
        await _remember(run, step, [EffectNote(kind=kind, key=key)])


async def prepare_effect(run: RunState, step: StepState, key: str) -> str:
    """Return the key with which a tool or a sub-run may now have its side effect, or raise NotScheduled.

    If other side effects of the step have failed, this one may be their fallback. That is noted before it happens, so
    that no later try at the step can take the first way as well.
    """
    earlier = run.effects.failure_to_repeat(step.key, key)
    if earlier and key not in step.failed_effects:
        raise FailsAsBefore(earlier)
    step.finished_calls += step.failed_calls
    step.failed_calls.clear()
    key_to_send = run.effects.key_to_send(key)
    if step.failed_effects.keys() - {key}:
        position = run.effects.next_position(step.key)
        notes = [
            EffectNote(kind="failed", key=other, step_key=step.key, position=position, failure=failure)
            for other, failure in step.failed_effects.items()
            if failure
        ]
        notes.append(EffectNote(kind="followed", key=key_to_send, step_key=step.key, position=position + 1))
        step.failed_effects = dict.fromkeys(step.failed_effects)
        try:
            await _remember(run, step, notes)
        except FailureError as error:
            raise NotScheduled(error.failure) from None
    return key_to_send


async def _remember(run: RunState, step: StepState, notes: list[EffectNote]) -> None:
    """Add notes to the run's log, and have an activity signal them back, so that a reset carries them over."""
    notes = [one.model_copy(update={"sub_runs": (*run.resumed.ancestors, run.reporter.run)[1:]}) for one in notes]
    run.effects.add(notes)
    step.notes_sent += 1
    with step.working():
        await run.dispatcher.perform(
            Scope(),
            RememberWork(notes=tuple(notes), ancestors=run.resumed.ancestors),
            WorkResult,
            name="note side effect",
            activity_id=f"{step.label}-note-{step.notes_sent}",
            summary=notes[-1].kind,
        )
