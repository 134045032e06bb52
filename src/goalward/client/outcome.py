"""How a run ended: three classes, for use in a `match` statement."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from goalward.observe.trace import Trace
from goalward.protocol.usage import Usage


class _Ended:
    trace: Trace

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self.trace.run

    @property
    def status(self) -> str:
        """One of "completed", "stuck", "failed", "cancelled", "stopped" or "blocked"."""
        return self.trace.status

    @property
    def usage(self) -> Usage:
        """The run's tokens and cost."""
        return self.trace.usage


@dataclass(frozen=True)
class Completed(_Ended):
    """The run reached its goal.

    Attributes:
        result: The goal's message, or its JSON data where the agent's classes are not known.
        trace: All that the run did.
    """

    result: Any
    trace: Trace = field(repr=False)


class _Unfinished(_Ended):
    reason: str

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            why = f": {self.reason}" if name == "result" else "."
            raise AttributeError(f'A run that is {type(self).__name__} has no "{name}"{why}')


@dataclass(frozen=True)
class Stuck(_Unfinished):
    """No plan reaches the goal.

    Attributes:
        reason: Why, in one sentence.
        trace: All that the run did.
    """

    reason: str
    trace: Trace = field(repr=False)


@dataclass(frozen=True)
class Failed(_Unfinished):
    """The run failed, or was cancelled, stopped or blocked. `status` tells which.

    Attributes:
        reason: Why, in one sentence.
        trace: All that the run did.
    """

    reason: str
    trace: Trace = field(repr=False)


Outcome = Completed | Stuck | Failed
"""How a run ended: `Completed`, `Stuck` or `Failed`."""
