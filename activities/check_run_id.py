"""Keeps a run from repeating an earlier one with its id. Temporal lets anyone start an id again once it has closed."""

import asyncio
import json

from temporalio.service import RPCError

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import Attempt
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import OUTAGE
from goalward.core.cancelling import in_background
from goalward.core.limits import LOCAL_STORE_SECONDS
from goalward.core.retry_loop import retry
from goalward.store.archive import Archive
from goalward.store.run_ids import RunIds
from goalward.store.store import StoreError

_STORE_SECONDS = 3


async def check_at_start(worker: WorkerState, attempt: Attempt, may_repeat_id: bool, is_turn: bool) -> str | None:
    """Raise AttemptFailed if the run's id is used up. Return the id if the store cannot say in time, else None."""
    run = attempt.info.workflow_id or ""
    if worker.check_id and not is_turn and await _is_plainly_new(worker, attempt, run, may_repeat_id):
        return None
    try:
        await asyncio.wait_for(_refuse_if_used(worker, attempt, run, may_repeat_id), _STORE_SECONDS)
    except (StoreError, TimeoutError):
        return run
    if worker.check_id and not is_turn:  # Its conversation knows a turn's id.
        noting = RunIds(worker.store, attempt.info.namespace).note_start(run, attempt.execution)
        await asyncio.wait([in_background(noting)], timeout=LOCAL_STORE_SECONDS)
    return None


async def check_before_effect(worker: WorkerState, attempt: Attempt) -> None:
    """Make the check that failed at the run's start, if it did, and outwait any outage of the store or Temporal."""
    if run := attempt.work.unchecked_id:
        patiently = worker.values(attempt).patiently
        await retry(
            lambda: patiently(lambda: _refuse_if_used(worker, attempt, run, may_repeat_id=True)),
            lambda error: isinstance(error, RPCError) and error.status in OUTAGE,
            longest_pause=1,
        )


async def _is_plainly_new(worker: WorkerState, attempt: Attempt, run: str, may_repeat_id: bool) -> bool:
    """Return True, and note the start, if neither the store nor Temporal knows the id. That is the usual case."""

    async def is_only_execution() -> bool:
        others = f'WorkflowId = {json.dumps(run, ensure_ascii=False)} AND RunId != "{attempt.execution}"'
        return not (may_repeat_id and (await worker.client.count_workflows(others)).count)

    noting = RunIds(worker.store, attempt.info.namespace).note_if_unknown(run, attempt.execution)
    looks = [in_background(is_only_execution()), in_background(noting)]
    await asyncio.wait(looks, timeout=LOCAL_STORE_SECONDS)
    return all(look.done() and not look.exception() and look.result() for look in looks)


async def _refuse_if_used(worker: WorkerState, attempt: Attempt, run: str, may_repeat_id: bool) -> None:
    if await Archive(worker.store, attempt.info.namespace).is_erased(run):
        raise AttemptFailed("invalid", "a run with this id was erased, and must not run again; choose another id")
    if may_repeat_id and worker.check_id and (reason := await worker.check_id(run)):
        raise AttemptFailed("invalid", reason)
