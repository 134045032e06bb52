"""What a run does when an action fails."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

MAX_SECONDS = 10 * 365 * 86400


@dataclass(frozen=True)
class Replan:
    """When an action fails, find the next-cheapest route to the goal. This is the default."""

    kind: Literal["replan"] = field(default="replan", kw_only=True, repr=False)


@dataclass(frozen=True)
class Retry:
    """When an action or a tool fails, try it again, doubling the wait each time.

    If the last attempt fails too, an action's run replans, and a tool's caller gets the error.

    Attributes:
        attempts: How often to try in all, counting the first time.
        backoff: Seconds before the second attempt.
    """

    attempts: int = 3
    backoff: float = 1.0
    kind: Literal["retry"] = field(default="retry", kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or not 1 <= self.attempts <= 10_000:
            raise ValueError(f"Retry needs 1 to 10,000 attempts, counting the first; got {self.attempts!r}")
        if not (math.isfinite(self.backoff) and 0 <= self.backoff <= MAX_SECONDS):
            raise ValueError(f"Retry needs a backoff of 0 seconds or more; got {self.backoff!r}")


@dataclass(frozen=True)
class Fail:
    """When an action fails, end the run as failed."""

    kind: Literal["fail"] = field(default="fail", kw_only=True, repr=False)


@dataclass(frozen=True)
class Escalate:
    """When an action fails, let the model choose between retrying, replanning and failing."""

    kind: Literal["escalate"] = field(default="escalate", kw_only=True, repr=False)


Supervision = Annotated[Replan | Retry | Fail | Escalate, Field(discriminator="kind")]


def wait_after(retry: Retry, earlier_failures: int) -> float:
    """Return the seconds before the next attempt. They double with each failure, up to 32 times the first."""
    return max(retry.backoff, 0.001) * 2.0 ** min(earlier_failures, 5)


ONCE = Retry(1, backoff=0.1)
