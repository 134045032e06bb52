"""Why something did not work, as data."""

from typing import Literal

from goalward.protocol.hook_records import HookNotes
from goalward.protocol.record import Flag, Rare, Record
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Spend

FailureKind = Literal[
    "error",  # user code raised
    "timeout",
    "crash",  # it kept losing its worker
    "not_applied",
    "missing",  # no worker has the code, or the messages no longer fit it
    "invalid",  # bad input, arguments or output
    "model",
    "truncated",
    "refused",
    "turn_limit",
    "interrupted",
    "limit",
    "stuck",
    "budget",
    "tenant_limit",
    "denied",
    "unknown_outcome",
    "changed_call",  # a new side effect, while an earlier one was not asked for again
    "blocked",  # by a hook
    "cancelled",
]

ModelFault = Literal["outage", "replies", "overflow"]
"""A model is to blame: its fault may pass, as a 503 does; its replies never fitted; or a request was too long."""

OUT_OF_MONEY: tuple[FailureKind, ...] = ("budget", "tenant_limit")
ENDS_RUN: frozenset[FailureKind] = frozenset({*OUT_OF_MONEY, "denied", "unknown_outcome", "changed_call", "blocked"})
"""No action can catch these and no supervision can plan around them."""
OUTAGE_MAY_BE_OVER = "the model's outage may be over"
"""The reason of the plan that a run makes after it has outwaited a model."""
UNUSABLE_RESULT = "its result cannot be used: "
"""How the failure of a side effect begins whose function has returned."""


class Tries(Record):
    """The attempts that an action or a call took."""

    count: int = 1
    """How many attempts there were, counting the last."""
    errors: tuple[str, ...] = ()
    """The errors of the attempts before the last."""


class Failure(Record):
    """Why an action or a call did not work."""

    kind: FailureKind
    """The category, such as "error" if the user's code raised, "timeout" or "budget"."""
    message: str
    where: str | None = None
    """The line of the user's code that raised."""
    tries: Tries = Tries()
    spend: Spend = Spend()
    """What the failed attempts have cost."""
    model_fault: ModelFault | None = None
    """Set if a model is to blame: "outage" for a fault that may pass, "replies" if its answers never fitted."""
    model: Rare[str] = None
    """For a request to a model, the one that was asked."""
    is_unanswered: Flag = False
    """Whether this denial is only a question's time-out, and so nobody's decision."""
    untrusted: Sources = ()
    """The sources of untrusted text that the message may quote."""
    hook_notes: HookNotes = ()
    """What hooks have done to the work that failed."""


class FailureError(Exception):
    """Carries a Failure through Goalward's own code."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


CANCELLED = Failure(kind="cancelled", message="the run was cancelled")
STOPPED = Failure(kind="cancelled", message="the run was stopped")
"""Ends a run as a cancel does, but nothing is undone."""
NOT_NEEDED = Failure(kind="cancelled", message="it is no longer needed")
"""Stops a step or an item while its run goes on."""


def may_have_happened(what: str, key: str | None) -> str:
    """Say that an outcome is unknown. `key` is None where the outside system takes none."""
    for_key = f" for the idempotency key {key}" if key else ""
    return f"the outcome of {what} is unknown: it may have happened, so check the outside system{for_key}"


def has_happened(what: str, failure: Failure) -> str | None:
    """Say that a side effect has happened although it failed, or return None if that is not so."""
    if not failure.message.startswith(UNUSABLE_RESULT):
        return None
    return f"{what} has happened and was not undone, but {failure.message}"


def failed(kind: FailureKind, message: str) -> FailureError:
    return FailureError(Failure(kind=kind, message=message))


OUTAGE_CODE = "model_outage"
"""The `code` of an error of `ctx.openai()` that the run may outwait."""
