"""Heartbeats that go straight to the server. Unlike the SDK's, they get an answer, and outlast the activity."""

import asyncio
from typing import Any

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError, RPCStatusCode

from goalward.protocol.attempt_progress import Progress
from goalward.protocol.record import pack


async def beat_directly(client: Client, info: activity.Info, progress: Progress) -> bool | None:
    """Send one heartbeat, and return whether its attempt is still current, or None if the server did not say."""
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
        await handle.heartbeat(pack(progress))
    except AsyncActivityCancelledError:
        pass  # The SDK's own heartbeat brings the cancel.
    except RPCError as error:
        return False if error.status == RPCStatusCode.NOT_FOUND else None
    return True


def beat_until_sent(client: Client, progress: Progress, seconds: float, sending: asyncio.Task[Any]) -> None:
    """Send heartbeats until the task that sends the current activity's result is done.

    The SDK moves a payload that is too large for history to the store first, and sends no heartbeat meanwhile.
    """
    info = activity.info()

    async def beat() -> None:
        await asyncio.sleep(seconds / 4)
        while await beat_directly(client, info, progress) is not False:
            await asyncio.sleep(seconds)

    beating = asyncio.create_task(beat())
    sending.add_done_callback(lambda _: beating.cancel())
