"""Puts durations on the events that end steps. The live workflow and the history reader both ask here."""

from collections.abc import Iterable
from datetime import datetime

from goalward.core.copying import with_fields
from goalward.protocol import events

StepStart = tuple[int, int | None, datetime]
"""A step's number, its item if any, and when it began."""


class StepClock:
    """Remembers when each open step began. Give it every event of a run, in order."""

    def __init__(self, open_steps: Iterable[StepStart] = ()) -> None:
        self._began = {(step, item): at for step, item, at in open_steps}

    def timed(self, event: events.Event) -> events.Event:
        """Return the event, with its `duration_seconds` if it ends a step or an item."""
        if isinstance(event, events.ActionStarted):
            self._began[event.step, event.item] = event.at
        if not isinstance(event, events.ActionCompleted | events.ActionFailed):
            return event
        began = self._began.pop((event.step, event.item), None)
        return with_fields(event, duration_seconds=(event.at - began).total_seconds()) if began else event

    def starts_of(self, steps: Iterable[int]) -> tuple[StepStart, ...]:
        """Return when these steps began, for the execution that goes on with them."""
        wanted = set(steps)
        return tuple((step, item, at) for (step, item), at in self._began.items() if step in wanted)
