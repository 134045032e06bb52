"""What happens just before and after a side effect, and the notes about it that must outlive a crash and a reset."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import Attempt
from goalward.activities.check_run_id import check_before_effect
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.protocol.base_work import EffectWork, WorkResult
from goalward.protocol.calls import EFFECTS_SIGNAL
from goalward.protocol.effect_records import (
    BEGUN_QUERY,
    KEYED_QUERY,
    BegunBy,
    EffectNote,
    EffectNotes,
    EffectQuery,
    KeyedAnswer,
)
from goalward.protocol.keys import before_declines
from goalward.protocol.mcp_tasks import NEXT_ROUND
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.work import ActionResult, RememberWork, UndoWork

R = TypeVar("R", ActionResult, ToolResult)

_SENT_BEFORE = "an earlier attempt may have sent it, and it takes no key, so it is not sent again"
_LOOK_SECONDS = 0.2


class _AlreadyApplied(Exception):
    """The side effect has returned before. The argument is the JSON of its result."""


class EffectGuard:
    """Lets one attempt at an action, an undo or a tool have its side effect only if that cannot happen twice.

    A repeat is harmless if the code says `idempotent=True`, or by default once the function has read its key.
    """

    def __init__(self, worker: WorkerState, attempt: Attempt, key: str, idempotent: bool | None) -> None:
        """`idempotent` is what today's code says, and `key` is the one that the function gets."""
        work = attempt.work
        assert isinstance(work, EffectWork)
        self._worker, self._attempt, self._work, self.key = worker, attempt, work, key
        self._idempotent = work.idempotent if idempotent is None else idempotent
        self._entry = work.entry if isinstance(work, ToolWork) else None
        self._identity = self._entry.effect.identity if self._entry and self._entry.effect else ""
        self._run = WorkflowClient(worker.client, attempt.info)
        self._has_read_key = False

    @property
    def may_repeat(self) -> bool:
        return not self._work.side_effect or bool(self._idempotent or (self._idempotent is None and self._has_read_key))

    @property
    def must_note_key_read(self) -> bool:
        return self._idempotent is None and not self.may_repeat

    async def note_key_read(self) -> None:
        """Return once the run knows that the function has read its key. A kill may follow at any moment."""
        await _send(self._worker, self._attempt, EffectNotes(notes=(self._note("read_key"),)), self._work.ancestors)
        self._has_read_key = True

    async def outcome(self, result_type: type[R], running: Awaitable[R]) -> R:
        """Await the function, and leave a note of its side effect on the attempt for `tell_applied`.

        `running` must call `clear` first. If that finds that the effect has returned, the result from then is returned.
        """
        attempt = self._attempt
        try:
            result = await running
        except _AlreadyApplied as earlier:
            return result_type.model_validate_json(earlier.args[0])
        except AttemptFailed as error:
            if not self.may_repeat:  # It is tried again only if it certainly did not happen.
                error.retryable = error.retryable and (error.kind == "not_applied" or not attempt.began)
            raise
        if self._work.side_effect and not result.suspended and not isinstance(self._work, UndoWork):
            is_kept = self._identity or not self.may_repeat
            attempt.applied = self._note("applied", result=result.model_dump_json() if is_kept else None)
        return result

    async def clear(self) -> None:
        """Return once this attempt may have its side effect. Raises AttemptIsStale or AttemptFailed if it may not."""
        if not self._work.side_effect:
            return
        await check_before_effect(self._worker, self._attempt)
        if self._identity or not self._idempotent:
            await self._claim()
        if self._identity:
            await self._await_first_with_identity()
        await self._attempt.confirm()

    async def _claim(self) -> None:
        """Tell the run that this attempt begins the effect, unless an earlier one may have and must not be repeated.

        The note comes before the attempt is confirmed. So any attempt that starts later sees it, even after a reset.
        """
        attempt = self._attempt
        known = await self._run.query(BEGUN_QUERY, EffectQuery(key=self.key), BegunBy)
        if known.result:
            raise _AlreadyApplied(known.result)
        self._has_read_key = known.has_read_key
        # The earlier rounds of an MCP call have only asked for input, so they count as this activity's own.
        first_round, _, round = attempt.info.activity_id.partition(NEXT_ROUND)
        activity = f"{attempt.execution}/{first_round}/"
        own = f"{activity}{round and f'{round}.'}{attempt.progress.failures}"
        if not self.may_repeat and (
            attempt.progress.unknown
            or any(not other.startswith(activity) for other in known.attempts)
            or (own in known.attempts and attempt.facts.lost_workers)
            or (self._work.idempotent and attempt.facts.is_in_doubt)  # The code that it began under sent no such note.
        ):
            attempt.note(unknown=True)
            raise AttemptFailed("crash", _SENT_BEFORE)
        await attempt.confirm_if_late()
        await _send(self._worker, attempt, EffectNotes(notes=(self._note("begun", by=own),)), self._work.ancestors)

    async def _await_first_with_identity(self) -> None:
        """Let only the first call with this `key=` be sent, of all that the top run and its sub-runs have claimed."""
        top = WorkflowClient(self._worker.client, self._attempt.info, next(iter(self._work.ancestors), None))
        deadline = time.monotonic() + self._work.timeout
        while True:
            first = (await top.query(KEYED_QUERY, EffectQuery(key=self._identity), KeyedAnswer)).first
            if first is None or first.key == before_declines(self.key):
                return
            if first.state == "applied":
                raise _AlreadyApplied(ToolResult(value=first.result, untrusted=first.untrusted).model_dump_json())
            if first.state == "doubtful" or time.monotonic() > deadline:
                raise AttemptFailed("not_applied", "not run: another call with the same key may have happened")
            await asyncio.sleep(_LOOK_SECONDS)

    def _note(self, kind: str, **fields: Any) -> EffectNote:
        sub_runs = (*self._work.ancestors, self._attempt.info.workflow_id)[1:]
        about = {"key": self.key, "sub_runs": sub_runs, "about": None if kind == "read_key" else self._entry}
        return EffectNote.model_validate({"kind": kind, **about, **fields})


async def remember(worker: WorkerState, attempt: Attempt, work: RememberWork) -> WorkResult:
    """Signal the notes to the run and its ancestors. Unlike an activity's result, a signal outlives a reset."""
    await _send(worker, attempt, EffectNotes(notes=work.notes, remains=work.remains), work.ancestors)
    return WorkResult()


async def tell_applied(worker: WorkerState, attempt: Attempt, note: EffectNote) -> None:
    """Tell the run that a side effect has returned.

    The attempt that reports the result does this, and not the job that made it. That job's worker may have lost
    Temporal, and another can take its result only once it has ended.
    """
    assert isinstance(attempt.work, EffectWork)
    with contextlib.suppress(AttemptFailed):  # The effect has happened, and must count as done.
        await _send(worker, attempt, EffectNotes(notes=(note,)), attempt.work.ancestors)


async def _send(worker: WorkerState, attempt: Attempt, signal: EffectNotes, ancestors: Iterable[str]) -> None:
    run = WorkflowClient(worker.client, attempt.info)
    for ancestor in ancestors:
        await run.signal_if_open(ancestor, EFFECTS_SIGNAL, signal)
    await run.signal(EFFECTS_SIGNAL, signal)
