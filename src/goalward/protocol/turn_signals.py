"""Reads the signals of a conversation's workflow. The workflow and clients that read its history both ask here."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from temporalio.common import RawValue

from goalward.protocol.conversation_records import (
    PATIENCE_KEY,
    TRACEPARENT_KEY,
    Queued,
    is_valid_id,
    room_for_message,
    turn_id,
)
from goalward.protocol.span_ids import valid_traceparent


def queued_from(conversation: str, args: Sequence[RawValue], token: str) -> Queued:
    """Return the message in a signal: the agent's input, and then its id, or an object with "id" and run options.

    Nothing is refused here, since nobody would hear of it. What is wrong is left in the options, and fails the turn.
    `token` is also the id of a message that has none.
    """
    input, options = (args[n].payload.data.decode(errors="replace") if len(args) > n else "" for n in (0, 1))
    id, patience, traceparent, envelope = token, None, None, parsed_json(options)
    fields = (
        dict(envelope) if isinstance(envelope, dict) else {"id": envelope} if _is_id(envelope, conversation) else None
    )
    if fields is not None:
        id = str(fields.pop("id")) if _is_id(fields.get("id"), conversation) else id
        patience = 0 if fields.pop(PATIENCE_KEY, None) == 0 else None
        traceparent = valid_traceparent(fields.pop(TRACEPARENT_KEY, None))
        options = json.dumps(fields)
    run = turn_id(conversation, id)
    return Queued(
        run=run,
        token=token,
        input=input or "null",
        options=options or "null",
        patience=patience,
        traceparent=traceparent,
    )


def withdrawn_run(args: Sequence[RawValue]) -> Any:
    """Return the run id that a withdraw signal names. It is not validated, so it may be any JSON value or None."""
    return parsed_json(args[0].payload.data.decode(errors="replace")) if args else None


def _is_id(value: Any, conversation: str) -> bool:
    return type(value) in (str, int) and is_valid_id(str(value), room_for_message(conversation))


def parsed_json(text: str) -> Any:
    """Return the value, or None if the text is no JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
