"""A conversation: a series of runs of one agent, which are its turns."""

from typing import Literal
from urllib.parse import quote, unquote

from goalward.protocol.compaction import ShortTurns
from goalward.protocol.identity import AgentName
from goalward.protocol.record import Rare, Record
from goalward.protocol.untrusted import Sources

CONVERSATION_WORKFLOW = "goalward:conversation"
"""No agent can have this name, since it holds a colon."""
SEND_SIGNAL = "send"
WITHDRAW_SIGNAL = "withdraw"
ADMIT_ACTIVITY = "admit turn"
PATIENCE_KEY = "$patience"
"""A key among a message's options: the turn's patience, if no option sets it."""
TRACEPARENT_KEY = "$traceparent"
"""A key among a message's options: the OpenTelemetry span that sent the message."""
MAX_TURN_ID_BYTES = 255
"""The longest workflow id that Temporal's SQL schemas hold. A child with a longer one never starts."""
MAX_KEY_BYTES = 200
"""The longest id of a conversation's workflow. It leaves room in a turn's id for a message id that is a UUID."""

Purpose = Literal["chat", "create", "summary", "openai"]
"""What a model call is for, unless it is a plain one of `ctx.llm`."""


def is_valid_id(id: object, room: int) -> bool:
    """Return whether this can name a conversation or a message, in `room` characters once it is encoded for a URL."""
    return isinstance(id, str) and id.isprintable() and 0 < len(quote(id, safe="")) <= room


def room_for_conversation(agent: str) -> int:
    """Return how long the id of one of this agent's conversations may be."""
    return MAX_KEY_BYTES - len(f"{agent}/".encode(errors="replace"))


def room_for_message(conversation: str) -> int:
    """Return how long the id of a message may be, in the conversation with this key."""
    return MAX_TURN_ID_BYTES - len(f"{conversation}/".encode(errors="replace"))


def conversation_key(agent: str, id: str) -> str:
    """Return the id of a conversation's workflow, which also names it in the store."""
    return f"{agent}/{quote(id, safe='')}"


def conversation_id(key: str) -> str:
    """Return the id that `conversation_key` was given."""
    return unquote(key.partition("/")[2])


def turn_id(conversation: str, message: str) -> str:
    """Return the id of the run that answers a message."""
    return f"{conversation}/{quote(message, safe='')}"


def conversation_of(run: str) -> str | None:
    """Return the key of the conversation whose turn a run's id may name."""
    return run.rpartition("/")[0] if run.count("/") >= 2 else None


class Queued(Record):
    """A message that waits for its turn. Its input and options are JSON text, which only its run reads."""

    run: str
    token: str
    """Tells this message from a repeat of it."""
    input: str
    options: str = "null"
    patience: float | None = None
    traceparent: Rare[str] = None
    is_withdrawn: bool = False


class Queue(Record):
    """What one execution of a conversation's workflow hands to the next."""

    messages: tuple[Queued, ...] = ()


class Turn(Record):
    """A run's place in its conversation."""

    conversation: str
    position: int
    """The turn's position in the conversation, from 1."""
    shortened: Rare[ShortTurns] = None
    """Set once this run has had the earlier turns compacted."""
    handed_to: Rare[AgentName] = None
    """The agent that an earlier turn has handed the conversation to."""
    untrusted: Sources = ()
    """The mark of the earlier turns."""
    is_withdrawn: bool = False
    """Whether it was cancelled before it began."""


class Admission(Record):
    """Asks for a message's place in its conversation."""

    conversation: str
    run: str
    token: str
    """The message's `Queued.token`. It tells a repeat of this request from a second message with the same id."""


class Admitted(Record):
    """The answer to an `Admission`. With neither field set, the message is a repeat and has had its turn."""

    turn: Turn | None = None
    wait_for: str | None = None
    """What the message must wait for before it can be admitted, in words."""


class Earlier(Record):
    """What a model is given before a call's own prompt."""

    turn: Turn
    items: tuple[str, ...] = ()
    """The names of the messages of this turn's earlier exchanges."""
