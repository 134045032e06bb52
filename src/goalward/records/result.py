"""What a run returns. Its JSON is a stored format, so only add to it."""

from typing import Any, Literal

from pydantic import Field

from goalward.records.base import Record
from goalward.records.usage import Usage

RESULT_FORMAT = 1
Ending = Literal["completed", "stuck", "failed", "cancelled"]


class StepSummary(Record):
    action: str
    status: Literal["completed", "failed", "undone"]
    error: str | None = Field(default=None, exclude_if=lambda error: error is None)


class Result(Record):
    """What a completed workflow returns, and the first detail of a stuck or failed one's error."""

    status: Ending
    agent: str
    goal: str | None = None
    result: Any = None
    result_type: str | None = None
    reason: str | None = Field(default=None, exclude_if=lambda reason: reason is None)
    steps: tuple[StepSummary, ...] = ()
    steps_left_out: int = Field(default=0, exclude_if=lambda count: not count)
    """How many of the first steps are missing from `steps`, for its size. The trace has them all."""
    usage: Usage = Usage()
    format: int = RESULT_FORMAT
