"""What carries a body's calls to its workflow."""

import asyncio
from abc import ABC, abstractmethod

from goalward.records.bridge import NewCall
from goalward.records.calls import CallResult


class CallChannel(ABC):
    """It is used on the worker's own event loop alone."""

    def __init__(self) -> None:
        self.set_aside = asyncio.Event()
        """Set when the body's calls wait for people. Its activity then ends, which frees its slot."""
        self.seen = 0
        """The version of the step's journal that has arrived."""
        self.is_idle = False
        """Whether all the calls that have been sent wait for people."""

    @abstractmethod
    async def send(self, call: NewCall) -> CallResult:
        """Return the call's result. If the body is set aside first, this never returns."""

    @abstractmethod
    def close(self) -> None: ...
