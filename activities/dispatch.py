"""The one dynamic activity, which hands each kind of work to its handler.

Being dynamic lets history show users' own names for actions and tools.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from goalward.activities.actions import act, undo
from goalward.activities.answers import read_answer
from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.conditions import observe
from goalward.activities.large_payloads import beat_until_sent, check_in_time
from goalward.activities.model_calls import call_model
from goalward.activities.planner import propose_plan
from goalward.activities.screening import screen
from goalward.activities.start import start
from goalward.activities.tool_calls import call_tool
from goalward.activities.worker_state import WorkerState
from goalward.limits import INLINE_BYTES
from goalward.records.base import pack, unpack
from goalward.records.work import WorkOrder, WorkResult

logger = logging.getLogger("goalward")

_HANDLERS: dict[str, Callable[[WorkerState, Attempt, Any], Awaitable[WorkResult]]] = {
    "start": start,
    "observe": observe,
    "plan": propose_plan,
    "action": act,
    "undo": undo,
    "answer": read_answer,
    "model": call_model,
    "tool": call_tool,
    "screen": screen,
}


def dynamic_activity(worker: WorkerState) -> Callable[[Sequence[RawValue]], Awaitable[RawValue]]:
    @activity.defn(dynamic=True)
    async def perform(args: Sequence[RawValue]) -> RawValue:
        work = unpack(WorkOrder, args[0]).root
        attempt, task = Attempt(work), asyncio.current_task()
        assert task is not None
        worker.running[task] = attempt
        try:
            attempt.check_not_blamed()
            if _is_large(args[0], attempt):
                await check_in_time(worker.client, attempt)
            done = await _HANDLERS[work.kind](worker, attempt, work)
            result = pack(done.model_copy(update={"tries": attempt.facts.tries}) if attempt.info.attempt > 1 else done)
            if _is_large(result, attempt):
                beat_until_sent(worker.client, attempt, task)
            return result
        except asyncio.CancelledError:
            if not attempt.handed_back:
                raise
            error = attempt.requeue("its worker was stopping")
        except CodeNotOnWorker as lack:
            error = attempt.requeue(str(lack))
        except AttemptFailed as failure:
            error = attempt.fail(failure)
        except Exception as bug:
            error = attempt.fail(AttemptFailed("error", f"Goalward could not do this: {bug!r}"))
            logger.error("%s: %s", attempt.info.activity_type, error.message)
        finally:
            attempt.close()
            del worker.running[task]
        # Raised out here, so that it has no cause or context that could carry a secret into history.
        raise error

    return perform


def _is_large(value: RawValue, attempt: Attempt) -> bool:
    """Return whether the SDK may move this payload through the store while the attempt needs heartbeats.

    Half the threshold counts, since a codec may add to the size.
    """
    return not attempt.info.is_local and len(value.payload.data) >= INLINE_BYTES // 2
