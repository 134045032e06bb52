"""Carries one open run over from an older engine. docs/architecture.md describes the steps."""

import uuid
from collections.abc import Awaitable

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward._sdk.fence import FENCE
from goalward.client.connection import Connection
from goalward.client.older_runs import OlderRun, fold_execution, open_sub_runs
from goalward.client.raw_history import first_event, latest_execution
from goalward.client.successors import link_of, predecessor_of
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.ledger.releases import read_checkpoint
from goalward.protocol.calls import FENCE_SIGNAL
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.upgrade import CARRY_OVER_REASON, CarriedOver
from goalward.store.scratch import Place

_LEASE_SECONDS = 15
_NOT_COPIED = (
    ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE,
    ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_CANCEL_REQUEST,
)


async def hand_to_this_engine(connection: Connection, older: OlderRun) -> bool:
    """Fence the run and its sub-runs, and reset it to its first task. Return False if another worker is doing that.

    The reset copies the fence, so no older worker can take the new execution either. Stopping at any point loses
    nothing: a fenced run only stands still until a worker comes to it again.
    """
    if not await connection.scratch.take_lease(Place(older.execution, "carry over", "lease"), _LEASE_SECONDS):
        return False
    for run, execution in ((older.run, older.execution), *older.sub_runs):
        await _if_open(_fence(connection, run, execution))
    latest = await latest_execution(connection, older.run)
    if latest is None or latest.execution.run_id != older.execution or latest.HasField("close_time"):
        return False
    request = ResetWorkflowExecutionRequest(
        namespace=connection.temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=older.run, run_id=older.execution),
        reason=CARRY_OVER_REASON,
        workflow_task_finish_event_id=older.first_task,
        request_id=str(uuid.uuid4()),
        reset_reapply_exclude_types=_NOT_COPIED,
        identity=connection.temporal.identity,
    )
    await connection.temporal.workflow_service.reset_workflow_execution(request)  # A repeat would reset it again.
    return True


async def fold_source(connection: Connection, run: str, execution: str) -> CarriedOver:
    """Return the checkpoint with which this execution goes on, and end the sub-runs that it will start again."""
    link = await link_of(connection, run, execution)
    if link is None:
        raise GoalwardError(f'"{run}" has the signal "{FENCE_SIGNAL}", but continues no other execution. Terminate it.')
    reader = await fold_execution(connection, run, await predecessor_of(connection, run, link))
    ended: set[tuple[str, str]] = set()
    while sub_runs := [one for one in await open_sub_runs(connection, reader) if one not in ended]:
        for sub_run in sub_runs:
            await _if_open(_fence(connection, *sub_run))
        for id, last in reversed(sub_runs):  # Children first, or the end of their parent would cancel them.
            handle = connection.temporal.get_workflow_handle(id, run_id=last)
            await _if_open(handle.terminate(reason=CARRY_OVER_REASON))
        ended.update(sub_runs)

    checkpoint = reader.checkpoint()
    if not link.copied_signals:  # Only its parent knows whether a sub-run is still held back, and its conversation.
        given = await _given_by_parent(connection, run, execution)
        checkpoint = with_fields(checkpoint, awaits_turn=given.awaits_turn, conversation=given.conversation)
    if checkpoint.ending and checkpoint.ending.kind == "cancelled":  # Or Temporal would show it as failed.
        await connection.temporal.get_workflow_handle(run, run_id=execution).cancel()
    return CarriedOver(checkpoint=checkpoint, signals_folded=link.copied_signals, sub_runs=reader.open_sub_runs)


async def _given_by_parent(connection: Connection, run: str, execution: str) -> Checkpoint:
    payloads = (
        await first_event(connection, run, execution)
    ).workflow_execution_started_event_attributes.input.payloads
    return read_checkpoint(await connection.temporal.data_converter.decode(payloads, [RawValue] * len(payloads)))


async def _fence(connection: Connection, run: str, execution: str) -> None:
    await connection.temporal.get_workflow_handle(run, run_id=execution).signal(FENCE_SIGNAL, RawValue(FENCE))


async def _if_open(request: Awaitable[None]) -> None:
    try:
        await request
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
