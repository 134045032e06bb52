"""The lifecycle events of a run, and a listener that logs them."""

import logging

from goalward.records.events import (
    ActionCompleted,
    ActionFailed,
    ActionStarted,
    Answered,
    Delayed,
    Discarded,
    Escalated,
    Event,
    ItemsCounted,
    MessageReceived,
    ModelCalled,
    Planned,
    Replanned,
    RunEnded,
    RunStarted,
    Spent,
    SubRunEnded,
    SubRunStarted,
    TextDelta,
    TextReset,
    ToolCalled,
    Undone,
    Waiting,
)
from goalward.text.display import printable
from goalward.traces.describe import describe

__all__ = [
    "ActionCompleted",
    "ActionFailed",
    "ActionStarted",
    "Answered",
    "Delayed",
    "Discarded",
    "Escalated",
    "Event",
    "ItemsCounted",
    "MessageReceived",
    "ModelCalled",
    "Planned",
    "Replanned",
    "RunEnded",
    "RunStarted",
    "Spent",
    "SubRunEnded",
    "SubRunStarted",
    "TextDelta",
    "TextReset",
    "ToolCalled",
    "Undone",
    "Waiting",
    "log_event",
]


def log_event(event: Event) -> None:
    """Log an event as one line, at INFO, to the logger `goalward.events`. Pass this function in `listeners=`.

    Args:
        event: Any event of a run.
    """
    logging.getLogger("goalward.events").info("%s: %s", event.run, printable(" ".join(describe(event).split())))
