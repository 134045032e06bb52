"""Fetches the words by which a search finds runs: from the store for archived ones, and else from their histories."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.api.common.v1 import WorkflowExecution as ExecutionName
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest
from temporalio.client import WorkflowExecution
from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.raw_history import GONE
from goalward.observe.history_reader import HistoryReader
from goalward.observe.search_words import words_of
from goalward.protocol.inputs import untyped
from goalward.store.measures import Measures
from goalward.store.payloads import PayloadMissing

_AT_ONCE = 20
_MOST_REMEMBERED = 5000
_remembered: dict[str, str] = {}
"""The words of inputs, by execution. An input never changes, and each takes a request to Temporal."""


async def archived_words(connection: Connection, executions: Collection[str]) -> dict[str, str]:
    """Return the words of those of the executions that have been measured, and that the codec can read."""
    stored, words = await Measures(connection.store, connection.temporal.namespace).words(executions), {}
    for execution, data in stored.items():
        with contextlib.suppress(Exception):  # It may be another app's, and the user's codec may raise anything.
            payloads = [Payload.FromString(data)]
            (payload,) = await connection.codec.decode(payloads) if connection.codec else payloads
            words[execution] = payload.data.decode()
    return words


async def encoded_words(connection: Connection, reader: HistoryReader) -> bytes:
    """Return the words of a run that has been read, for the store. They go through the codec, as its history has."""
    given = None
    with contextlib.suppress(PayloadMissing):  # The run still counts in the statistics.
        given = await connection.values.leaving_attachments().get(reader.input)
    data = words_of(reader.run, reader.status, untyped(given)).encode(errors="replace")
    payloads = [Payload(metadata={"encoding": b"binary/plain"}, data=data)]
    (payload,) = await connection.codec.encode(payloads) if connection.codec else payloads
    return payload.SerializeToString()


async def input_words(connection: Connection, listed: Sequence[WorkflowExecution]) -> dict[str, str]:
    """Return the words of each execution's input, by its id."""
    words = {one.run_id: _remembered[one.run_id] for one in listed if one.run_id in _remembered}
    new = [one for one in listed if one.run_id not in words]
    for start in range(0, len(new), _AT_ONCE):
        batch = new[start : start + _AT_ONCE]
        read = await asyncio.gather(*(_read_input_words(connection, one) for one in batch))
        words |= zip((one.run_id for one in batch), read, strict=True)
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.clear()
    _remembered.update(words)
    return words


async def _read_input_words(connection: Connection, listed: WorkflowExecution) -> str:
    """Return none if the run's first execution is gone or cannot be read. Its status still has the input's start."""
    client = connection.temporal
    first = ExecutionName(workflow_id=listed.id, run_id=listed.run_id)
    try:
        while True:
            request = GetWorkflowExecutionHistoryRequest(
                namespace=client.namespace, execution=first, maximum_page_size=1
            )
            event = (await client.workflow_service.get_workflow_execution_history(request, retry=True)).history.events[
                0
            ]
            started = event.workflow_execution_started_event_attributes
            if not started.continued_execution_run_id or first.run_id == started.first_execution_run_id:
                break
            first.run_id = started.first_execution_run_id
        reader = HistoryReader(listed.id, client.data_converter, connection.values.leaving_attachments())
        await reader.read(event)
    except RPCError as error:
        if error.status not in GONE:
            raise
        return ""
    except ValueError:
        return ""
    return words_of(listed.id, None, untyped(reader.input))
