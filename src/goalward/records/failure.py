"""Why something did not work, as data."""

from typing import Literal

from goalward.records.base import Record
from goalward.records.usage import Spend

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
    "denied",
    "unknown_outcome",
    "cancelled",
]

ModelFault = Literal["outage", "replies"]
"""A model is to blame: it has a fault that may pass, such as a 503, or its replies never fitted their type."""

ENDS_RUN: frozenset[FailureKind] = frozenset({"budget", "denied", "unknown_outcome"})
"""No action can catch these and no supervision can plan around them."""


class Tries(Record):
    count: int = 1
    errors: tuple[str, ...] = ()
    """What the earlier attempts said."""


class Failure(Record):
    kind: FailureKind
    message: str
    where: str | None = None
    """The line of the user's code that raised."""
    tries: Tries = Tries()
    spend: Spend = Spend()
    model_fault: ModelFault | None = None


class FailureError(Exception):
    """Carries a Failure through Goalward's own code."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def may_have_happened(what: str, key: str | None) -> str:
    """Say that an outcome is unknown. `key` is None where the outside system takes none."""
    for_key = f" for the idempotency key {key}" if key else ""
    return f"the outcome of {what} is unknown: it may have happened, so check the outside system{for_key}"


def failed(kind: FailureKind, message: str) -> FailureError:
    return FailureError(Failure(kind=kind, message=message))
