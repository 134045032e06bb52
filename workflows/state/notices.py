"""Sends word of each approval and question, in activities that are retried until the request closes."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable

from goalward.protocol.base_work import WorkResult
from goalward.protocol.failure import FailureError
from goalward.protocol.identity import AgentName
from goalward.protocol.status import Request
from goalward.protocol.supervision import Retry
from goalward.protocol.work import NoticeWork

from ..dispatch import Dispatcher
from ..scope import Scope

_RETRY = Retry(10_000)
_SECONDS_TO_SEND = 30
_AT_ONCE = 20
"""For each receiver. While one is down its notices pile up, and Temporal allows a run 2,000 open activities."""


class Notices:
    """Each receiver has an activity of its own, so that one which is down does not make the others hear twice."""

    def __init__(self, dispatcher: Dispatcher, urls: int, notifier: Callable[[], AgentName | None]) -> None:
        """`notifier` returns the agent whose `on_request` is to be called now."""
        self._dispatcher, self._urls, self._notifier = dispatcher, urls, notifier
        self._under_way: Counter[AgentName | int] = Counter()
        self._numbers = itertools.count(1)

    def send(self, request: Request, while_open: Scope) -> None:
        """Begin to tell each receiver of the request."""
        receivers: list[AgentName | int] = [*range(self._urls), *filter(None, [self._notifier()])]
        for receiver in receivers:
            asyncio.create_task(self._send(request, receiver, while_open))  # noqa: RUF006

    async def _send(self, request: Request, receiver: AgentName | int, while_open: Scope) -> None:
        with contextlib.suppress(FailureError):
            await while_open.until(lambda: self._under_way[receiver] < _AT_ONCE)
            self._under_way[receiver] += 1
            while await self._runs_out_of_attempts(request, receiver, while_open):
                pass
            self._under_way[receiver] -= 1

    async def _runs_out_of_attempts(self, request: Request, receiver: AgentName | int, while_open: Scope) -> bool:
        """Run one activity, and return whether it has only failed for want of more attempts, which takes months."""
        try:
            await self._dispatcher.perform(
                while_open,
                NoticeWork(retry=_RETRY, timeout=_SECONDS_TO_SEND, request=request, receiver=receiver),
                WorkResult,
                name="send notice",
                activity_id=f"notice-{next(self._numbers)}",
                summary=request.name,
            )
        except FailureError as error:
            return error.failure.tries.count >= _RETRY.attempts
        return False
