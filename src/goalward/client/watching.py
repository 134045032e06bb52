"""Keeps a run's trace up to date for a reader who asks again and again. Each time it reads only what is new."""

import contextlib

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.client.queued_turns import NotBegun
from goalward.core.errors import NoSuchRun
from goalward.observe.assemble import assemble
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Trace
from goalward.protocol.events import SubRunStarted
from goalward.store.large_values import LargeValues


class Watcher:
    """Watches one run and its sub-runs. It serves one call at a time."""

    def __init__(
        self, connection: Connection, run: str, execution: str | None = None, values: LargeValues | None = None
    ) -> None:
        """`values` says which stored values are loaded. By default all are, but for the data of attachments."""
        self._connection, self._run, self._execution = connection, run, execution
        self._values = values or connection.values.leaving_attachments()
        self._read: tuple[Follower, Trace] | None = None
        self._sub_runs: dict[str, Watcher] = {}
        """The watcher of each sub-run that has not ended, by its first execution."""
        self._sub_traces: dict[str, Trace] = {}
        """The latest trace of each sub-run, by its first execution."""

    async def trace(self) -> Trace:
        """Return the trace as it stands now. It is the very same object for as long as nothing has changed."""
        # A read that fails or is cancelled halfway leaves nothing behind to build on.
        (follower, trace), self._read = self._read or (None, None), None
        before = follower and (follower.execution, follower.last_event)
        if not (follower and await follower.read_on()):
            reader = HistoryReader(self._run, self._connection.temporal.data_converter, self._values)
            follower, trace = Follower(self._connection, self._run, self._execution, reader), None
            try:
                await follower.catch_up(wait=False)
            except NotBegun as queued:
                return queued.trace
        has_news = await self._read_sub_runs(follower)
        if trace is None or has_news or (follower.execution, follower.last_event) != before:
            trace = assemble(follower.reader, follower.execution, self._sub_traces)
        self._read = follower, trace
        return trace

    async def _read_sub_runs(self, follower: Follower) -> bool:
        """Read on in the sub-runs that had not ended, and return whether any has changed."""
        has_news = False
        for event in follower.reader.events:
            if not isinstance(event, SubRunStarted):
                continue
            known = self._sub_traces.get(event.execution)
            if known and not known.is_open:
                self._sub_runs.pop(event.execution, None)
                continue
            if event.execution not in self._sub_runs:
                self._sub_runs[event.execution] = Watcher(
                    self._connection, event.sub_run, event.execution, self._values
                )
            with contextlib.suppress(NoSuchRun):
                self._sub_traces[event.execution] = await self._sub_runs[event.execution].trace()
            has_news |= self._sub_traces.get(event.execution) is not known
        return has_news
