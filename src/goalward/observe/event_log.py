"""A listener that logs events."""

import logging

from goalward.core.text.display import printable
from goalward.observe.describe import describe
from goalward.protocol.events import Event


def log_event(event: Event) -> None:
    """Log an event as one line, at INFO, to the logger `goalward.events`. Pass this function in `listeners=`.

    Args:
        event: Any event of a run.
    """
    logging.getLogger("goalward.events").info("%s: %s", event.run, printable(" ".join(describe(event).split())))
