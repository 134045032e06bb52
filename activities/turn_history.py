"""What activities do for a conversation: load its earlier turns, save a turn, and send the next."""

import asyncio
import contextlib
import json

from pydantic_core import from_json

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import Attempt
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition.chat_input import input_maker
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError
from goalward.core.limits import LOCAL_STORE_SECONDS
from goalward.core.text.attachments import OPTIONAL, is_attachment
from goalward.protocol.base_work import WorkResult
from goalward.protocol.chat import ChatMessage
from goalward.protocol.compaction import ShortTurns, with_summary
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW, SEND_SIGNAL, Turn
from goalward.protocol.record import raw_json
from goalward.protocol.said import Exchange
from goalward.protocol.tenants import priority_of
from goalward.protocol.work import NextTurnWork, SaveTurnWork
from goalward.store.live_text import WrittenText, read_on
from goalward.store.store import StoreError
from goalward.store.turns import Compacted, History, Turns


async def earlier_turns(worker: WorkerState, attempt: Attempt, turn: Turn) -> list[ChatMessage]:
    """Return what a model is given of the turns before this one."""
    values, history = worker.values(attempt), History(None, [])
    if turn.shortened:
        history = (await _load(worker, attempt, turn.shortened)).as_history(turn.position - 1)
    elif turn.position > 1:
        history = await values.patiently(lambda: turns_of(worker, turn).history(turn.position))
    said = [message for one in history.turns for message in one.turn.messages]
    whole = await values.get_chats(with_summary((), history.summary.text if history.summary else "", said))
    return list(map(_with_optional_files, whole))


async def save_turn(worker: WorkerState, attempt: Attempt, work: SaveTurnWork) -> WorkResult:
    """Store what a turn has said and called, and what it has left of the turns before it."""
    values, turn, turns = worker.values(attempt), work.turn, turns_of(worker, work.turn)
    try:
        async with asyncio.timeout(LOCAL_STORE_SECONDS if attempt.info.is_local else None):
            exchanges = [await _with_half_written_reply(worker, attempt, one) for one in work.said.exchanges]
            said = with_fields(work.said, exchanges=tuple(exchanges))
            if turn.shortened:
                left = await _load(worker, attempt, turn.shortened)
                await values.patiently(lambda: turns.save_compacted(turn.position, left))
            await values.patiently(lambda: turns.save(turn.position, said, work.calls))
    except TimeoutError:  # An ordinary activity takes over.
        raise AttemptFailed("timeout", "the store is slow") from None
    return WorkResult()


async def send_next_turn(worker: WorkerState, attempt: Attempt, work: NextTurnWork) -> WorkResult:
    """Send a text to the run's conversation. Its id makes a repeat harmless."""
    try:
        input = input_maker(worker.agent(attempt))(work.text, ())
    except DefinitionError as error:
        raise AttemptFailed("invalid", str(error)) from None
    if attempt.playback is None:
        await worker.client.start_workflow(
            CONVERSATION_WORKFLOW,
            id=work.conversation or "",
            task_queue=worker.task_queue,
            priority=priority_of(work.conversation or ""),
            start_signal=SEND_SIGNAL,
            start_signal_args=[raw_json(json.dumps(one)) for one in (input, {**work.options, "id": work.id})],
        )
    return WorkResult()


def turns_of(worker: WorkerState, turn: Turn) -> Turns:
    """Return the stored turns of the conversation that this turn belongs to."""
    return Turns(worker.store, worker.client.data_converter.payload_codec, worker.client.namespace, turn.conversation)


async def _load(worker: WorkerState, attempt: Attempt, shortened: ShortTurns) -> Compacted:
    return Compacted(content=shortened.summary, rest=from_json(await worker.values(attempt).get(shortened.rest)))


async def _with_half_written_reply(worker: WorkerState, attempt: Attempt, exchange: Exchange) -> Exchange:
    """Return an exchange whose last request was cut off with what people had seen of the reply."""
    if exchange.cut_off is None:
        return exchange
    written = WrittenText()
    with contextlib.suppress(StoreError):
        await read_on(worker.jobs.scratch, attempt.execution, {exchange.cut_off: written})
    reply = await worker.values(attempt).put_chat(ChatMessage(role="assistant", content=written.text))
    return with_fields(exchange, messages=(*exchange.messages, *[reply] * bool(written.text.strip())), cut_off=None)


def _with_optional_files(message: ChatMessage) -> ChatMessage:
    """Mark a message's files as ones to leave out if they are refused, or one file would fail every later turn."""
    if isinstance(message.content, str):
        return message
    parts = [{**part, OPTIONAL: True} if is_attachment(part) else part for part in message.content]
    return with_fields(message, content=parts)
