"""One attempt at an activity: its heartbeat, and the error with which it ends."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from goalward._sdk.temporal_errors import PlainError
from goalward.activities.attempt_rules import (
    AttemptFacts,
    AttemptFailed,
    AttemptIsStale,
    after_failure,
    after_requeue,
    backoff,
    errors_with,
)
from goalward.activities.heartbeats import beat_directly
from goalward.activities.playback_interface import Playback
from goalward.authoring.tools.plain_calls import RunningCode, running_code
from goalward.core.copying import with_fields
from goalward.core.limits import HEARTBEAT_TIMEOUT, MAX_REPLY_BYTES
from goalward.protocol.attempt_progress import Progress
from goalward.protocol.base_work import EffectWork, WorkResult
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import HookNote, has_method
from goalward.protocol.record import pack
from goalward.protocol.references import Summary
from goalward.protocol.routing import REFERRED, Referral
from goalward.protocol.untrusted import GrowingMark, joined
from goalward.protocol.usage import Spend
from goalward.protocol.work import AnyWork

Stamped = TypeVar("Stamped", bound=WorkResult | Failure)
_BEAT_SHARE = 0.6
"""The time between two heartbeats, as a fraction of their time-out. Temporal Cloud bills each one."""
_REQUEUE_SECONDS = 0.1
_SOON_SECONDS = (0.1, 0.4, 1)
_HAND_BACK_SECONDS = 0.3


class Attempt:
    """The state of one attempt at an activity. It sends heartbeats from when it is made until `close`."""

    def __init__(self, work: AnyWork, client: Client) -> None:
        self.work = work
        self.info = info = activity.info()
        self.agent = info.workflow_type or ""
        self.execution = info.workflow_run_id or ""
        self.timeout = info.heartbeat_timeout.total_seconds() if info.heartbeat_timeout else HEARTBEAT_TIMEOUT
        """The seconds without a heartbeat after which Temporal gives this attempt up."""
        self.beat_seconds = self.timeout * _BEAT_SHARE
        self.began = False
        """Whether the user's function has been called, so that its effect may have happened."""
        self.handed_back = False
        """Whether its worker is stopping, and has cancelled it for another to take up."""
        self.is_unwanted = False
        """Whether its work was cancelled after Temporal had given it up, so that nobody may take its outcome."""
        self.is_over = False
        """Whether its work has ended. A thread that has not called the user's function yet must not do so now."""
        self.applied: EffectNote | None = None
        """The note to send to the run, set once its side effect has returned."""
        self.reporting_since: float | None = None
        """When it began to report a side effect that has returned, by `time.monotonic`."""
        self.waits = 0
        """How many `waiting` blocks it is in. A worker's death meanwhile is not blamed on it."""
        self.model: str | None = None
        """The id of the model that it has asked, which a failure names."""
        self.cut_off_text = ""
        """What a model had written in the last attempt, if that was lost."""
        self.attachments: dict[str, Summary] = {}
        """Where the store has the attachments that it has met, by their hashes."""
        self.mark = GrowingMark(work.untrusted)
        """That of all that its work has been given and has read."""
        self.hook_notes: tuple[HookNote, ...] = ()
        self.playback: Playback | None = None
        """Set if its run is a replay."""
        self._context = contextvars.copy_context()
        carried, details = work.routing.progress if work.routing else Progress(), info.heartbeat_details
        self.number = carried.attempt + info.attempt
        left = Progress.model_validate(details[0]) if details else carried
        self._crashes_before = left.crashes
        crashes = AttemptFacts(work, self.number, left).crashes
        self.progress = with_fields(left, attempt=self.number, is_running=False, crashes=crashes)
        self._client = client
        self._pieces: list[str] = []
        self._shown = 0
        self.stopped_io: list[str] | None = None
        """Set for an action in a replay that may do no I/O of its own: what it has tried."""
        self._waits_for: str | None = None
        self._confirmed_at = time.monotonic() - abs((datetime.now(UTC) - info.started_time).total_seconds())
        self._loop = asyncio.get_running_loop()
        self._timer = None if info.is_local else self._loop.call_later(self.beat_seconds, self._beat)

    @property
    def facts(self) -> AttemptFacts:
        return AttemptFacts(self.work, self.number, self.progress, self.began)

    @property
    def text(self) -> str:
        """What a model has written so far."""
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def is_repeat(self) -> bool:
        """Whether this work may have run before."""
        return self.number > 1 or self.work.routing is not None or self.facts.was_set_aside

    def show(self, text: str) -> None:
        """Add a piece to the text that people can watch, unless that is longer than any reply that is taken."""
        self._shown += len(text)
        if self._shown <= MAX_REPLY_BYTES:
            self._pieces.append(text)

    def note(self, **changes: object) -> None:
        """Change the progress. The next heartbeat takes it to Temporal."""
        self.progress = self.progress.model_copy(update=changes)

    def watch_plain_calls(self, cleared_for: Collection[str] = ()) -> None:
        """Put the tools that users' code calls as plain functions under this attempt's guards. Call it in that code."""
        is_effect, hooked = (
            isinstance(self.work, EffectWork) and self.work.side_effect,
            has_method(self.work.hooks, "before_tool"),
        )
        running_code.set(RunningCode(self.mark, cleared_for, is_effect, hooked))

    def note_hook(self, note: HookNote) -> None:
        """Note what a hook has done. A live replay runs it twice, and that counts once."""
        self.hook_notes = (*(one for one in self.hook_notes if one != note), note)

    def stamped(self, outcome: Stamped) -> Stamped:
        """Return a result or a failure with this attempt's mark, and with what its hooks have done."""
        if not (self.hook_notes or self.mark.sources):
            return outcome
        notes = self.hook_notes or outcome.hook_notes
        return with_fields(outcome, untrusted=joined(self.mark.sources, outcome.untrusted), hook_notes=notes)

    def note_join(self) -> None:
        """Note that the attempt before this one was not lost after all, as this one has taken its outcome."""
        self.note(joins=self.progress.joins + 1, crashes=self._crashes_before)

    def begin(self) -> None:
        """Note that the user's function is being called, from any thread, or raise AttemptIsStale if it is too late."""
        self.began = True
        if self.is_over:
            raise AttemptIsStale

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the attempt as waiting, such as for a call's result, and not as running code of its own."""
        self.waits += 1
        try:
            yield
        finally:
            self.waits -= 1

    def wait_for(self, trouble: str | None) -> None:
        """Show what the attempt is waiting for as the activity's last error. None clears it."""
        is_news, self._waits_for = bool(trouble) and not self._waits_for, trouble
        if is_news:
            self._send(self._heartbeat())

    def charge(self, spend: Spend) -> Spend:
        """Add to what the activity has spent, and return the total over all its attempts."""
        total = spend if self.progress.spend is None else self.progress.spend + spend
        self.note(spend=total)
        return total

    async def confirm(self) -> None:
        """Return once Temporal has just said that this attempt is current, or raise AttemptIsStale.

        The heartbeat that asks is recorded by then. A worker that was frozen starts the tasks that it had been sent,
        though others may long have done them.
        """
        while not self.info.is_local:
            asked = time.monotonic()
            is_current = await beat_directly(self._client, self.info, self._heartbeat())
            if is_current is False:
                raise AttemptIsStale
            if is_current and time.monotonic() - asked < self.timeout / 2:
                self._confirmed_at = asked
                return
            await asyncio.sleep(0.2)

    async def confirm_if_late(self) -> None:
        """As `confirm`, but at no cost while Temporal cannot have given this attempt up yet."""
        if time.monotonic() - self._confirmed_at > self.timeout / 2:
            await self.confirm()

    def beat_soon(self) -> None:
        """Send a few heartbeats within the next second."""

        def beat() -> None:
            if self._timer:
                self._send(self._heartbeat())

        for seconds in _SOON_SECONDS:
            self._loop.call_later(seconds, beat)

    def close(self) -> None:
        """Stop sending heartbeats."""
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def requeue(self, reason: str, seconds: float = _REQUEUE_SECONDS) -> ApplicationError:
        """Return the error that puts the work back on its queue, at no cost to its supervision."""
        self._send(after_requeue(self.facts, reason))
        wait = _HAND_BACK_SECONDS if self.handed_back else seconds
        return _temporal_error(Failure(kind="missing", message=reason), final=False, wait=wait)

    def refer(self, referral: Referral) -> ApplicationError:
        """Return the error on which the workflow offers the work elsewhere."""
        details = pack(Failure(kind="missing", message=referral.reason)), pack(referral)
        benign = ApplicationErrorCategory.BENIGN
        return PlainError(referral.reason, *details, type=REFERRED, non_retryable=True, category=benign)

    def fail(self, error: AttemptFailed) -> ApplicationError:
        """Return the error that reports this failure, and tells Temporal whether and when to try again."""
        failure, for_next_attempt = after_failure(self.facts, error)
        if for_next_attempt:
            self._send(for_next_attempt)
        is_skipped = self.playback and error.kind != "model"  # In a replay, only a real model needs time to recover.
        wait = _REQUEUE_SECONDS if is_skipped else error.wait or backoff(self.facts)
        return _temporal_error(
            self.stamped(with_fields(failure, model=self.model)), final=for_next_attempt is None, wait=wait
        )

    def _heartbeat(self) -> Progress:
        """Return the progress to send now, with what the attempt is waiting for."""
        progress = self.progress
        errors = errors_with(progress, self._waits_for) if self._waits_for else progress.errors
        is_running = progress.is_running and not self.waits and not self._waits_for
        return with_fields(progress, errors=errors, is_running=is_running)

    def _beat(self) -> None:
        self._send(self._heartbeat())
        self._timer = self._loop.call_later(self.beat_seconds, self._beat)

    def _send(self, progress: Progress) -> None:
        if not self.info.is_local:
            with contextlib.suppress(asyncio.QueueFull):
                self._context.copy().run(activity.heartbeat, pack(progress))


def _temporal_error(failure: Failure, final: bool, wait: float) -> ApplicationError:
    return PlainError(
        failure.message,
        pack(failure),
        type=failure.kind,
        non_retryable=final,
        next_retry_delay=None if final else timedelta(seconds=wait),
        # The run reports it; the SDK would log our own traceback beside that.
        category=ApplicationErrorCategory.BENIGN,
    )
