"""Reads only the latest execution of a run that has continued as new. All of a very long history takes seconds."""

import contextlib

from goalward.client.connection import Connection
from goalward.client.raw_history import latest_execution, stored_history
from goalward.observe.assemble import assemble
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Trace
from goalward.protocol import events

_NEED_EARLIER_EVENTS = (events.Waiting, events.Answered, events.SubRunStarted, events.SubRunEnded)


async def read_latest_part(connection: Connection, run: str) -> Trace | None:
    """Return a trace with the run's state, cost, steps and latest calls, or None unless it has continued as new.

    It lacks requests, sub-runs and all earlier events, and its times are those of the latest execution. Stored results
    stay references.
    """
    known = await latest_execution(connection, run)
    if known is None or known.first_run_id == (execution := known.execution.run_id):
        return None
    reader = HistoryReader(run, connection.temporal.data_converter, connection.values.leaving_results())
    try:
        async with contextlib.aclosing(stored_history(connection, run, execution)) as history:
            await reader.read(await anext(history))
            if reader.resumed is None:
                return None
            _add_what_had_begun(reader)
            async for raw in history:
                await reader.read(raw)
    except ValueError:  # A read of the whole history says why.
        return None
    reader.events = [event for event in reader.events if not isinstance(event, _NEED_EARLIER_EVENTS)]
    return assemble(reader, execution, {})


def _add_what_had_begun(reader: HistoryReader) -> None:
    """Take the input and the open steps from the execution's checkpoint, in place of the events that had them."""
    assert reader.resumed is not None
    reader.input, where = reader.given[0].data if reader.given else None, {"run": reader.run, "at": reader.events[0].at}
    for one in reader.resumed.open_steps:
        step = {"step": one.step.number, "action": one.step.action, "key": one.step.key, "inputs": ()}
        reader.events.append(events.ActionStarted.model_validate(where | step))
