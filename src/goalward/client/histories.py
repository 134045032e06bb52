"""Fetches a run's history: from Temporal while it has it, else from the archive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Final

from temporalio.api.history.v1 import HistoryEvent
from temporalio.exceptions import TemporalError

from goalward.client.connection import Connection
from goalward.client.fold_history import FoldReader
from goalward.client.queued_turns import NotBegun, find_turn
from goalward.client.raw_history import (
    MAY_BE_REPLACED,
    archived_history,
    closed_histories,
    events_after,
    first_event,
    latest_execution,
    stored_history,
)
from goalward.client.successors import Link, link_of, predecessor_of, successors_of
from goalward.core.errors import GoalwardError, NoSuchRun
from goalward.core.text.display import one_line
from goalward.observe.assemble import assemble
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Trace
from goalward.protocol.events import Event, RunEnded, SubRunStarted
from goalward.protocol.upgrade import CARRY_OVER_REASON

_CONTINUED: Final = "workflow_execution_continued_as_new_event_attributes"
_LOOK_SECONDS = 0.5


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
        self._read: set[str] = set()
        self.follows_upgrades = True
        """Whether it goes on past an execution that was carried over."""
        self.last_event = 0
        """The id of the last history event read from `execution`, not counting those of an open workflow task."""

    async def events(self, wait: bool) -> AsyncIterator[Event]:
        """Yield the run's events, across continue-as-new and upgrades. With `wait`, go on until the run ends."""
        self.execution = self.execution or await self._latest(wait)
        next_one: str | None = self.execution
        while next_one:
            self.execution, next_one = next_one, None
            async for raw in self._whole_execution(self.execution, wait):
                for event in await self._events_in(raw):
                    yield event
                next_one = raw.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
            if _was_carried_over(raw) and self.follows_upgrades:
                next_one = await self._successor(wait)

    async def catch_up(self, wait: bool) -> None:
        """Read as far as history goes, or with `wait` until the run ends."""
        async for _ in self.events(wait):
            pass

    async def read_on(self) -> bool:
        """After `catch_up`, read only the events that are new. Return False if the run needs a new follower.

        It does once it has been retried, reset or carried over, or Temporal no longer has it.
        """
        known = await latest_execution(self._connection, self._run, self.execution if self._is_pinned else "")
        if known is None:
            return False
        if known.execution.run_id == self.execution and known.history_length <= self.last_event:
            return not known.HasField("close_time") or any(isinstance(e, RunEnded) for e in self.reader.events[-1:])
        new = await events_after(self._connection, self._run, self.execution, self.last_event)
        if new is None or any(map(_was_carried_over, new)):
            return False
        for raw in new:
            await self._events_in(raw)
        if new and new[-1].HasField(_CONTINUED):
            self.execution = new[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
            await self.catch_up(wait=False)
        return known.execution.run_id in self._read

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
        """Yield an execution's events, after those of the executions before it if they have not been read."""
        async for raw in stored_history(self._connection, self._run, execution, wait):
            if raw.event_id == 1:
                link = await link_of(self._connection, self._run, execution, raw)
                # Backwards, since after a reset the first execution leads forwards to an abandoned branch.
                ancestors = {} if self.reader.agent else await self._ancestors(raw, link)
                async for earlier, history in closed_histories(self._connection, self._run, reversed(ancestors)):
                    self._begin(earlier, is_carried_over=ancestors[earlier])
                    for old in history:
                        yield old
                self._begin(execution, link is not None)
            yield raw

    def _begin(self, execution: str, is_carried_over: bool) -> None:
        self._read.add(execution)
        self.reader.begin_execution(execution, is_carried_over=is_carried_over)

    async def _ancestors(self, first: HistoryEvent, link: Link | None) -> dict[str, bool]:
        """Return the executions before the one that begins so, newest first, and whether each was carried over."""
        connection, run, found = self._connection, self._run, {}
        with contextlib.suppress(NoSuchRun):
            while execution := (
                await predecessor_of(connection, run, link)
                if link
                else first.workflow_execution_started_event_attributes.continued_execution_run_id
            ):
                first = await first_event(connection, run, execution)
                link = await link_of(connection, run, execution, first)
                found[execution] = link is not None
        return found

    async def _successor(self, wait: bool) -> str | None:
        """Return the execution that goes on from those that were read. A sub-run's comes once its parent is back."""
        while True:
            following = await successors_of(self._connection, self._run, self._read)
            if following or not wait:
                return following[0][1] if following else None
            await asyncio.sleep(_LOOK_SECONDS)

    async def _latest(self, wait: bool) -> str:
        """Return the id of the run's latest execution. For a turn that has not begun, wait for it or raise NotBegun."""
        if known := await latest_execution(self._connection, self._run):
            return known.execution.run_id
        return (
            await find_turn(self._connection, self._run, wait)
            or (await archived_history(self._connection, self._run, None))[0]
        )

    async def _events_in(self, raw: HistoryEvent) -> list[Event]:
        if raw.event_type not in MAY_BE_REPLACED:
            self.last_event = raw.event_id
        try:
            return await self.reader.read(raw)
        except TemporalError as error:  # The store lacks a large payload, or is down.
            raise GoalwardError(one_line(str(error.__cause__ or error), 500)) from None
        except (ValueError, IndexError, KeyError):
            mend = "it is not a Goalward run, or it was encrypted and GOALWARD_CODEC is not set"
            raise GoalwardError(f'The history of "{self._run}" cannot be read: {mend}.') from None


def _was_carried_over(last: HistoryEvent) -> bool:
    return last.workflow_execution_terminated_event_attributes.reason == CARRY_OVER_REASON


async def read_folded(connection: Connection, run: str, execution: str | None = None) -> tuple[FoldReader, Trace]:
    """Return the fold of a run's history so far, and its trace."""
    reader = FoldReader(run, connection.temporal.data_converter, connection.values.leaving_attachments())
    return reader, await Follower(connection, run, execution, reader).read()
