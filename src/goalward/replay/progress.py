"""How far one replay has come: what it has asked that the recording lacks, and whether it can go on.

Where steps overlap, or the recorded run was cut short, a request with no answer need not be a difference. The replay
may only have come further with one branch before another ends the run. Such a request waits, and counts only if
nothing else happens any more.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from goalward.core.errors import GoalwardError
from goalward.observe.trace import Trace
from goalward.replay.recording import Place

_LOOK_SECONDS = 0.05
_SECONDS_FOR_OTHER_BRANCHES = 1
_SECONDS_FOR_AN_ENDING = 8
"""An activity hears of its cancel with its next heartbeat."""
_SECONDS_FOR_ANYTHING = 120


@dataclass
class Miss:
    """A request that the recording does not answer."""

    place: Place
    text: str | None
    """None if the recorded run made it too, and never got its answer."""
    counts: bool
    """Whether it is a difference from the recording, and not just a matter of timing."""
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


def is_cut_short(trace: Trace) -> bool:
    """Return whether it was cancelled or terminated, which no replay brings about."""
    return trace.status in ("cancelled", "stopped") or (trace.status == "failed" and trace.declared is None)


class Progress:
    """Tracks one replay's misses, and tells when it is stuck.

    The worker's loop and the replay's own both use it, so it holds only plain values and is polled.
    """

    def __init__(self, recorded: Trace, is_live: bool) -> None:
        self.misses: list[Miss] = []
        self.stopped_by: str | None = None
        """Why the replay cannot go on."""
        self.is_over = False
        self._is_live, self._is_cut_short = is_live, is_cut_short(recorded)
        traces = recorded.with_sub_runs
        steps = [step for trace in traces for step in trace.steps_and_items]
        self._has_branches = any(t.max_parallel > 1 for t in traces) or any(
            s.items or len(s.sub_runs) > 1 for s in steps
        )
        was_interrupted = any(s.status == "interrupted" or any(c.interrupted for c in s.calls) for s in steps)
        has_failure = any(step.status == "failed" for step in steps) or recorded.status != "completed"
        may_discard = any(trace.max_parallel > 1 for trace in traces)
        self._depends_on_timing = (
            self._is_cut_short or was_interrupted or may_discard or (self._has_branches and has_failure)
        )
        self._working: list[Callable[[], bool]] = []
        self._waiting: list[Miss] = []
        self._last_activity_at = time.monotonic()

    @property
    def has_diverged(self) -> bool:
        """Whether any miss so far counts as a difference."""
        return any(miss.counts for miss in self.misses)

    def note_activity(self) -> None:
        """Note that the replay has just done something, which restarts the wait of `until_stuck`."""
        self._last_activity_at = time.monotonic()

    @contextlib.contextmanager
    def working(self, is_waiting: Callable[[], bool]) -> Iterator[None]:
        """Count an activity as under way during the block, except while `is_waiting` returns True."""
        self._working.append(is_waiting)
        try:
            yield
        finally:
            self._working.remove(is_waiting)
            self.note_activity()

    async def may_go_on(self, place: Place, text: str | None, *, is_sure: bool, stops_live: str | None = None) -> bool:
        """Note a miss. Return True if a live replay may do the work for real, or else False once the replay is over.

        Args:
            place: Where the request was made.
            text: What is new about it.
            is_sure: Whether it is a difference however the timing falls.
            stops_live: Why even a live replay cannot go on from here, if it cannot.
        """
        counts = text is not None and (is_sure or not self._depends_on_timing or self.has_diverged)
        self.misses.append(miss := Miss(place, text, counts))
        self._waiting.append(miss)
        try:
            while not self.is_over:
                if self._is_live and self.has_diverged and (miss.counts or text is None) and not stops_live:
                    return True
                if miss.counts:
                    self.stopped_by = self.stopped_by or stops_live or "it differs from its recording"
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._waiting.remove(miss)
            self.note_activity()
        return False

    async def until_stuck(self) -> None:
        """Return once the replay can get no further. A live one first carries on with the requests that wait."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if not all(is_waiting() for is_waiting in list(self._working)):
                self.note_activity()
            quiet, waiting = time.monotonic() - self._last_activity_at, list(self._waiting)
            if self.stopped_by and (not self._has_branches or quiet > _SECONDS_FOR_OTHER_BRANCHES):
                return
            is_simple = self._is_cut_short and not self._has_branches
            if waiting and quiet > (_SECONDS_FOR_OTHER_BRANCHES if is_simple else _SECONDS_FOR_AN_ENDING):
                unsure = [miss for miss in waiting if miss.text is not None and not miss.counts]
                if self._is_cut_short or not unsure:
                    return
                for miss in unsure:
                    miss.counts = True
                self.note_activity()
            elif quiet > _SECONDS_FOR_ANYTHING:
                raise GoalwardError("Its replay came to a halt, with nothing to wait for.")
