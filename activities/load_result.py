"""Loads a run's large result, so that the workflow can return it whole."""

from goalward.activities.attempts import Attempt
from goalward.activities.worker_state import WorkerState
from goalward.core.limits import MAX_PAYLOAD_BYTES
from goalward.protocol.record import pack
from goalward.protocol.references import is_reference
from goalward.protocol.work import LoadResult, LoadWork


async def load_result(worker: WorkerState, attempt: Attempt, work: LoadWork) -> LoadResult:
    """Return the goal's message, unless the result would then be too large, as a codec can make it."""
    whole = await worker.values(attempt).leaving_attachments().get_result(work.result)
    codec = worker.client.data_converter.payload_codec
    payloads = await codec.encode([pack(whole).payload]) if codec else [pack(whole).payload]
    fits = sum(payload.ByteSize() for payload in payloads) < MAX_PAYLOAD_BYTES
    looks_stored = is_reference(whole.result)  # A reader would follow it.
    return LoadResult(value=whole.result if fits and not looks_stored else work.result.result)
