"""What a call of `ctx.conversation` is given of the conversation so far, summarised if that has grown too long."""

import dataclasses
from collections.abc import Sequence

from goalward.core.copying import with_fields
from goalward.protocol.chat import ChatMessage, TranscriptNode
from goalward.protocol.conversation_records import Earlier
from goalward.protocol.failure import ENDS_RUN, FailureError
from goalward.protocol.said import history_of

from .model_requests import ModelRequests


async def earlier_for(requests: ModelRequests, keys: Sequence[str], prompt: Sequence[ChatMessage]) -> Earlier:
    """Return the conversation so far for the call with these keys and prompt, summarising it first if need be.

    The run must be a turn of a conversation.
    """
    exchanges = requests.run.exchanges
    await requests.frame.scope.until(lambda: not exchanges.is_summarising)
    assert exchanges.turn is not None
    limit = requests.run.manifest.options.max_history_tokens
    if exchanges.turn.history_tokens > limit:
        exchanges.is_summarising = True
        try:
            # Down to half the limit, so that the next summary is many turns away and the provider's cache lasts.
            await _summarise(requests, Earlier(turn=exchanges.turn, keep_tokens=limit // 2))
        finally:
            exchanges.is_summarising = False
        exchanges.turn = with_fields(exchanges.turn, history_tokens=0)
    items = tuple(requests.frame.transcripts.add(message) for message in history_of(exchanges.before(keys, prompt)))
    return Earlier(turn=exchanges.turn, items=items)


async def _summarise(requests: ModelRequests, earlier: Earlier) -> None:
    """Have the model summarise the conversation's oldest turns.

    If the model gives no summary, the turn goes on with the history as it is, and the next turn tries again.
    """
    summary = dataclasses.replace(
        requests,
        ref=f"{requests.ref}.summary",
        prompt="Summarise the oldest turns",
        attachments=None,
        earlier=earlier,
        purpose="summary",
        call=None,
    )
    try:
        await summary.take(1, TranscriptNode(parent=None, items=()))
    except FailureError as error:
        if error.failure.kind in ENDS_RUN or error.failure.model_fault == "outage" or requests.frame.scope.failure:
            raise
    finally:
        requests.usage += summary.usage
