"""Hands events to listeners. Each has a thread and a queue of its own, so none can harm a run or another."""

import asyncio
import inspect
import logging
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from goalward.core.secrets import scrub
from goalward.observe.event_log import log_event
from goalward.protocol.events import ActionCompleted, ActionStarted, Event
from goalward.store.large_values import LargeValues

Listener = Callable[[Event], Any]
"""A `def` or an `async def`."""

logger = logging.getLogger("goalward")
_BACKLOG = 10_000
_SHUTDOWN_SECONDS = 2


class Listeners:
    """Delivers events to the listeners, each on its own thread, while it is entered."""

    def __init__(self, listeners: Iterable[Listener], values: LargeValues | None = None) -> None:
        """With `values`, the references in each event are replaced by their values before a listener gets it."""
        self._queues: list[queue.SimpleQueue[Event | None]] = []
        self._threads: list[threading.Thread] = []
        self._warned = False
        for listener in listeners:
            self._queues.append(queue.SimpleQueue())
            self._threads.append(threading.Thread(target=_feed, args=(listener, self._queues[-1], values), daemon=True))

    async def __aenter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for backlog in self._queues:
            backlog.put(None)
        await asyncio.gather(*(asyncio.to_thread(thread.join, _SHUTDOWN_SECONDS) for thread in self._threads))

    def deliver(self, event: Event) -> None:
        """Queue the event for every listener. It may be called from any thread, and never blocks."""
        for backlog in self._queues:
            if backlog.qsize() < _BACKLOG:
                backlog.put(event.model_copy(deep=True))  # It shares its messages with the run.
            elif not self._warned:
                self._warned = True
                logger.warning("A listener is %d events behind, and misses events until it catches up.", _BACKLOG)


def _feed(listener: Listener, backlog: "queue.SimpleQueue[Event | None]", values: LargeValues | None) -> None:
    with asyncio.Runner() as runner:
        while (event := backlog.get()) is not None:
            try:
                if values and _reads_values(listener, event):
                    event = runner.run(values.get_event(event))
                if inspect.iscoroutine(result := listener(event)):
                    runner.run(result)
            except BaseException as error:
                logger.warning("The listener %s raised %s", getattr(listener, "__name__", listener), scrub(repr(error)))


def _reads_values(listener: Listener, event: Event) -> bool:
    """Return whether to load an event's large values for this listener.

    `log_event` shows no message for an action, and loading one beside the action can take 100 MiB.
    """
    return not (listener is log_event and isinstance(event, ActionStarted | ActionCompleted))
