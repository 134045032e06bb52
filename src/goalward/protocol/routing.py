"""How work that one worker cannot do reaches one that can."""

from goalward.protocol.attempt_progress import Progress
from goalward.protocol.record import Rare, Record

REFERRED = "referred"
"""The type of the error with which a worker passes work on."""


class Routing(Record):
    """Where an activity's work has been offered so far."""

    refused_by: tuple[str, ...] = ()
    """The addresses of the workers that could not do it, or did not answer, since the last wait."""
    unable_code: tuple[str, ...] = ()
    """The marks of the versions of the code that could not do it."""
    untried_code: tuple[str, ...] = ()
    """The marks of other versions, which have not answered yet."""
    waited: float = 0
    """Seconds for which the run has waited for another worker to start."""
    is_awaited: bool = False
    """Whether its agent is known to have been served here, so that the run waits for as long as it takes."""
    progress: Progress = Progress()
    """From the attempts so far."""


class Referral(Record):
    """A worker's answer that it cannot do the work. It is the second detail of the activity's error."""

    routing: Routing
    to: str | None
    """The address of a worker to ask next, or None to wait for one."""
    reason: str
    is_parked: Rare[bool] = None
    """Whether the run was stopped with Ctrl-C, so that the work waits until somebody resumes it."""
