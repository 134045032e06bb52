"""One attempt at an activity: its heartbeat, and the error with which it ends."""

import asyncio
import contextlib
import contextvars
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from goalward._sdk.errors import PlainError
from goalward.activities.attempt_rules import AttemptFacts, AttemptFailed, after_failure, after_requeue, errors_with
from goalward.limits import MAX_LOST_ATTEMPTS
from goalward.records.base import pack
from goalward.records.failure import Failure
from goalward.records.usage import Spend
from goalward.records.work import AnyWork, Progress
from goalward.text.model_output import without_thinking
from goalward.text.unicode import clean

BEAT_SECONDS = 1.25
_TEXT_SECONDS = 0.15
_REQUEUE_SECONDS = 0.1
_HAND_BACK_SECONDS = 0.3
_TEXT_SHOWN = 16_000


class Attempt:
    """Sends heartbeats from when it is made until `close`."""

    def __init__(self, work: AnyWork) -> None:
        self.work = work
        self.info = activity.info()
        self.agent = self.info.workflow_type or ""
        self.began = False
        """Whether the user's function has been called, so that its effect may have happened."""
        self.handed_back = False
        """Whether its worker is stopping, and has cancelled it for another to take up."""
        self.waits_for: str | None = None
        """A trouble that the attempt is outwaiting. It is shown as the activity's last error."""
        self.context = contextvars.copy_context()
        """Heartbeats need it, also when another thread asks for one."""
        details = self.info.heartbeat_details
        self.progress = Progress.model_validate({**details[0], "text": ""}) if details else Progress()
        self._pieces: list[str] = []
        self._loop = asyncio.get_running_loop()
        self._timer = None if self.info.is_local else self._loop.call_later(BEAT_SECONDS, self._beat)
        if details and details[0].get("text"):  # Or watchers would go on seeing the last attempt's text.
            self._send(self.progress)

    @property
    def facts(self) -> AttemptFacts:
        return AttemptFacts(self.work, self.info.attempt, self.progress, self.began)

    @property
    def text(self) -> str:
        """What a model has written so far."""
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def is_repeat(self) -> bool:
        """Whether this work may have run before."""
        return self.info.attempt > 1 or self.facts.was_set_aside

    def check_not_blamed(self) -> None:
        """Raise AttemptFailed if the work has lost so many workers that it is probably what kills them."""
        if (lost := self.facts.lost_workers) >= MAX_LOST_ATTEMPTS:
            raise AttemptFailed("crash", f"its worker died or stalled {lost} times while running it")

    def show(self, text: str) -> None:
        """Put a piece of a model's text into the heartbeat, where it can be watched without growing history."""
        self._pieces.append(text)
        if self._timer and self._timer.when() > self._loop.time() + _TEXT_SECONDS:
            self._timer.cancel()
            self._timer = self._loop.call_later(_TEXT_SECONDS, self._beat)

    def charge(self, spend: Spend) -> Spend:
        """Add to what the activity has spent, and return the total over all its attempts."""
        total = spend if self.progress.spend is None else self.progress.spend + spend
        self.progress = self.progress.model_copy(update={"spend": total})
        return total

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def requeue(self, reason: str) -> ApplicationError:
        """Return the error that puts the work back on its queue, at no cost to its supervision."""
        if not self.facts.may_requeue:
            return self.fail(AttemptFailed("missing", reason))
        self._send(after_requeue(self.facts, reason))
        wait = _HAND_BACK_SECONDS if self.handed_back else _REQUEUE_SECONDS
        return _temporal_error(Failure(kind="missing", message=reason), final=False, wait=wait)

    def fail(self, error: AttemptFailed) -> ApplicationError:
        """Return the error that reports this failure, and tells Temporal whether to try again."""
        failure, for_next_attempt = after_failure(self.facts, error)
        if for_next_attempt:
            self._send(for_next_attempt)
        return _temporal_error(failure, final=for_next_attempt is None, wait=error.wait)

    def _beat(self) -> None:
        errors = errors_with(self.progress, self.waits_for) if self.waits_for else self.progress.errors
        text = without_thinking(clean(self.text))[-_TEXT_SHOWN:]
        self._send(self.progress.model_copy(update={"text": text, "errors": errors}))
        self._timer = self._loop.call_later(BEAT_SECONDS, self._beat)

    def _send(self, progress: Progress) -> None:
        if not self.info.is_local:
            with contextlib.suppress(asyncio.QueueFull):
                activity.heartbeat(pack(progress))


def _temporal_error(failure: Failure, final: bool, wait: float | None) -> ApplicationError:
    return PlainError(
        failure.message,
        pack(failure),
        type=failure.kind,
        non_retryable=final,
        next_retry_delay=timedelta(seconds=wait) if wait and not final else None,
        # The run reports it; the SDK would log our own traceback beside that.
        category=ApplicationErrorCategory.BENIGN,
    )
