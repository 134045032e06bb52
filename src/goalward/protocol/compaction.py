"""How a history that has grown too long is made shorter. `models/compacting.py` decides, and the tool loop obeys.

A model's history has three parts: the conversation's earlier turns, this turn's earlier exchanges, and the loop's own
messages. Each is shortened by itself, since each is kept in another place.
"""

from collections.abc import Sequence
from typing import Any, Literal

from goalward.protocol.chat import ChatMessage
from goalward.protocol.record import Count, Flag, Rare, Record

Cause = Literal["limit", "files", "overflow"]
"""The history passed its limit; its files were too large or too many; or the provider refused it as too long."""

_ASK_FOR_SUMMARY = ChatMessage(role="user", content="Summarise our conversation so far.", origin="summary")
_GO_ON = ChatMessage(role="user", content="Go on.", origin="summary")


class Fit(Record):
    """What a request's history must fit. A request without this is never compacted."""

    limit: Rare[int] = None
    """The run's `max_history_tokens`."""
    room: Rare[int] = None
    """The estimated tokens that the model takes, as far as this loop's refused requests have shown."""
    only_if_refused: Flag = False
    compactions: Count = 0
    """How many there have been for this request."""
    reader: Rare[str] = None
    """The name of the tool that reads stored results, if it is not the usual one."""
    originals_from: Rare[int] = None
    """Set if a conversation keeps the loop's own messages: the place of the first that is not among its `Originals`."""


class Originals(Record):
    """A loop's messages as they were before its compactions, for people who read the conversation."""

    parts: tuple[Any, ...] = ()
    """References to lists of messages."""
    stand_ins: int = 0
    """How many of the loop's first messages stand for those. Any later ones are originals themselves."""
    prompt_length: int
    """How many of the originals the call began with."""


class Piece(Record):
    """As much of the old messages as one request can summarise. It is a stored result too."""

    id: str
    text: str
    """The reference to it."""


class Shortened(Record):
    """What one part of a history becomes. A number stands for the message at that place, unchanged."""

    kept: tuple[int | ChatMessage, ...] = ()
    """What comes before the summary."""
    pieces: tuple[Piece, ...] = ()
    """What to summarise. Without any, there is no summary."""
    recent: tuple[int | ChatMessage, ...] = ()
    stored: Rare[Any] = None
    """For earlier turns, which the workflow does not have: a reference to the messages, in place of `recent`."""


class Compaction(Record):
    """The answer to a model request whose history does not fit."""

    cause: Cause
    is_required: bool
    """Whether the provider has refused the history as it is."""
    turns: Rare[Shortened] = None
    exchanges: Rare[Shortened] = None
    own: Rare[Shortened] = None
    originals: Rare[Any] = None
    """If `own` is set: a reference to the loop's messages from `Fit.originals_from` on."""
    tokens_before: int
    tokens_after: int
    """Without the summaries."""
    cleared: int
    """How many messages have given up a result or a file."""
    summarised: int
    room: int
    """The estimated tokens that the model is taken to accept."""
    summary_words: int


class ShortTurns(Record):
    """What stands for a conversation's earlier turns once they are compacted."""

    summary: str = ""
    rest: Any
    """A reference to the messages that follow the summary."""


def with_summary(kept: Sequence[ChatMessage], summary: str, recent: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Return the messages with a summary between them, so that a user's and the model's still alternate.

    A summary is made from what users and tools wrote, so it gets the standing of neither a system prompt nor a user.
    """
    if not summary:
        return [*kept, *recent]
    asked = kept if any(message.role == "user" for message in kept) else [*kept, _ASK_FOR_SUMMARY]
    go_on = [_GO_ON] if recent and recent[0].role == "assistant" else []
    return [*asked, ChatMessage(role="assistant", content=summary, origin="summary"), *go_on, *recent]
