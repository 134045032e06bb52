"""What a run returns. Its JSON is a stored format, so only add to it."""

from operator import not_
from typing import Any, Literal

from pydantic import Field

from goalward.protocol.record import Rare, Record
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Usage

RESULT_FORMAT = 1
Ending = Literal["completed", "stuck", "failed", "cancelled", "stopped", "blocked"]


def ending_of_error(type: str) -> Ending:
    """Return how a run has ended whose workflow has failed with an error of this type."""
    endings: dict[str, Ending] = {"Stuck": "stuck", "Stopped": "stopped", "Blocked": "blocked"}
    return endings.get(type, "failed")


class StepSummary(Record):
    """One step in a `Result`. A step that was interrupted counts as failed."""

    action: str
    status: Literal["completed", "failed", "undone"]
    error: Rare[str] = None


class Result(Record):
    """How a run ended, as `Run.result` returns it.

    A completed workflow returns this. For a stuck or failed one, it is the first detail of the workflow's error.
    """

    status: Ending
    agent: str
    goal: str | None = None
    """The name of the goal."""
    result: Any = None
    """The goal's message as JSON data, if the run completed."""
    result_type: str | None = None
    """The name of that message's class."""
    reason: Rare[str] = None
    """Why the run did not complete, or None if it did."""
    reply: Rare[str] = None
    """If a hook has blocked the run, the text of its `Blocked`. Unlike `reason`, it is meant for the run's user."""
    untrusted: Sources = ()
    """The sources of untrusted text that have gone into `result`, or that `reason` may quote."""
    steps: tuple[StepSummary, ...] = ()
    """The steps that the run took, in order."""
    steps_left_out: int = Field(default=0, exclude_if=not_)
    """How many of the first steps were left out of `steps` to keep it small. The trace has them all."""
    left_standing: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """In a completed run: the side effects that did not lead to the goal, and that were not undone."""
    usage: Usage = Usage()
    """The run's tokens and cost."""
    format: int = RESULT_FORMAT
    """The version of this JSON format."""
