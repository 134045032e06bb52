"""Finds the turns that a conversation has accepted and not begun. Only its workflow's history knows of them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from datetime import UTC

from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.raw_history import GONE, latest_execution, raw_history
from goalward.derived.turn_signals import queued_from
from goalward.errors import GoalwardError
from goalward.records.base import unpack
from goalward.records.conversation import CONVERSATION_WORKFLOW, WITHDRAW_SIGNAL, Queue, conversation_of, turn_id
from goalward.traces.trace import Trace

_LOOK_SECONDS = 5
_ENDINGS = tuple(f"workflow_execution_{how}_" for how in ("completed", "failed", "terminated", "timed_out", "canceled"))
_NO_ID = "?"
"""The workflow makes an id up for a message that has none, so it is known only once its turn has begun."""


class NotBegun(GoalwardError):
    """The run is a turn that waits for earlier ones, or for a worker."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(f'The run "{trace.run}" has not begun. {trace.delay}')
        self.trace = trace


async def find_turn(connection: Connection, run: str, wait: bool) -> str | None:
    """Return the execution of a turn that Temporal did not have a moment ago, or None if the id names no such turn.

    If it has not begun, this waits for that with `wait`, and else raises NotBegun.
    """
    conversation = conversation_of(run)
    while conversation and connection.online:
        queued, began = await _look_for(connection, conversation, run, wait=False)
        if began:
            return began
        if known := await latest_execution(connection, run):  # An earlier execution of the workflow has begun it.
            return known.execution.run_id
        if queued is None or await connection.archive.has(run):  # The latter is a repeat, which will not run.
            return None
        if not wait:
            raise NotBegun(queued)
        with contextlib.suppress(TimeoutError):  # The execution that it reads may be a later one than was seen.
            if began := (await asyncio.wait_for(_look_for(connection, conversation, run, wait=True), _LOOK_SECONDS))[1]:
                return began
    return None


async def _look_for(connection: Connection, conversation: str, run: str, wait: bool) -> tuple[Trace | None, str | None]:
    """Return the turn's trace if it waits, and its execution if it has begun."""
    queued = None
    async with contextlib.aclosing(_read(connection, conversation, wait)) as events:
        async for one, state in events:
            if one == run and isinstance(state, str):
                return None, state
            queued = state if one == run and isinstance(state, Trace) else None if one is None else queued
    return queued, None


async def accepted_turns(connection: Connection, conversation: str) -> list[str]:
    """Return the ids of the turns that the latest execution of the conversation's workflow knows, in order."""
    found = [run async for run, _ in _read(connection, conversation, wait=False)] if connection.online else []
    return [run for run in dict.fromkeys(found) if run and run != turn_id(conversation, _NO_ID)]


async def _read(
    connection: Connection, conversation: str, wait: bool
) -> AsyncGenerator[tuple[str | None, Trace | str], None]:
    """Yield a turn's id with its trace when it is accepted, and with its execution when it begins.

    A last id of None says that the conversation's workflow has ended, so that nothing waits any more.
    """
    task_queue = ""
    try:
        async for event in raw_history(connection, conversation, "", wait):
            if event.HasField("workflow_execution_started_event_attributes"):
                started = event.workflow_execution_started_event_attributes
                if started.workflow_type.name != CONVERSATION_WORKFLOW:
                    return
                task_queue = started.task_queue.name
            if (event.WhichOneof("attributes") or "").startswith(_ENDINGS):
                yield None, ""
            if child := event.child_workflow_execution_started_event_attributes.workflow_execution.run_id:
                yield event.child_workflow_execution_started_event_attributes.workflow_execution.workflow_id, child
            for run in await _accepted_in(connection, conversation, event):
                about = {"run": run, "execution": "", "task_queue": task_queue, "agent": conversation.partition("/")[0]}
                delay = "It waits for the earlier turns of its conversation, or for a worker."
                when = event.event_time.ToDatetime(UTC)
                yield run, Trace.model_validate({**about, "status": "running", "started_at": when, "delay": delay})
    except RPCError as error:
        if error.status not in GONE:
            raise


async def _accepted_in(connection: Connection, conversation: str, event: HistoryEvent) -> list[str]:
    started, signal = (
        event.workflow_execution_started_event_attributes,
        event.workflow_execution_signaled_event_attributes,
    )
    is_message = signal.signal_name not in ("", WITHDRAW_SIGNAL)
    if not (started.continued_execution_run_id or is_message):
        return []
    payloads = (signal if is_message else started).input.payloads
    args = await connection.temporal.data_converter.decode(payloads, [RawValue] * len(payloads))
    return (
        [queued_from(conversation, args, _NO_ID).run] if is_message else [m.run for m in unpack(Queue, *args).messages]
    )
