"""One attempt at an activity: its heartbeat, and whether a failure is tried again.

Temporal counts every attempt alike. The heartbeat carries a tally from one attempt to the next, which
tells failures from lost workers, so that only failures spend supervision.
"""

import asyncio
import contextlib
import contextvars
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from goalward._sdk.errors import PlainError
from goalward.limits import MAX_LOST_ATTEMPTS, MAX_PASSES
from goalward.records.base import pack
from goalward.records.failure import Failure, FailureKind, Tries
from goalward.records.usage import Spend
from goalward.records.work import AnyWork, BodyWork, EffectWork, Progress
from goalward.secrets import scrub
from goalward.text.display import one_line
from goalward.text.model_output import without_thinking
from goalward.text.unicode import clean

BEAT_SECONDS = 1.25
_TEXT_SECONDS = 0.15
_PASS_SECONDS = 0.1
_HAND_BACK_SECONDS = 0.3
_TEXT_SHOWN = 16_000


class CodeNotOnWorker(Exception):
    """This worker lacks the code. In a rolling deploy, another may have it."""


class AttemptFailed(Exception):
    def __init__(
        self,
        kind: FailureKind,
        message: str,
        *,
        retryable: bool = False,
        wait: float | None = None,
        where: str | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.retryable, self.wait, self.where = kind, retryable, wait, where


class Attempt:
    def __init__(self, work: AnyWork) -> None:
        self.info = activity.info()
        self.agent = self.info.workflow_type or ""
        self.begun = False
        """Whether the user's function has been called, so that its effect may have happened."""
        self.handed_back = False
        self.context = contextvars.copy_context()
        """Heartbeats need it, also when another thread asks for one."""
        details = self.info.heartbeat_details
        self.progress = Progress.model_validate({**details[0], "text": ""}) if details else Progress()
        self._work = work
        self._was_set_aside = isinstance(work, BodyWork) and work.round > 0
        self._lost = self.info.attempt - 1 - self.progress.failures - self.progress.passes
        self._pieces: list[str] = []
        self._loop = asyncio.get_running_loop()
        self._timer = None if self.info.is_local else self._loop.call_later(BEAT_SECONDS, self._beat)
        if details and details[0].get("text"):
            self._send()

    @property
    def tries(self) -> Tries:
        progress = self.progress
        return Tries(count=self.info.attempt - progress.passes + progress.restarts, errors=progress.errors)

    @property
    def text(self) -> str:
        """What a model has written so far."""
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def is_repeat(self) -> bool:
        return self.info.attempt > 1 or self._was_set_aside

    @property
    def may_pass(self) -> bool:
        return self.progress.passes < MAX_PASSES - 1

    def check_not_blamed(self) -> None:
        if self._lost >= MAX_LOST_ATTEMPTS:
            raise AttemptFailed("crash", f"its worker died or stalled {self._lost} times while running it")

    def show(self, text: str) -> None:
        """Put a model's text into the heartbeat, where it can be watched without growing history."""
        self._pieces.append(text)
        if self._timer and self._timer.when() > self._loop.time() + _TEXT_SECONDS:
            self._timer.cancel()
            self._timer = self._loop.call_later(_TEXT_SECONDS, self._beat)

    def charge(self, spend: Spend) -> Spend:
        total = spend if self.progress.spend is None else self.progress.spend + spend
        self._update(spend=total)
        return total

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def passed(self, message: str) -> ApplicationError:
        if not self.may_pass:
            return self.failed(AttemptFailed("missing", message))
        self._update(passes=self.progress.passes + 1)
        if self.begun:
            self._update(unknown=True, restarts=self.progress.restarts + 1, errors=self._errors_with(message))
        self._send()
        wait = _HAND_BACK_SECONDS if self.handed_back else _PASS_SECONDS
        return self._error(Failure(kind="missing", message=message), final=False, wait=wait)

    def failed(self, setback: AttemptFailed) -> ApplicationError:
        work, progress = self._work, self.progress
        message = one_line(scrub(str(setback)), 2000)
        kind, retryable = setback.kind, setback.retryable
        unknown = progress.unknown or self._lost > 0 or self._was_set_aside or (self.begun and kind != "not_applied")
        if isinstance(work, EffectWork) and work.side_effect:
            # "Not applied" speaks for this attempt alone: an earlier one may still have happened.
            retryable = retryable and (unknown or work.retry_not_applied)
            kind = "unknown_outcome" if unknown else kind
        failure = Failure(
            kind=kind, message=message, where=setback.where, tries=self.tries, spend=progress.spend or Spend()
        )
        final = not retryable or progress.failures + 1 >= work.retry.attempts
        if not final:
            self._update(errors=self._errors_with(message), failures=progress.failures + 1, unknown=unknown)
            self._send()
        elif kind == "model" and progress.failures:
            failure = failure.model_copy(update={"message": f"{message} ({progress.failures + 1} attempts)"})
        return self._error(failure, final, setback.wait)

    def _errors_with(self, message: str) -> tuple[str, ...]:
        return (*self.progress.errors[-9:], one_line(message, 300))

    def _error(self, failure: Failure, final: bool, wait: float | None) -> ApplicationError:
        return PlainError(
            failure.message,
            pack(failure),
            type=failure.kind,
            non_retryable=final,
            next_retry_delay=timedelta(seconds=wait) if wait and not final else None,
            # The run reports it; the SDK would log our own traceback beside that.
            category=ApplicationErrorCategory.BENIGN,
        )

    def _update(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def _beat(self) -> None:
        self._send(without_thinking(clean(self.text))[-_TEXT_SHOWN:])
        self._timer = self._loop.call_later(BEAT_SECONDS, self._beat)

    def _send(self, text: str = "") -> None:
        if not self.info.is_local:
            with contextlib.suppress(asyncio.QueueFull):
                activity.heartbeat(pack(self.progress.model_copy(update={"text": text})))
