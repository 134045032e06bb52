"""Reads only the latest execution of a run that has continued as new. All of a very long history takes seconds."""

import contextlib
from collections.abc import Iterable, Iterator

from goalward.client.connection import Connection
from goalward.client.raw_history import latest_execution, stored_history
from goalward.observe.assemble import assemble
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Trace
from goalward.protocol import events


async def read_latest_part(connection: Connection, run: str) -> Trace | None:
    """Return a trace with the run's state, cost, steps and latest calls, or None unless it has continued as new.

    It has the requests that were opened in the latest execution, unless they follow untrusted text: an approver must
    see that text, and it may be anywhere in the history. It lacks sub-runs and all earlier events, and its times are
    those of the latest execution. Stored results stay references.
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
    reader.events = list(_standing_alone(reader.events))
    return assemble(reader, execution, {})


def _add_what_had_begun(reader: HistoryReader) -> None:
    """Take the input, unread steering and open steps from the execution's checkpoint, in place of earlier events."""
    assert reader.resumed is not None
    reader.steering += reader.resumed.steering
    reader.input, where = reader.given[0].data if reader.given else None, {"run": reader.run, "at": reader.events[0].at}
    for one in reader.resumed.open_steps:
        step = {"step": one.step.number, "action": one.step.action, "key": one.step.key, "inputs": ()}
        reader.events.append(events.ActionStarted.model_validate(where | step))


def _standing_alone(happened: Iterable[events.Event]) -> Iterator[events.Event]:
    """Yield the events that can be shown without those of earlier executions."""
    shown: set[str] = set()
    for event in happened:
        match event:
            case events.Waiting(request=request) if not request.untrusted:
                shown.add(request.id)
                yield event
            case events.Answered(request=id) if id in shown:
                shown.remove(id)
                yield event
            case events.Waiting() | events.Answered() | events.SubRunStarted() | events.SubRunEnded():
                pass
            case _:
                yield event
