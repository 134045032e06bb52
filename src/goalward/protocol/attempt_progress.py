"""What one attempt at an activity leaves for the next."""

from goalward.protocol.effect_records import EffectNote
from goalward.protocol.failure import Failure
from goalward.protocol.record import Count, Flag, Record
from goalward.protocol.usage import Spend


class Progress(Record):
    """An activity's heartbeat. Temporal hands the last one to the next attempt."""

    errors: tuple[str, ...] = ()
    failures: int = 0
    passes: int = 0
    """How often a worker has put the activity back on its queue."""
    restarts: int = 0
    """How many of those came after the user's function had been called."""
    joins: int = 0
    """How many attempts Temporal gave up on whose work was not lost, since a later attempt took its outcome."""
    unknown: bool = False
    """Whether an earlier attempt may have had its effect."""
    spend: Spend | None = None
    estimated: int = 0
    """For how many lost attempts `spend` holds an estimate."""
    attempt: int = 0
    """The number of the attempt that wrote this."""
    is_sent: Flag = False
    """Whether a tool that may write has been called, and has not answered."""
    reply_room: Count = 0
    """The tokens to reserve for the reply, after an attempt that had too few."""
    is_running: bool = False
    """Whether that attempt was doing its work, as opposed to waiting to be let in or for a call."""
    crashes: int = 0
    """How many workers had died before that attempt while they were doing this work."""


class JobOutcome(Record):
    """How the work of one attempt ended. The store keeps it, in case Temporal has given up on that attempt."""

    result: str | None = None
    """The JSON of the activity's result."""
    failure: Failure | None = None
    retryable: bool = False
    wait: float | None = None
    began: bool = False
    """Whether the user's function was called."""
    spend: Spend | None = None
    applied: EffectNote | None = None
    """For a side effect that has returned: what its run is still to be told."""
