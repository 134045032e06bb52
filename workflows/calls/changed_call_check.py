"""Holds a new side effect back until it is clear that it is no earlier one in other words."""

import contextlib
from collections.abc import Sequence

from goalward.ledger.apply import call_key
from goalward.ledger.changed_calls import changed_call, in_words, left_by_failed_steps, not_asked_again, taken_over_by
from goalward.ledger.effects import effect_of
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.ledger_entries import Entry

from ..capacity import NotScheduled
from ..state.frame import Frame
from ..state.run_state import RunState
from .effect_notes import note_on, remember


def earlier_effects(run: RunState, frame: Frame, wanted: Entry) -> list[Entry]:
    """Return the effects that may stand and that the frame has not asked for, of which this one could be a repeat."""
    ledger, missing = run.ledger, not_asked_again(run.ledger, frame.claims)
    if call := frame.tool_call:
        missing += earlier_effects(run, call.caller, call.as_effect) if call.as_effect else []
    elif not frame.is_undo and any(step.action != frame.action for step in ledger.unfinished.values()):
        failed = taken_over_by(ledger, run.manifest.domain, frame.action, run.log.steps, run.open_keys)
        missing += left_by_failed_steps(ledger, frame.claims, failed, wanted)
    return [entry for entry in missing if entry.key != wanted.key]


async def check_for_changed_call(run: RunState, frame: Frame, wanted: Entry) -> Entry | None:
    """Return None once a new side effect may happen, or the earlier one that a person has said it repeats.

    Calls that start together may come in any order, so it waits for as long as the body may still ask for its earlier
    effects. If the body never does, this raises NotScheduled with a failure that ends the run.
    """
    call = wanted.call.partition("/")[0]
    # To its caller, a tool with a side effect inside is that effect.
    outer = frame.tool_call
    if outer and outer.as_effect and (same := await check_for_changed_call(run, outer.caller, outer.as_effect)):
        why = "so declare the tool with side_effect=True, or retry with --changed-call new"
        raise NotScheduled(Failure(kind="changed_call", message=f"{in_words(same)} has no result to give, {why}"))

    def is_asked_for() -> bool:
        return call in frame.claims.calls

    def has_asked_all() -> bool:
        if frame.is_declared:
            return not frame.is_working
        settled_at = frame.subscriber.settled_at if frame.subscriber else None
        return settled_at is not None and settled_at >= frame.outbox.version and not frame.is_working

    with NotScheduled.for_any_failure():
        while True:
            await frame.scope.until(
                is_asked_for
            )  # A call of an earlier start does nothing new unless it is made again.
            if not (missing := earlier_effects(run, frame, wanted)):
                return None
            if has_asked_all():
                return await _same_or_fail(run, frame, wanted, missing)
            frame.effects_in_doubt += 1
            try:
                await frame.scope.until(
                    lambda: has_asked_all() or not is_asked_for() or not earlier_effects(run, frame, wanted)
                )
            finally:
                frame.effects_in_doubt -= 1


async def check_for_takeover(run: RunState, frame: Frame) -> None:
    """Raise FailureError if an action that is a side effect would stand in for a step whose effect stands."""
    wanted = Entry(kind="effect", key=frame.key)
    if missing := [entry for entry in earlier_effects(run, frame, wanted) if entry.frame != frame.id]:
        await _fail(run, frame, f"{frame.action}, which is a side effect", missing)


async def _same_or_fail(run: RunState, frame: Frame, wanted: Entry, missing: Sequence[Entry]) -> Entry | None:
    same = [one for one in missing if "same" in effect_of(one).marks and one.kind == wanted.kind]
    if not same:
        await _fail(run, frame, in_words(wanted), missing)
    return min(same, key=lambda one: one.name != wanted.name)


async def _fail(run: RunState, frame: Frame, wanted: str, missing: Sequence[Entry]) -> None:
    new_calls = [entry for key in frame.new_calls if (entry := run.ledger.entries.get(call_key(frame.id, key)))]
    failure = changed_call(run.ledger, frame.claims, frame.in_words, wanted, missing, new_calls)
    frame.note_failure(failure)
    with contextlib.suppress(FailureError):
        await remember(run, frame, [note_on(run, "unasked", entry) for entry in missing])
    raise FailureError(failure)
