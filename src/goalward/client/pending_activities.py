"""Reads what a run is doing right now, which its history does not have yet."""

import contextlib
from dataclasses import dataclass

from temporalio.service import RPCError

from goalward.client.connection import Connection
from goalward.client.presence import is_untaken
from goalward.protocol.attempt_progress import Progress
from goalward.protocol.bridge import DELIVERY_ID_PREFIX
from goalward.store.live_text import WrittenText, read_on
from goalward.store.store import StoreError

_TEXT_SHOWN = 16_000


@dataclass(frozen=True)
class Activity:
    """Something that a run is doing right now.

    Attributes:
        id: Its Temporal activity id.
        name: The name of the action or tool, or "model".
        attempt: The number of its current attempt, from 1.
        text: The last 16,000 characters that a model has written so far. Empty while no worker has the call.
        last_error: What went wrong last, or what it waits for.
    """

    id: str
    name: str
    attempt: int
    text: str
    last_error: str | None


async def pending_activities(connection: Connection, run: str) -> list[Activity]:
    """Return the actions, model calls and tools that a run has under way, or none if Temporal cannot say."""
    if not connection.online:
        return []
    try:
        described = await connection.temporal.get_workflow_handle(run).describe()
    except RPCError:
        return []
    converter, found = connection.temporal.data_converter, []
    pending = described.raw_description.pending_activities
    texts = {
        one.activity_id: WrittenText() for one in pending if one.activity_type.name == "model" and not is_untaken(one)
    }
    with contextlib.suppress(StoreError):
        await read_on(connection.scratch, described.run_id, texts)
    for activity in pending:
        if activity.activity_id.startswith(DELIVERY_ID_PREFIX):
            continue
        beats = await converter.decode(activity.heartbeat_details.payloads)
        progress = Progress.model_validate(beats[0]) if beats else Progress()
        error = progress.errors[-1] if progress.errors else None
        text = texts.get(activity.activity_id, WrittenText()).text[-_TEXT_SHOWN:]
        found.append(Activity(activity.activity_id, activity.activity_type.name, activity.attempt, text, error))
    return sorted(found, key=lambda activity: activity.id)
