"""The failures with which a denial or a sub-run's ending stops a run."""

from goalward.protocol.events import Answered
from goalward.protocol.failure import ENDS_RUN, Failure
from goalward.protocol.status import OPEN_STATES, Request, Status


def denial(request: Request, answer: Answered, timeout: float | None) -> Failure:
    """Return the failure with which a denial or a time-out ends the run."""
    if answer.verdict == "timed out":
        message = f"nobody answered for {request.name} within {timeout or 0:g} s, which counts as a denial"
    else:
        who, why = f" by {answer.by}" if answer.by else "", f" ({answer.note})" if answer.note else ""
        message = f"{request.name} was denied{who}{why}"
    is_unanswered = answer.verdict == "timed out" and request.kind == "question"
    return Failure(kind="denied", message=message, is_unanswered=is_unanswered)


def sub_run_failure(sub_run: str, status: Status, error: str) -> Failure:
    """Return the failure that a sub-run's caller gets. It ends the caller's run too if its cause is of that kind."""
    # One that was terminated has undone nothing, and could not say what it had done.
    is_unknown = (status.unsettled and status.cause != "changed_call") or status.state in OPEN_STATES
    cause = "unknown_outcome" if is_unknown else None if status.spares_parent else status.cause
    return Failure(
        kind=cause if cause in ENDS_RUN else "error",
        message=f"the sub-run {sub_run} ended: {error}",
        untrusted=status.untrusted,
        hook_notes=status.hook_notes,
    )
