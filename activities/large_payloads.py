"""Keeps a slow store from making an activity run twice, where a whole payload is too large for history.

That is the case for large values of the first engine, and for records of many small ones. The SDK fetches such an input
before the activity starts and stores such a result after it returns. It sends no heartbeat in that time, so these go to
the server directly.
"""

import asyncio
import logging
from typing import Any

from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError, RPCStatusCode

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import BEAT_SECONDS, Attempt
from goalward.records.base import pack

logger = logging.getLogger("goalward")


async def check_in_time(client: Client, attempt: Attempt) -> None:
    """Raise AttemptFailed if Temporal gave this attempt up while it waited for its input."""
    if not await _beat(client, attempt):
        problem = "its input took too long to arrive from the store"
        logger.warning("%s: attempt %d is dropped, as %s.", attempt.info.activity_type, attempt.info.attempt, problem)
        raise AttemptFailed("crash", problem, retryable=True)


def beat_until_sent(client: Client, attempt: Attempt, sending: asyncio.Task[Any]) -> None:
    """Send heartbeats until the task that sends the activity's result is done."""

    async def beat() -> None:
        await asyncio.sleep(BEAT_SECONDS)
        while await _beat(client, attempt):
            await asyncio.sleep(BEAT_SECONDS)

    beating = asyncio.create_task(beat())
    sending.add_done_callback(lambda _: beating.cancel())


async def _beat(client: Client, attempt: Attempt) -> bool:
    """Send one heartbeat, and return whether the attempt is still current."""
    info = attempt.info
    context = ActivitySerializationContext(
        namespace=info.namespace,
        activity_id=info.activity_id,
        activity_type=info.activity_type,
        activity_task_queue=info.task_queue,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        is_local=False,
    )
    handle = client.get_async_activity_handle(task_token=info.task_token).with_context(context)
    try:
        await handle.heartbeat(pack(attempt.progress))
    except AsyncActivityCancelledError:
        pass  # The SDK's own heartbeat brings the cancel.
    except RPCError as error:
        return error.status != RPCStatusCode.NOT_FOUND
    return True
