"""What carries a body's calls to its workflow."""

import asyncio
from abc import ABC, abstractmethod

from goalward.records.bridge import NewCall
from goalward.records.calls import CallResult


class CallChannel(ABC):
    """Sends one attempt's calls to its workflow and awaits their results. Use it on the worker's own loop only."""

    def __init__(self) -> None:
        self.set_aside = asyncio.Event()
        """Set once the body has only calls that wait long. Its activity then ends, which frees its slot."""
        self.seen = 0
        """The version of the step's journal that has arrived."""
        self.is_idle = False
        """Whether all the calls that have been sent wait for something slow, such as a person or a time."""

    @abstractmethod
    async def send(self, call: NewCall) -> CallResult:
        """Return the call's result. If the body is set aside first, this never returns."""

    @abstractmethod
    def close(self) -> None: ...
