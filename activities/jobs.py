"""Keeps an attempt's work going when Temporal gives the attempt up, and hands its outcome to the next attempt.

Temporal cannot tell a dead worker from one whose link has stalled. The store can: a worker notes there, every second or
so, each job that it is still working on, and at last the job's outcome. An attempt that follows a lost one looks there
first, and joins the job instead of doing it again. A job that is reported within a second costs no note.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from temporalio import activity
from temporalio.client import Client

from goalward.activities.attempt_rules import AttemptIsStale, CodeNotOnWorker, MustWait
from goalward.activities.attempts import Attempt
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.cancelling import is_cancelled
from goalward.protocol.attempt_progress import JobOutcome
from goalward.protocol.work import ModelWork
from goalward.store.live_text import WrittenText, read_on
from goalward.store.scratch import Note, Place, Scratch
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")

_TICK_SECONDS = 0.2
_NOTED_FROM_SECONDS = 0.8
_JOIN_SECONDS = 15
"""How long an attempt waits for a slow store before it does the work itself, and so may pay for it again."""
_LOOK_SECONDS = 1.5
"""How long to wait for the store where going on without its answer repeats no work."""
_KEPT_SECONDS = 900
"""How long an outcome stays in memory while the store is down."""


@dataclass
class _Job:
    """The task that does an attempt's work, and when the store was last told of it."""

    attempt: Attempt
    task: asyncio.Task[JobOutcome]
    started_at: float = field(default_factory=time.monotonic)
    ended_at: float | None = None
    noted_at: float | None = None
    is_awaited: bool = True
    """Whether an attempt that Temporal counts as current waits for it in this process."""
    watcher: asyncio.Task[None] | None = None

    @property
    def outcome(self) -> JobOutcome | None:
        task = self.task
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None


def _topic(attempt: Attempt) -> str:
    """Return the job's name in the store. Attempts share it until one fails, or is requeued after it has begun.

    One that was only passed on has not settled the job of a lost attempt, so the next must still find that.
    """
    return f"job {attempt.info.activity_id} {attempt.progress.failures + attempt.progress.restarts}"


class Jobs:
    """The jobs of one worker."""

    def __init__(self, client: Client, scratch: Scratch) -> None:
        self._client = client
        self.scratch = scratch
        self._jobs: dict[tuple[str, str], _Job] = {}
        self._noting: asyncio.Task[None] | None = None
        self._has_warned = False

    async def outcome(
        self,
        attempt: Attempt,
        work: Callable[[], Coroutine[Any, Any, JobOutcome]],
        keep_if: Callable[[JobOutcome], bool],
    ) -> JobOutcome:
        """Return the outcome of an earlier attempt's job if there is one, and else that of `work`.

        An outcome for which `keep_if` is true is noted however soon it came.
        """
        if attempt.facts.lost_workers and (joined := await self._join(attempt)):
            attempt.note_join()
            return joined
        key, reporting = (attempt.execution, _topic(attempt)), asyncio.current_task()
        assert reporting is not None
        job = self._jobs[key] = _Job(attempt, asyncio.create_task(work()))
        job.task.add_done_callback(lambda _: setattr(job, "ended_at", time.monotonic()))
        if self._noting is None or self._noting.done():
            self._noting = asyncio.create_task(self._note_while_there_are_jobs())

        def forget_if_reported_soon(_: object) -> None:
            is_soon = (
                job.is_awaited and not reporting.cancelled() and time.monotonic() - job.started_at < _NOTED_FROM_SECONDS
            )
            if is_soon and not (job.outcome and keep_if(job.outcome)) and self._jobs.get(key) is job:
                del self._jobs[key]

        reporting.add_done_callback(forget_if_reported_soon)
        return await self._await(job, attempt)

    async def close(self) -> None:
        """Stop the jobs that nobody waits for, and note the outcomes that are not noted yet."""
        for job in self._jobs.values():
            job.attempt.handed_back = True
            job.task.cancel()
        await asyncio.gather(*(job.task for job in self._jobs.values()), return_exceptions=True)
        for task in (self._noting, *(job.watcher for job in self._jobs.values())):
            if task:
                task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._note(), _LOOK_SECONDS)

    async def _await(self, job: _Job, attempt: Attempt) -> JobOutcome:
        """Return the job's outcome. If Temporal gives the attempt up the job goes on; any other cancel reaches it."""
        job.is_awaited = True
        try:
            await asyncio.wait([job.task])
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and (why.not_found or why.timed_out) and not attempt.handed_back:
                job.is_awaited = False
                job.watcher = job.watcher or asyncio.create_task(self._stop_once_unwanted(job))
                raise
            job.attempt.handed_back = attempt.handed_back
            job.task.cancel()
            await asyncio.wait([job.task])  # A model call still reports what it has spent.
        return job.task.result()

    async def _join(self, attempt: Attempt) -> JobOutcome | None:
        """Wait for an earlier attempt's job for as long as it lives, and return its outcome if it has one."""
        job = self._jobs.get((attempt.execution, _topic(attempt)))
        if job and not job.task.cancelled() and not job.task.cancelling():
            try:
                return await self._await(job, attempt)
            except (AttemptIsStale, CodeNotOnWorker, MustWait):
                pass
            except asyncio.CancelledError:
                if is_cancelled():  # Otherwise only the job was stopped, and this attempt goes on without it.
                    raise
        while True:
            notes = await self._read(attempt, _JOIN_SECONDS)
            if ended := next((note.text for note in notes.values() if note.text), None):
                return JobOutcome.model_validate_json(ended)
            if all(note.age > attempt.beat_seconds for note in notes.values()):
                break
            await asyncio.sleep(_TICK_SECONDS)
        if isinstance(attempt.work, ModelWork):
            written = WrittenText()
            with contextlib.suppress(StoreError, TimeoutError):
                reading = read_on(self.scratch, attempt.execution, {attempt.info.activity_id: written})
                await asyncio.wait_for(reading, _LOOK_SECONDS)
            attempt.cut_off_text = written.text
        return None

    async def _stop_once_unwanted(self, job: _Job) -> None:
        """Cancel a job whose attempt was given up, once its activity is over or a later attempt does the work anew."""
        attempt = job.attempt
        while not job.task.done():
            if not job.is_awaited:
                others = await self._read(attempt, _LOOK_SECONDS)
                is_replaced = any(int(number) > attempt.number for number in others)
                if is_replaced or not await WorkflowClient(self._client, attempt.info).is_pending():
                    attempt.is_unwanted = True
                    job.task.cancel()
            await asyncio.wait([job.task], timeout=1)

    async def _read(self, attempt: Attempt, seconds: float) -> dict[str, Note]:
        """Return the notes on a job by attempt number, or none if the store does not answer in time."""
        with contextlib.suppress(StoreError, TimeoutError):
            return await asyncio.wait_for(self.scratch.read(attempt.execution, _topic(attempt)), seconds)
        return {}

    async def _note_while_there_are_jobs(self) -> None:
        while self._jobs:
            await asyncio.sleep(_TICK_SECONDS)
            await self._note()

    async def _note(self) -> None:
        """Write all that is due in one transaction, and forget the jobs whose end is noted."""
        now, jobs = time.monotonic(), dict(self._jobs)
        due = {key: job for key, job in jobs.items() if _is_due(job, now)}
        ended = [key for key, job in due.items() if job.task.done()]
        notes: dict[Place, str | None] = {}
        for (execution, topic), job in due.items():
            if job.outcome or not job.task.done():
                outcome = job.outcome.model_dump_json() if job.outcome else None
                notes[Place(execution, topic, str(job.attempt.number))] = outcome
        try:
            if notes:
                await self.scratch.write(notes)
        except Exception as error:  # The store's, or the user's codec's.
            if not self._has_warned:
                logger.warning("A stall may repeat work until this passes: %s", error)
            self._has_warned = True
            ended = [key for key in ended if now - (due[key].ended_at or now) > _KEPT_SECONDS]
        else:
            self._has_warned = self._has_warned and not notes
            for job in due.values():
                job.noted_at = now
        for key in ended:
            if self._jobs.get(key) is due[key]:
                del self._jobs[key]


def _is_due(job: _Job, now: float) -> bool:
    """Return whether it is time to write the job's sign of life, or its outcome, to the store."""
    if job.noted_at is None:
        # A job that replaces a lost one says so at once, in case that one was only frozen.
        is_replacement = job.attempt.facts.lost_workers > 0 and not job.task.done()
        return is_replacement or not job.is_awaited or now - job.started_at >= _NOTED_FROM_SECONDS
    return job.task.done() or now - job.noted_at >= job.attempt.beat_seconds / 4
