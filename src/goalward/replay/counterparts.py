"""Tells which recorded sub-run each sub-run of a replay stands for."""

from collections import defaultdict

from goalward.observe.trace import Trace
from goalward.protocol.events import SubRunStarted

_Siblings = defaultdict[tuple[str, str], list[str]]
"""The ids of sub-runs in the order of their starts, by their parent's id and their agent."""


class Counterparts:
    """Pairs sub-runs by their ids, and the rest in the order of their starts.

    A sub-run with another input has another id. If its requests are like those of its siblings, as when `ignore` masks
    what tells them apart, it would get the recorded answers of whichever sibling it has outrun.
    """

    def __init__(self, recorded: Trace) -> None:
        self._recorded_ids = {trace.run for trace in recorded.with_sub_runs}
        self._recorded: _Siblings = defaultdict(list)
        self._replayed: _Siblings = defaultdict(list)
        self._starts: dict[str, SubRunStarted] = {}
        for trace in recorded.with_sub_runs:
            for one in (one for step in trace.steps_and_items for one in step.sub_runs):
                self._recorded[trace.run, one.agent].append(one.run)

    def note_start(self, event: SubRunStarted) -> None:
        if event.sub_run not in self._starts:  # A listener can hear it twice, and a retry starts it again.
            self._replayed[event.run, event.agent].append(event.sub_run)
            self._starts[event.sub_run] = event

    def of(self, run: str) -> str:
        """Return the id of the recorded run that this one stands for, or its own if there is none."""
        if run in self._recorded_ids or (start := self._starts.get(run)) is None:
            return run
        old = (id for id in dict.fromkeys(self._recorded[self.of(start.run), start.agent]) if id not in self._starts)
        new = (id for id in self._replayed[start.run, start.agent] if id not in self._recorded_ids)
        return next((before for before, after in zip(old, new, strict=False) if after == run), run)
