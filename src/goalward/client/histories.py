"""Fetches a run's history: from Temporal while it has it, else from the archive."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.queued_turns import NotBegun, find_turn
from goalward.client.raw_history import GONE, events_after, latest_execution, raw_history
from goalward.errors import GoalwardError, NoSuchRun
from goalward.records.events import Event, SubRunStarted
from goalward.text.display import one_line
from goalward.traces.assemble import assemble
from goalward.traces.history import HistoryReader
from goalward.traces.trace import Trace

_MAY_BE_REPLACED = (EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED, EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED)
"""Temporal can show these at the end of a history before it has stored them, and then give their ids to others."""


class Follower:
    """Reads one run from its first execution to its latest."""

    def __init__(
        self, connection: Connection, run: str, execution: str | None = None, reader: HistoryReader | None = None
    ) -> None:
        converter, values = connection.temporal.data_converter, connection.values.leaving_attachments()
        self.reader = reader or HistoryReader(run, converter, values)
        self.execution = execution or ""
        self._connection = connection
        self._run = run
        self._is_pinned = bool(execution)
        self.last_event = 0
        """The id of the last history event read from `execution`, not counting those of an open workflow task."""

    async def events(self, wait: bool) -> AsyncIterator[Event]:
        """Yield the run's events, across continue-as-new. With `wait`, go on until the run ends."""
        self.execution = self.execution or await self._latest(wait)
        next_one: str | None = self.execution
        while next_one:
            self.execution, next_one = next_one, None
            async for raw in self._whole_execution(self.execution, wait):
                for event in await self._events_in(raw):
                    yield event
                next_one = raw.workflow_execution_continued_as_new_event_attributes.new_execution_run_id

    async def catch_up(self, wait: bool) -> None:
        """Read as far as history goes, or with `wait` until the run ends."""
        async for _ in self.events(wait):
            pass

    async def read_on(self) -> bool:
        """After `catch_up`, read only the events that are new. Return False if the run needs a new follower.

        It does once it has another execution, or Temporal no longer has it.
        """
        known = await latest_execution(self._connection, self._run, self.execution if self._is_pinned else "")
        if known is None or known.execution.run_id != self.execution:
            return False
        if known.history_length <= self.last_event:
            return True
        new = await events_after(self._connection, self._run, self.execution, self.last_event)
        if new is None or any(raw.HasField("workflow_execution_continued_as_new_event_attributes") for raw in new):
            return False
        for raw in new:
            await self._events_in(raw)
        return True

    async def read(self) -> Trace:
        """Read as far as history goes, and return the trace."""
        try:
            await self.catch_up(wait=False)
        except NotBegun as queued:
            return queued.trace
        return await self.trace()

    async def trace(self) -> Trace:
        """Return the trace of what has been read so far, with those of its sub-runs."""
        sub_traces = {}
        for event in self.reader.events:
            if isinstance(event, SubRunStarted):
                sub_run = Follower(self._connection, event.sub_run, event.execution)
                with contextlib.suppress(NoSuchRun):
                    sub_traces[event.execution] = await sub_run.read()
        return assemble(self.reader, self.execution, sub_traces)

    async def _whole_execution(self, execution: str, wait: bool) -> AsyncIterator[HistoryEvent]:
        async for raw in self._history(execution, wait):
            previous = raw.workflow_execution_started_event_attributes.continued_execution_run_id
            if previous and not self.reader.agent:
                # Backwards, since after a reset the first execution leads forwards to an abandoned branch.
                for earlier in reversed(await self._ancestors(previous)):
                    async for old in self._history(earlier, wait=False):
                        yield old
            yield raw

    async def _ancestors(self, execution: str) -> list[str]:
        found = []
        with contextlib.suppress(NoSuchRun):
            while execution:
                async with contextlib.aclosing(self._history(execution, wait=False)) as history:
                    first = await anext(history)
                found.append(execution)
                execution = first.workflow_execution_started_event_attributes.continued_execution_run_id
        return found

    async def _history(self, execution: str, wait: bool) -> AsyncGenerator[HistoryEvent, None]:
        yielded = 0  # Temporal may forget the execution halfway through.
        if self._connection.online:
            try:
                async for event in raw_history(self._connection, self._run, execution, wait):
                    yielded = event.event_id
                    yield event
                return
            except RPCError as error:
                if error.status not in GONE:
                    raise
        for event in (await self._archived(execution))[1]:
            if event.event_id > yielded:
                yield event

    async def _latest(self, wait: bool) -> str:
        """Return the id of the run's latest execution. For a turn that has not begun, wait for it or raise NotBegun."""
        if known := await latest_execution(self._connection, self._run):
            return known.execution.run_id
        return await find_turn(self._connection, self._run, wait) or (await self._archived(None))[0]

    async def _archived(self, execution: str | None) -> tuple[str, list[HistoryEvent]]:
        found = await self._connection.archive.history(self._run, execution)
        if found is None and await self._connection.archive.is_erased(self._run):
            raise NoSuchRun(f'The run "{self._run}" was erased.')
        if found is None:
            raise NoSuchRun(f'There is no run "{self._run}". `goalward runs` lists the recent ones.')
        return found

    async def _events_in(self, raw: HistoryEvent) -> list[Event]:
        if raw.event_type not in _MAY_BE_REPLACED:
            self.last_event = raw.event_id
        try:
            return await self.reader.read(raw)
        except TemporalError as error:  # The store lacks a large payload, or is down.
            raise GoalwardError(one_line(str(error.__cause__ or error), 500)) from None
        except (ValueError, IndexError, KeyError):
            mend = "it is not a Goalward run, or it was encrypted and GOALWARD_CODEC is not set"
            raise GoalwardError(f'The history of "{self._run}" cannot be read: {mend}.') from None
