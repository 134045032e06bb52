"""Finds the turns that a conversation has accepted and not begun. Only its workflow's history knows of them."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.raw_history import GONE, latest_execution, raw_history
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.observe.trace import Trace
from goalward.protocol.conversation_records import (
    CONVERSATION_WORKFLOW,
    WITHDRAW_SIGNAL,
    Queue,
    Queued,
    conversation_of,
    turn_id,
)
from goalward.protocol.inputs import untyped
from goalward.protocol.record import unpack
from goalward.protocol.tenants import without_tenant
from goalward.protocol.turn_signals import parsed_json, queued_from
from goalward.store.store import StoreError

_NO_ID = "?"
"""Stands for the id of a message that has none. The workflow makes one up, known only once the turn has begun."""
_ENDINGS = tuple(f"workflow_execution_{how}_" for how in ("completed", "failed", "terminated", "timed_out", "canceled"))
_USUAL_SECONDS = 0.25
"""How long a turn takes to begin if nothing holds it up. Waiting that long first saves the other checks."""
_LOOK_SECONDS = 10
_WAITS = "It waits for the earlier turns of its conversation, or for a worker."


class NotBegun(GoalwardError):
    """The run is a turn that waits for earlier ones, or for a worker."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(f'The run "{trace.run}" has not begun. {trace.delay}')
        self.trace = trace


@dataclass
class _Seen:
    """What the latest execution of a conversation's workflow has shown so far."""

    accepted: dict[str, Trace] = field(default_factory=dict)
    """By run, in order: the trace of a turn that has not begun."""
    inputs: dict[str, str] = field(default_factory=dict)
    """By run: the JSON of the input that was accepted first."""
    begun: dict[str, str] = field(default_factory=dict)
    """By run: its execution."""
    has_ended: bool = False
    task_queue: str = ""
    last: HistoryEvent = field(default_factory=HistoryEvent)


async def find_turn(connection: Connection, run: str, wait: bool) -> str | None:
    """Return the execution of a turn that Temporal did not have a moment ago, or None if the id names no such turn.

    If it has not begun, this waits for that with `wait`, and else raises NotBegun.
    """
    conversation = conversation_of(run)
    if not (conversation and connection.online):
        return None
    if wait and (execution := await _begins_within(connection, conversation, run, _USUAL_SECONDS)):
        return execution
    while True:
        seen = await _all_accepted(connection, conversation, run)
        if run in seen.begun:
            return seen.begun[run]
        if known := await latest_execution(connection, run):  # An earlier execution of the workflow has begun it.
            return known.execution.run_id
        # A run that the archive has is a repeat, and will not begin.
        if run not in seen.accepted or seen.has_ended or await _is_archived(connection, run):
            return None
        if not wait:
            raise NotBegun(with_fields(seen.accepted[run], input=await _input_from(connection, seen.inputs[run])))
        # The wait is limited, since it may be reading a later execution, and the turn may have begun.
        if execution := await _begins_within(connection, conversation, run, _LOOK_SECONDS):
            return execution


async def _begins_within(connection: Connection, conversation: str, run: str, seconds: float) -> str | None:
    """Return the turn's execution, if the conversation's history shows its start in this time."""
    reading = _read(connection, conversation, wait=True)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds), contextlib.aclosing(reading):
            async for seen in reading:
                if run in seen.begun:
                    return seen.begun[run]
    return None


async def accepted_turns(connection: Connection, conversation: str) -> list[str]:
    """Return the ids of the turns that the conversation's workflow has accepted, in order, unless it has ended."""
    seen = await _all_accepted(connection, conversation) if connection.online else _Seen()
    return [] if seen.has_ended else [run for run in seen.accepted if run != turn_id(conversation, _NO_ID)]


async def inputs_after(connection: Connection, conversation: str, run: str) -> list[Any]:
    """Return the inputs of the messages that wait behind this turn, in order."""
    seen = await _all_accepted(connection, conversation)
    later = list(itertools.dropwhile(lambda one: one != run, seen.inputs))[1:]
    return [await _input_from(connection, seen.inputs[one]) for one in later]


async def _input_from(connection: Connection, text: str) -> Any:
    return untyped(await connection.values.leaving_attachments().get(parsed_json(text)))


async def first_input(connection: Connection, conversation: str, run: str) -> str | None:
    """Return the JSON of the input with which the conversation's workflow first accepted this turn, if it shows yet."""
    async with contextlib.aclosing(_read(connection, conversation, wait=False)) as reading:
        async for seen in reading:
            if run in seen.inputs:
                return seen.inputs[run]
    return None


async def _all_accepted(connection: Connection, conversation: str, wanted: str = "") -> _Seen:
    """Read the history as far as it takes to see `wanted`, or else every message that has been accepted by now.

    Temporal holds a signal back from history while a workflow task is under way, so the end of that is waited for.
    """
    under_way, pause = None, 0.01
    while True:
        seen = _Seen()
        async for seen in _read(connection, conversation, wait=False):  # noqa: B007
            pass
        is_in_task = seen.last.HasField("workflow_task_started_event_attributes")
        if wanted in seen.accepted or not is_in_task or under_way not in (None, seen.last):
            return seen
        under_way = seen.last
        await asyncio.sleep(pause := min(pause * 1.5, 0.5))


async def _is_archived(connection: Connection, run: str) -> bool:
    with contextlib.suppress(StoreError):
        return await connection.archive.has(run)
    return False


async def _read(connection: Connection, conversation: str, wait: bool) -> AsyncGenerator[_Seen, None]:
    """Yield what has been seen, after each event."""
    seen = _Seen()
    try:
        async for event in raw_history(connection, conversation, "", wait):
            started, kind = event.workflow_execution_started_event_attributes, event.WhichOneof("attributes") or ""
            if started.workflow_type.name not in ("", CONVERSATION_WORKFLOW):
                return
            seen.task_queue, seen.last = seen.task_queue or started.task_queue.name, event
            seen.has_ended = kind.startswith(_ENDINGS)
            if (child := event.child_workflow_execution_started_event_attributes.workflow_execution).run_id:
                seen.begun[child.workflow_id] = child.run_id
            for message in await _accepted_in(connection, conversation, event):
                seen.accepted.setdefault(message.run, _trace_before_start(message.run, seen.task_queue, event))
                seen.inputs.setdefault(message.run, message.input)
            yield seen
    except RPCError as error:
        if error.status not in GONE:
            raise


def _trace_before_start(run: str, task_queue: str, accepted: HistoryEvent) -> Trace:
    at, agent = accepted.event_time.ToDatetime(UTC), without_tenant(run).partition("/")[0]
    return Trace(
        run=run, execution="", task_queue=task_queue, agent=agent, status="running", started_at=at, delay=_WAITS
    )


async def _accepted_in(connection: Connection, conversation: str, event: HistoryEvent) -> list[Queued]:
    """Return the turns that a signal brings, or that the execution before has handed over."""
    started = event.workflow_execution_started_event_attributes
    signal = event.workflow_execution_signaled_event_attributes
    is_message = signal.signal_name not in ("", WITHDRAW_SIGNAL)
    if not (started.continued_execution_run_id or is_message):
        return []
    payloads = (signal if is_message else started).input.payloads
    args = await connection.temporal.data_converter.decode(payloads, [RawValue] * len(payloads))
    if is_message:
        return [queued_from(conversation, args, _NO_ID)]
    return list(unpack(Queue, *args).messages)
