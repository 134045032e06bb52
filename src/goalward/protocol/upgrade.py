"""How an open run is carried over from an older engine. docs/architecture.md describes the way."""

from pydantic import Field

from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.record import Record

CARRY_OVER_ACTIVITY = "carry over"
CARRY_OVER_REASON = "Carried over to a newer Goalward"
"""The reason of the reset, and of the termination of each sub-run."""


class CarriedOver(Record):
    """The result of the activity that folds the history of the execution which this one continues."""

    checkpoint: Checkpoint
    signals_folded: int = 0
    """How many of this execution's first signals the reset has copied from the source. The checkpoint has those."""
    sub_runs: dict[str, str] = Field(default_factory=dict)
    """By id, the first execution of each sub-run that the source had not seen end."""
