"""Decides whether an activity is tried again, and what its failure says. Pure: no Temporal calls.

Temporal counts every attempt alike. The heartbeat carries a `Progress` from one attempt to the next, which tells
failures from lost workers and requeues, so that only failures spend supervision.
"""

from dataclasses import dataclass

from goalward.limits import MAX_REQUEUES
from goalward.records.failure import Failure, FailureKind, Tries
from goalward.records.usage import Spend
from goalward.records.work import AnyWork, BodyWork, EffectWork, Progress
from goalward.secrets import scrub
from goalward.text.display import one_line


class CodeNotOnWorker(Exception):
    """This worker lacks the code or data that the work needs. In a rolling deploy, another may have it."""


class AttemptFailed(Exception):
    """The attempt failed. `wait` is the seconds before the next one, and `where` the user's line that raised."""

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


@dataclass(frozen=True)
class AttemptFacts:
    work: AnyWork
    number: int
    """Temporal's count, from 1."""
    progress: Progress
    began: bool = False
    """Whether this attempt has called the user's function, so that its effect may have happened."""

    @property
    def lost_workers(self) -> int:
        """How many earlier attempts ended without a word."""
        return self.number - 1 - self.progress.failures - self.progress.passes

    @property
    def was_set_aside(self) -> bool:
        return isinstance(self.work, BodyWork) and self.work.round > 0

    @property
    def may_requeue(self) -> bool:
        return self.progress.passes < MAX_REQUEUES - 1

    @property
    def tries(self) -> Tries:
        """The attempts that a trace shows. One that was requeued before the user's function ran is none."""
        progress = self.progress
        return Tries(count=self.number - progress.passes + progress.restarts, errors=progress.errors)


def after_requeue(facts: AttemptFacts, reason: str) -> Progress:
    """Return the progress for the next attempt, when this one is put back on its queue."""
    progress = facts.progress
    cut_off = {"unknown": True, "restarts": progress.restarts + 1, "errors": errors_with(progress, reason)}
    return progress.model_copy(update={"passes": progress.passes + 1, **(cut_off if facts.began else {})})


def after_failure(facts: AttemptFacts, error: AttemptFailed) -> tuple[Failure, Progress | None]:
    """Return the failure to report, and the progress for the next attempt or None if there is to be none."""
    work, progress = facts.work, facts.progress
    message, kind, retryable = one_line(scrub(str(error)), 2000), error.kind, error.retryable
    # "Not applied" speaks for this attempt alone: an earlier one may still have happened.
    unknown = (
        progress.unknown or facts.lost_workers > 0 or facts.was_set_aside or (facts.began and kind != "not_applied")
    )
    if isinstance(work, EffectWork) and work.side_effect:
        retryable = retryable and (unknown or work.retry_not_applied)
        kind = "unknown_outcome" if unknown else kind
    failures = progress.failures + 1
    is_final = not retryable or failures >= work.retry.attempts
    counted = f"{message} ({failures} attempts)" if is_final and kind == "model" and failures > 1 else message
    failure = Failure(kind=kind, message=counted, where=error.where, tries=facts.tries, spend=progress.spend or Spend())
    changes = {"errors": errors_with(progress, message), "failures": failures, "unknown": unknown}
    return failure, None if is_final else progress.model_copy(update=changes)


def errors_with(progress: Progress, message: str) -> tuple[str, ...]:
    """Return the last ten errors, this one included."""
    return (*progress.errors[-9:], one_line(message, 300))
