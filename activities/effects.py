"""What happens just before a side effect, and the notes about side effects that must outlive a reset."""

import contextlib
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import Attempt
from goalward.activities.erased_ids import check_before_effect
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.records.effects import BEGUN_QUERY, EFFECTS_SIGNAL, BegunBy, BegunQuery, EffectNote, EffectNotes
from goalward.records.work import ActionResult, ActionWork, EffectWork, RememberWork, ToolResult, ToolWork, WorkResult

R = TypeVar("R", ActionResult, ToolResult)


class _AlreadyApplied(Exception):
    """A side effect that takes no key has returned before. The argument is the JSON of its result."""


async def remember(worker: WorkerState, attempt: Attempt, work: RememberWork) -> WorkResult:
    """Signal the notes to the run and its ancestors. Unlike an activity's result, a signal outlives a reset."""
    await _send_notes(worker, attempt, work.notes, work.ancestors)
    return WorkResult()


async def with_effect_noted(
    attempt: Attempt,
    work: ActionWork | ToolWork,
    idempotent: bool,
    result_type: type[R],
    running: Awaitable[R],
) -> R:
    """Await an action or a tool, and leave a note of its side effect on the attempt for `tell_applied`.

    `running` must call `clear_to_send` first. If that finds that an effect with no key has already returned, the result
    from then is returned.
    """
    try:
        result = await running
    except _AlreadyApplied as earlier:
        return result_type.model_validate_json(earlier.args[0])
    except AttemptFailed as error:
        if not idempotent:  # It is tried again only if it certainly did not happen.
            error.retryable = error.retryable and (error.kind == "not_applied" or not attempt.began)
        raise
    if work.side_effect and work.engine > 1 and not (isinstance(result, ActionResult) and result.suspended):
        attempt.applied = _note("applied", attempt, work, result=None if idempotent else result.model_dump_json())
    return result


async def tell_applied(worker: WorkerState, attempt: Attempt, note: EffectNote) -> None:
    """Tell the run that a side effect has returned.

    The attempt that reports the result does this, and not the job that made it. That job's worker may have lost
    Temporal, and another can take its result only once it has ended.
    """
    assert isinstance(attempt.work, EffectWork)
    with contextlib.suppress(AttemptFailed):  # The effect has happened, and must count as done.
        await _send_notes(worker, attempt, [note], attempt.work.ancestors)


async def clear_to_send(worker: WorkerState, attempt: Attempt, work: ActionWork | ToolWork, idempotent: bool) -> None:
    """Return once this attempt may have its side effect. Raises AttemptIsStale or AttemptFailed if it may not."""
    if not work.side_effect:
        return
    await check_before_effect(worker, attempt)
    if not idempotent:
        await _claim(worker, attempt, work)
    await attempt.confirm()


async def _claim(worker: WorkerState, attempt: Attempt, work: ActionWork | ToolWork) -> None:
    """Tell the run that this attempt begins the effect, unless an earlier one may have.

    The note comes before the attempt is confirmed. So any attempt that starts later sees it, even after a reset.
    """
    facts, activity = attempt.facts, f"{attempt.execution}/{attempt.info.activity_id}"
    if work.engine == 1:
        may_have_begun = facts.is_in_doubt
    else:
        run = WorkflowClient(worker.client, attempt.info)
        begun_by = await run.query(BEGUN_QUERY, BegunQuery(key=work.key), BegunBy)
        if begun_by.result:
            raise _AlreadyApplied(begun_by.result)
        declined = {f"{activity}/{failures}" for failures in range(attempt.progress.failures)}
        may_have_begun = attempt.progress.unknown or not declined.issuperset(begun_by.attempts)
    if may_have_begun:
        attempt.note(unknown=True)
        raise AttemptFailed(
            "crash", "an earlier attempt may have sent it, and it takes no key, so it is not sent again"
        )
    if work.engine > 1:
        await attempt.confirm_if_late()
        note = _note("begun", attempt, work, by=f"{activity}/{attempt.progress.failures}")
        await _send_notes(worker, attempt, [note], work.ancestors)


def _note(kind: str, attempt: Attempt, work: ActionWork | ToolWork, **fields: str | None) -> EffectNote:
    sub_runs = (*work.ancestors, attempt.info.workflow_id)[1:]
    return EffectNote.model_validate({"kind": kind, "key": work.key, "sub_runs": sub_runs, **fields})


async def _send_notes(
    worker: WorkerState, attempt: Attempt, notes: Iterable[EffectNote], ancestors: Iterable[str]
) -> None:
    run, signal = WorkflowClient(worker.client, attempt.info), EffectNotes(notes=tuple(notes))
    for ancestor in ancestors:
        await run.signal_if_open(ancestor, EFFECTS_SIGNAL, signal)
    await run.signal(EFFECTS_SIGNAL, signal)
