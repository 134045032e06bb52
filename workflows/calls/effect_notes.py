"""Makes notes about side effects that outlive a retry and a reset."""

import contextlib
from collections.abc import Iterable
from typing import Literal

from goalward.core.copying import with_fields
from goalward.ledger.effects import effect_at, key_to_send, may_be_applied, may_stand, summarised
from goalward.ledger.reuse import reusable
from goalward.protocol.base_work import WorkResult
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.failure import OUT_OF_MONEY, Failure, FailureError
from goalward.protocol.ledger_entries import Entry
from goalward.protocol.work import RememberWork

from ..capacity import NotScheduled
from ..scope import Scope
from ..state.frame import Frame
from ..state.run_state import RunState

_STOPPED = (*OUT_OF_MONEY, "denied", "blocked", "cancelled")


class FailsAsBefore(NotScheduled):
    """A call that is not tried again. Its message is the earlier one, so that the body goes the same way."""

    REASON = (
        "it is not tried again, since the action then turned to another side effect"
        " (`goalward retry --from-step` lifts that)"
    )


async def note_failure_of_effect(run: RunState, frame: Frame, key: str, failure: Failure) -> Failure:
    """Note what a failure says about the side effect with this key, and return the failure that counts.

    If an earlier use of the key may have been applied, its outcome stays unknown, and the key is not used up.
    """
    if failure.kind == "unknown_outcome":
        await note(run, frame, "doubtful", key)
    elif may_be_applied(effect_at(run.ledger, key)):
        return with_fields(failure, kind="unknown_outcome") if failure.kind not in _STOPPED else failure
    elif failure.kind == "not_applied" and not frame.in_doubt:
        await note(run, frame, "declined", key)
    return failure


async def note(run: RunState, frame: Frame, kind: Literal["doubtful", "declined"], key: str) -> None:
    """Note that the side effect with this key may have happened ("doubtful"), or did not ("declined")."""
    with contextlib.suppress(FailureError):  # This execution knows it anyway.
        await remember(run, frame, [EffectNote(kind=kind, key=key)])


def note_on(
    run: RunState, kind: Literal["applied", "failed", "followed", "taken", "unasked"], entry: Entry
) -> EffectNote:
    """Return a note that also says what the effect is, and whose."""
    failure = entry.outcome.failure if entry.outcome and kind == "failed" else None
    return EffectNote(kind=kind, key=key_to_send(run.ledger, entry.key), about=summarised(entry), failure=failure)


def fail_as_before(run: RunState, entry: Entry) -> None:
    """Raise FailsAsBefore if this call has failed, and another side effect then took its place."""
    known = run.ledger.entries.get(entry.key)
    is_this_call = known is not None and known.frame == entry.frame and known.call in (entry.call, "")
    if is_this_call and (earlier := reusable(run.ledger, known)) and earlier.failure:
        raise FailsAsBefore(earlier.failure)


async def prepare_effect(run: RunState, frame: Frame, entry: Entry) -> None:
    """Return once a tool or a sub-run may have its side effect, or raise NotScheduled.

    If other side effects of the frame have failed, this one may be their fallback. That is noted before it happens, so
    that the frame cannot take the first way as well after a reset.
    """
    await note_on_callers(run, frame)
    failed = {
        other.outcome.position: other
        for other in run.ledger.effects_of(frame.id)
        if other.key != entry.key and other.outcome and other.outcome.failure
    }
    if failed:
        news = [note_on(run, "failed", other) for at, other in failed.items() if at not in frame.noted_failures]
        frame.noted_failures.update(failed)
        try:
            await remember(run, frame, [*news, note_on(run, "followed", entry)])
        except FailureError as error:
            raise NotScheduled(error.failure) from None


async def note_on_callers(run: RunState, frame: Frame) -> None:
    """For a tool that has a side effect inside, note that its call counts as one from now on. Raises NotScheduled."""
    call = frame.tool_call
    if call and call.as_effect and not may_stand(run.ledger, run.ledger.entries.get(frame.key, call.as_effect)):
        await note_on_callers(run, call.caller)
        with NotScheduled.for_any_failure():
            await remember(run, frame, [note_on(run, "followed", call.as_effect)])


async def remember(run: RunState, frame: Frame, notes: Iterable[EffectNote]) -> None:
    """Add notes to the ledger, and have an activity signal them back, so that a reset carries them over."""
    sub_runs = (*run.resumed.ancestors, run.reporter.run)[1:]
    work = RememberWork(
        notes=tuple(with_fields(one, sub_runs=sub_runs) for one in notes), ancestors=run.resumed.ancestors
    )
    for one in work.notes:
        run.note(one)
    frame.notes_sent += 1
    with frame.working():
        await run.dispatcher.perform(
            Scope(),
            work,
            WorkResult,
            name="note side effect",
            activity_id=f"{frame.label}-note-{frame.notes_sent}",
            summary=work.notes[-1].kind,
        )
