"""Which workers serve a task queue, and which agents and models each one has.

Temporal lists the identities that have polled a queue in the last five minutes. So each worker polls a queue that gets
no work, under an identity that says what it has. That needs no shared store, and adds nothing to any history.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueKind, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollWorkflowTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from goalward.activities.resources.inbox import queue_beside
from goalward.core.limits import ENGINE
from goalward.core.retry_loop import retry
from goalward.protocol.record import digest

_POLL = timedelta(seconds=21)
"""The server complains of a long poll under 20 s."""
_LEFT = "left"
_CODE = "code-"
_SILENT_SECONDS = 30
_REMEMBERED_SECONDS = 300
_CACHED_SECONDS = 1
_IDENTITY_BYTES = 255
"""A server takes up to its `limit.maxIDLength`, which is this much where its database is SQL."""


def mark(*words: str) -> str:
    """Return the short name of something that a worker has, such as `mark("model", "private")`."""
    return digest(*words)[:8]


def code_mark(*parts: object) -> str:
    """Return a mark that differs between workers whose code differs in these parts."""
    return _CODE + digest(*parts)[:8]


@dataclass(frozen=True)
class Peer:
    """One worker on the roster."""

    address: str
    """The task queue that only this worker polls."""
    marks: frozenset[str]
    is_heard: bool
    """Whether it has polled lately. One that has just died still counts."""

    @property
    def has_left(self) -> bool:
        """Whether it was stopped, as opposed to being up, frozen or killed."""
        return _LEFT in self.marks

    @property
    def code(self) -> str:
        """Its `code_mark`."""
        return next((one for one in self.marks if one.startswith(_CODE)), "")


class Roster:
    """Announces this worker to the others on its task queue, and lists them."""

    def __init__(self, client: Client, task_queue: str, address: str, marks: Iterable[str]) -> None:
        self.own = Peer(address, frozenset(marks), is_heard=True)
        self._client = client
        # Only a sticky queue has no partitions, so that one request lists all who poll it. Each engine has its own.
        kind = TaskQueueKind.TASK_QUEUE_KIND_STICKY
        self._queue = TaskQueue(name=queue_beside(task_queue, f"roster-{ENGINE}"), kind=kind, normal_name=task_queue)
        self._listing: asyncio.Task[list[Peer]] | None = None
        self._listed_at = 0.0
        self._joined_at = time.monotonic()
        self._marks: defaultdict[str, set[str]] = defaultdict(set)
        self._heard_at: dict[str, float] = {}
        """When each address last polled, by this process's clock. A server that restarts forgets that."""

    @property
    def seconds_listed(self) -> float:
        return time.monotonic() - self._joined_at

    async def announce(self) -> None:
        """Keep this worker on the roster until cancelled."""
        parts, room = [""], _IDENTITY_BYTES - len(self.own.address.encode()) - 1
        for one in sorted(self.own.marks):
            if parts[-1] and len(parts[-1]) + len(one) >= room:
                parts.append("")
            parts[-1] += f",{one}" if parts[-1] else one
        await asyncio.gather(self._keep_listing(), *(self._poll_as(f"{self.own.address} {part}") for part in parts))

    async def announce_leaving(self) -> None:
        """Tell the others, until cancelled, that they need not wait for this worker."""
        await self._poll_as(f"{self.own.address} {_LEFT}")

    async def peers(self) -> list[Peer]:
        """Return the other workers of the last five minutes, the most recently heard first."""
        if self._listing is None or (self._listing.done() and time.monotonic() - self._listed_at > _CACHED_SECONDS):
            self._listing, self._listed_at = asyncio.create_task(self._list()), time.monotonic()
        return await asyncio.shield(self._listing)

    async def _keep_listing(self) -> None:
        while True:
            with contextlib.suppress(RPCError):
                await self._list()
            await asyncio.sleep(min(max(2.0, self.seconds_listed), _SILENT_SECONDS / 2))

    async def _poll_as(self, identity: str) -> None:
        request = PollWorkflowTaskQueueRequest(
            namespace=self._client.namespace, task_queue=self._queue, identity=identity
        )
        while True:
            with contextlib.suppress(RPCError):
                await self._client.workflow_service.poll_workflow_task_queue(request, timeout=_POLL)
            await asyncio.sleep(0.5)

    async def _list(self) -> list[Peer]:
        """Ask Temporal who has polled, add that to what is remembered, and return the other workers."""
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=self._queue,
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        described = await retry(
            lambda: self._client.workflow_service.describe_task_queue(request),
            lambda error: isinstance(error, RPCError),
            tries=60,
            longest_pause=2,
        )
        now = time.monotonic()
        # This worker polls too, so the latest poll is about the server's own time.
        latest = max((poller.last_access_time.seconds for poller in described.pollers), default=0)
        for poller in described.pollers:
            address, _, listed = poller.identity.rpartition(" ")
            self._marks[address].update(listed.split(","))
            heard_at = now - (latest - poller.last_access_time.seconds)
            self._heard_at[address] = max(heard_at, self._heard_at.get(address, heard_at))
        for address in [address for address, at in self._heard_at.items() if now - at > _REMEMBERED_SECONDS]:
            del self._heard_at[address], self._marks[address]
        return [
            Peer(address, frozenset(self._marks[address]), now - heard_at < _SILENT_SECONDS)
            for address, heard_at in sorted(self._heard_at.items(), key=lambda item: -item[1])
            if address != self.own.address
        ]
