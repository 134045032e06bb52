"""Makes notes about side effects that outlive a retry and a reset."""

import contextlib

from goalward.records.effects import EffectNote
from goalward.records.failure import Failure, FailureError
from goalward.records.work import RememberWork, WorkResult

from ..capacity import NotScheduled
from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState

_WHY_REPEATED = (
    "; it is not tried again, since the action then turned to another side effect"
    " (`goalward retry --from-step` lifts that)"
)


async def note_decline(run: RunState, step: StepState, key: str) -> None:
    """Use up a key whose side effect certainly did not happen."""
    with contextlib.suppress(FailureError):  # This execution knows it anyway.
        await _remember(run, step, [EffectNote(kind="declined", key=key)])


async def prepare_effect(run: RunState, step: StepState, key: str) -> str:
    """Return the key with which a tool or a sub-run may now have its side effect, or raise NotScheduled.

    If other side effects of the step have failed, this one may be their fallback. That is noted before it happens, so
    that no later try at the step can take the first way as well.
    """
    earlier = run.effects.failure_to_repeat(step.key, key)
    if earlier and key not in step.failed_effects:
        raise NotScheduled(earlier.model_copy(update={"message": earlier.message + _WHY_REPEATED}))
    key_to_send = run.effects.key_to_send(key)
    notes = [
        EffectNote(kind="passed_over", key=other, step_key=step.key, failure=_brief(failure), instead=key_to_send)
        for other, failure in step.failed_effects.items()
        if other != key and not run.effects.is_passed_over_for_good(step.key, other)
    ]
    if notes:
        try:
            await _remember(run, step, notes)
        except FailureError as error:
            raise NotScheduled(error.failure) from None
    return key_to_send


async def _remember(run: RunState, step: StepState, notes: list[EffectNote]) -> None:
    run.effects.add(notes)
    step.notes_sent += 1
    with step.working():
        await run.dispatcher.perform(
            Scope(),
            RememberWork(notes=tuple(notes), ancestors=run.resumed.ancestors),
            WorkResult,
            name="note side effect",
            activity_id=f"{step.label}-note-{step.notes_sent}",
            summary=notes[0].kind.replace("_", " "),
        )


def _brief(failure: Failure) -> Failure:
    return Failure(kind=failure.kind, message=failure.message[:500])
