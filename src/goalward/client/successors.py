"""Finds the executions on either side of a carry-over. Temporal does not link them, as it does for continue-as-new."""

import contextlib
from dataclasses import dataclass

from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue

from goalward._sdk.fence import is_fence
from goalward.client.connection import Connection
from goalward.client.families import executions_of
from goalward.client.raw_history import stored_history
from goalward.core.errors import NoSuchRun
from goalward.ledger.releases import read_checkpoint
from goalward.protocol.calls import FENCE_SIGNAL


@dataclass(frozen=True)
class Link:
    """What an execution that was carried over says of its beginning."""

    source: str
    """The execution that was reset, or the first one of the sub-run that was started again."""
    successor: str
    """The execution that the carry-over made. A later reset of that one shares it."""
    at: float
    copied_signals: int = 0


async def link_of(connection: Connection, run: str, execution: str, first: HistoryEvent | None = None) -> Link | None:
    """Return how this execution was carried over, or None if it was not. `first` is its first event, if at hand."""
    async with contextlib.aclosing(stored_history(connection, run, execution)) as history:
        first = first or await anext(history)
        started = first.workflow_execution_started_event_attributes
        payloads = started.input.payloads
        if started.HasField("parent_workflow_execution") and payloads and is_fence(payloads[-1]):
            args = await connection.temporal.data_converter.decode(payloads, [RawValue] * len(payloads))
            if source := read_checkpoint(args).carried_from:
                return Link(source, started.original_execution_run_id, first.event_time.ToMicroseconds())
        if started.original_execution_run_id in (execution, ""):  # It was never reset.
            return None

        reset, signals, is_fenced = None, 0, False
        async for event in history:
            kind, signal = event.WhichOneof("attributes"), event.workflow_execution_signaled_event_attributes
            if kind == "workflow_task_completed_event_attributes":
                break
            if is_fenced and kind == "workflow_task_scheduled_event_attributes":
                break
            reset = event if event.workflow_task_failed_event_attributes.base_run_id else reset
            signals, is_fenced = signals + bool(signal.signal_name), is_fenced or signal.signal_name == FENCE_SIGNAL
    if not (reset and is_fenced):
        return None
    runs = reset.workflow_task_failed_event_attributes
    return Link(runs.base_run_id, runs.new_run_id, reset.event_time.ToMicroseconds(), signals)


async def successors_of(connection: Connection, run: str, sources: set[str]) -> list[tuple[Link, str]]:
    """Return the executions that go on from any of these, each with its link, oldest first.

    There is more than one only after a reset, or if a worker that had stalled has carried the run over again.
    """
    known = (await executions_of(connection, run))[0][::-1] if connection.online else []
    found = []
    for execution in dict.fromkeys([*await connection.archive.executions(run), *known]):
        with contextlib.suppress(NoSuchRun):
            if execution not in sources and (link := await link_of(connection, run, execution)):
                found += [(link, execution)] if link.source in sources else []
    return sorted(found, key=lambda pair: pair[0].at)


async def predecessor_of(connection: Connection, run: str, link: Link) -> str:
    """Return the last execution whose work the one with this link goes on from."""
    others = await successors_of(connection, run, {link.source})
    earlier = [execution for other, execution in others if other.successor != link.successor and other.at < link.at]
    if link.copied_signals and not earlier:
        return link.source
    return await last_in_chain(connection, run, earlier[-1] if earlier else link.source)


async def last_in_chain(connection: Connection, run: str, execution: str) -> str:
    """Return the execution to which this one has led by continuing as new."""
    while True:
        following = ""
        async for event in stored_history(connection, run, execution):
            following = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        if not following:
            return execution
        execution = following
