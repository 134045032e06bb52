"""Archives closed executions in the background, where no trouble of the store's can reach a run."""

import asyncio
import contextlib
import itertools
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta

from temporalio.api.history.v1 import HistoryEvent
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.connection import Connection
from goalward.client.raw_history import raw_history
from goalward.core.text.display import one_line
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW
from goalward.protocol.result import ending_of_error
from goalward.protocol.status import STATUS_MEMO
from goalward.protocol.upgrade import CARRY_OVER_REASON
from goalward.store.archive import CONTINUED
from goalward.store.run_entries import Entry

logger = logging.getLogger("goalward")

_GATHER_SECONDS = 0.5
_SWEEP_SECONDS = 60
_SHUTDOWN_SECONDS = 10
_BATCH = 32
_STATES = {"completed": "completed", "canceled": "cancelled", "continued_as_new": CONTINUED}
_STATES |= dict.fromkeys(("failed", "terminated", "timed_out"), "failed")


class Archiver:
    """Copies the histories of a task queue's closed executions to the store, while it is entered."""

    def __init__(
        self, connection: Connection, task_queue: str, then: Callable[[str, str], Awaitable[None]] | None
    ) -> None:
        """`then` is called once for each run that ends on this worker."""
        self._connection = connection
        self._task_queue = task_queue
        self._then = then
        self._ended: dict[str, str] = {}
        self._wake = asyncio.Event()
        self._stopping = asyncio.Event()
        self._swept_until: datetime | None = None
        self._complained = False

    async def __aenter__(self) -> None:
        self._archiving = asyncio.create_task(self._keep_up())
        self._sweeping = asyncio.create_task(self._sweep_often())

    async def __aexit__(self, *_: object) -> None:
        self._sweeping.cancel()
        self._stopping.set()
        self._wake.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._archiving, _SHUTDOWN_SECONDS)

    def ended(self, run: str, execution: str) -> None:
        self._ended[execution] = run
        self._wake.set()

    async def _keep_up(self) -> None:
        while self._ended or not self._stopping.is_set():
            await self._wake.wait()
            with contextlib.suppress(TimeoutError):  # One transaction for many runs costs far less.
                await asyncio.wait_for(self._stopping.wait(), _GATHER_SECONDS)
            if not self._stopping.is_set():
                self._wake.clear()
            batch = dict(self._ended)
            await self._guarded(self._save(batch))
            for execution, run in batch.items():
                if self._then:
                    await self._guarded(self._then(run, execution))
                del self._ended[execution]

    async def _sweep_often(self) -> None:
        """Archive what no worker saw end: terminated runs, earlier executions, and all while the store was down."""
        while True:
            await self._guarded(self._sweep())
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _sweep(self) -> None:
        began = datetime.now(UTC)
        query = f'TaskQueue = {json.dumps(self._task_queue, ensure_ascii=False)} AND ExecutionStatus != "Running"'
        query += f' AND WorkflowType != "{CONVERSATION_WORKFLOW}"'
        if self._swept_until:
            query += f' AND CloseTime > "{self._swept_until.isoformat()}"'
        page: dict[str, str] = {}
        async for closed in self._connection.temporal.list_workflows(query):
            page[closed.run_id] = closed.id
            if len(page) == 500:
                await self._save_lacking(page)
                page = {}
        await self._save_lacking(page)
        await self._connection.scratch.delete_archived()
        self._swept_until = began - timedelta(seconds=30)  # The index lags.

    async def _save_lacking(self, closed: dict[str, str]) -> None:
        if closed:
            lacking = await self._connection.archive.lacking(closed)
            await self._save({execution: closed[execution] for execution in lacking - self._ended.keys()})

    async def _save(self, closed: dict[str, str]) -> None:
        todo = list(closed.items())
        while todo:
            rows: list[tuple[Entry, list[HistoryEvent]]] = []
            size = 0
            while todo and len(rows) < _BATCH and size < 10_000:
                execution, run = todo.pop()
                try:
                    events = await self._closed_history(run, execution)
                except RPCError as error:
                    if error.status != RPCStatusCode.NOT_FOUND:
                        raise
                    continue  # Temporal's retention has ended for it.
                rows.append((_entry(run, execution, events), events))
                size += len(events)
                started = events[0].workflow_execution_started_event_attributes
                # The second is the execution that a carry-over or a reset was made from.
                for previous in {started.continued_execution_run_id, started.original_execution_run_id} - {
                    "",
                    execution,
                }:
                    if await self._connection.archive.lacking([previous]):
                        todo.append((previous, run))
            if rows:
                await self._connection.archive.add(rows)
            self._complained = False

    async def _closed_history(self, run: str, execution: str) -> list[HistoryEvent]:
        """Return an execution's whole history, waiting for it to close if need be.

        A worker hears of a run's end a moment before Temporal records it. A read that waits costs the server more, so
        a plain one is tried first.
        """
        async with asyncio.timeout(60):
            events = [event async for event in raw_history(self._connection, run, execution)]
            if _ending(events[-1]) in _STATES:
                return events
            return [event async for event in raw_history(self._connection, run, execution, wait=True)]

    async def _guarded(self, work: Awaitable[None]) -> None:
        try:
            await work
        except Exception as error:
            if not self._complained:
                logger.warning(
                    "Could not archive or export a trace; runs are not affected. %s",
                    one_line(str(error) or repr(error)),
                )
            self._complained = True


def _ending(event: HistoryEvent) -> str:
    return (event.WhichOneof("attributes") or "").removeprefix("workflow_execution_").removesuffix("_event_attributes")


def _entry(run: str, execution: str, events: Sequence[HistoryEvent]) -> Entry:
    last = events[-1]
    memos = (event.workflow_properties_modified_event_attributes.upserted_memo for event in reversed(events))
    with_first = itertools.chain(memos, [events[0].workflow_execution_started_event_attributes.memo])
    status = next(
        (memo.fields[STATUS_MEMO].SerializeToString() for memo in with_first if STATUS_MEMO in memo.fields), None
    )
    error = last.workflow_execution_failed_event_attributes.failure.application_failure_info.type
    is_carried_over = last.workflow_execution_terminated_event_attributes.reason == CARRY_OVER_REASON
    return Entry(
        execution=execution,
        run=run,
        agent=events[0].workflow_execution_started_event_attributes.workflow_type.name,
        state=ending_of_error(error) if error else CONTINUED if is_carried_over else _STATES[_ending(last)],
        status=status,
        started_at=events[0].event_time.ToMicroseconds() / 1e6,
        closed_at=last.event_time.ToMicroseconds() / 1e6,
    )
