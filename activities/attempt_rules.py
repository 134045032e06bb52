"""Decides whether an activity is tried again, and what its failure says. Pure: no Temporal calls.

Temporal counts every attempt alike. The heartbeat carries a `Progress` from one attempt to the next, which tells
failures from lost workers and requeues, so that only failures spend supervision and lengthen the backoff.
"""

from dataclasses import dataclass

from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.protocol.attempt_progress import Progress
from goalward.protocol.base_work import EffectWork
from goalward.protocol.failure import Failure, FailureKind, ModelFault, Tries
from goalward.protocol.supervision import wait_after
from goalward.protocol.usage import Spend
from goalward.protocol.work import AnyWork

SUSPECT_FROM = 2
"""Work that has been under way at this many deaths of workers may be their cause."""


class CodeNotOnWorker(Exception):
    """This worker lacks the code or data that the work needs. In a rolling deploy, another may have it."""


class AgentNotOnWorker(CodeNotOnWorker):
    """This worker does not serve the agent at all. Another app on the same task queue may."""


class InputDoesNotFit(CodeNotOnWorker):
    """This worker's code refuses a run's input or options. Newer code on another worker may take them."""


class AttemptIsStale(Exception):
    """Temporal has given this attempt up, so it must have no effect."""


class MustWait(Exception):
    """The work has not begun, and is to go back on its queue for some seconds."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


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
        model_fault: ModelFault | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.retryable, self.wait, self.where, self.model_fault = kind, retryable, wait, where, model_fault


class RaisedBlocked(AttemptFailed):
    """Users' code has raised `Blocked`. Anywhere but in a hook, that is an ordinary error."""

    def __init__(self, text: str) -> None:
        super().__init__("error", f"Blocked: {text}")
        self.text = text


class CallUnanswered(AttemptFailed):
    """A tool's call was sent, and no answer came."""


@dataclass(frozen=True)
class AttemptFacts:
    """What the rules of this module know about one attempt."""

    work: AnyWork
    number: int
    """From 1, over all the workers that the work was offered to."""
    progress: Progress
    began: bool = False
    """Whether this attempt has called the user's function, so that its effect may have happened."""

    @property
    def lost_workers(self) -> int:
        """How many earlier attempts were lost: they reported nothing, and left no outcome for a later one to join."""
        progress = self.progress
        return max(0, self.number - 1 - progress.failures - progress.passes - progress.joins)

    @property
    def was_set_aside(self) -> bool:
        return isinstance(self.work, EffectWork) and self.work.round > 0

    @property
    def is_in_doubt(self) -> bool:
        """Whether an earlier attempt was cut off, or failed in a way that leaves its effect unknown."""
        earlier_rounds = isinstance(self.work, EffectWork) and self.work.in_doubt
        return self.progress.unknown or self.lost_workers > 0 or earlier_rounds

    @property
    def all_failures(self) -> int:
        """How often the work has failed, in a body's earlier rounds too."""
        return self.progress.failures + (self.work.earlier_failures if isinstance(self.work, EffectWork) else 0)

    @property
    def crashes(self) -> int:
        """How many workers have died while they were doing this work.

        An attempt that left no heartbeat counts only until the work is a suspect. From then on every attempt sends
        one before it starts, so one without was lost while it waited.
        """
        progress = self.progress
        known = progress.crashes + progress.is_running
        silent = min(self.number - 1 - progress.attempt, self.lost_workers)
        return known + max(0, min(silent, SUSPECT_FROM - known))

    @property
    def tries(self) -> Tries:
        """The attempts that a trace shows, which leave out those joined, or requeued before their function ran."""
        progress = self.progress
        return Tries(count=self.number - progress.passes + progress.restarts - progress.joins, errors=progress.errors)


def after_requeue(facts: AttemptFacts, reason: str) -> Progress:
    """Return the progress for the next attempt, when this one is put back on its queue or passed on."""
    progress = facts.progress
    cut_off = {"unknown": True, "restarts": progress.restarts + 1, "errors": errors_with(progress, reason)}
    changes = {"passes": progress.passes + 1, "is_running": False, **(cut_off if facts.began else {})}
    return progress.model_copy(update=changes)


def after_failure(facts: AttemptFacts, error: AttemptFailed) -> tuple[Failure, Progress | None]:
    """Return the failure to report, and the progress for the next attempt or None if there is to be none."""
    work, progress = facts.work, facts.progress
    message, kind, retryable = one_line(scrub(str(error)), 2000), error.kind, error.retryable
    # "Not applied" speaks for this attempt alone: an earlier one may still have happened.
    unknown = facts.is_in_doubt or ((facts.began or facts.was_set_aside) and kind != "not_applied")
    if isinstance(work, EffectWork) and work.side_effect:
        retryable = retryable and (unknown or work.retry_not_applied)
        kind = "unknown_outcome" if unknown else kind
    failures = progress.failures + 1
    is_final = not retryable or failures >= work.retry.attempts
    counted = f"{message} ({failures} attempts)" if is_final and kind == "model" and failures > 1 else message
    failure = Failure(
        kind=kind,
        message=counted,
        where=error.where,
        tries=facts.tries,
        spend=progress.spend or Spend(),
        model_fault=error.model_fault,
    )
    changes = {"errors": errors_with(progress, message), "failures": failures, "unknown": unknown, "is_running": False}
    return failure, None if is_final else progress.model_copy(update=changes)


def backoff(facts: AttemptFacts) -> float:
    """Return the seconds to wait if this attempt fails. They double with each failure."""
    return wait_after(facts.work.retry, facts.progress.failures)


def errors_with(progress: Progress, message: str) -> tuple[str, ...]:
    """Return the last ten errors, this one included."""
    return (*progress.errors[-9:], one_line(message, 300))
