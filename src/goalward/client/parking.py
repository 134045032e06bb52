"""Parks the runs whose caller was stopped, so that the next process to serve their agent does not finish them."""

import contextlib
import json
import logging
import shlex
from collections.abc import Iterable
from datetime import timedelta

from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.raw_history import latest_execution
from goalward.core.text.display import one_line
from goalward.protocol.calls import STILL_OPEN_SIGNAL
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW, conversation_of
from goalward.protocol.record import raw_json
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")
_MOST_NAMED = 20
_PATIENCE = timedelta(seconds=3)


async def park(connection: Connection, runs: Iterable[str]) -> list[str]:
    """Park the runs, and return those that are. If the store is down, say what will happen instead."""
    parked = []
    for run in runs:
        try:
            await connection.ids.park(run)
            parked.append(run)
        except StoreError as error:
            logger.warning("%s could not be parked, so the next start finishes it unless you cancel it. %s", run, error)
    return parked


async def unpark(connection: Connection, run: str) -> None:
    """Let a run go on if it is parked. It and its sub-runs offer their work again at any signal."""
    todo = [run] if await connection.ids.unpark(run) else []
    for id in todo:  # It grows meanwhile.
        handle = connection.temporal.get_workflow_handle(id)
        with contextlib.suppress(RPCError):  # It has ended.
            await handle.signal(STILL_OPEN_SIGNAL, raw_json("null"))
            todo += [child.workflow_id for child in (await handle.describe()).raw_description.pending_children]


async def announce_open_runs(connection: Connection, task_queue: str, expected: str | None) -> None:
    """Log the runs that a worker on this queue finds open, but for the run or conversation that is `expected`."""
    query = f'TaskQueue = {json.dumps(task_queue, ensure_ascii=False)} AND ExecutionStatus = "Running"'
    query += f' AND WorkflowType != "{CONVERSATION_WORKFLOW}"'
    with contextlib.suppress(RPCError, StoreError):
        async for run in connection.temporal.list_workflows(query, limit=_MOST_NAMED, rpc_timeout=_PATIENCE):
            conversation = conversation_of(run.id)
            if run.parent_id not in (None, conversation) or (expected and expected in (run.id, conversation)):
                continue
            if not (latest := await latest_execution(connection, run.id)) or latest.HasField("close_time"):
                continue  # The index lags.
            id = shlex.quote(one_line(run.id, 300))
            if await connection.ids.is_parked(run.id):
                logger.warning("%s is parked. `goalward resume %s` carries it on, and `cancel` ends it.", id, id)
            else:
                logger.warning("%s was open already, and goes on here too. `goalward cancel %s` stops it.", id, id)
