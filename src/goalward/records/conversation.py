"""A conversation: a series of runs of one agent, which are its turns, and what each of them said."""

from collections.abc import Iterable
from typing import Literal
from urllib.parse import quote

from goalward.records.base import Rare, Record
from goalward.records.chat import DOES_NOT_FIT, ChatMessage

CONVERSATION_WORKFLOW = "goalward:conversation"
"""No agent can have this name, since it holds a colon."""
SEND_SIGNAL = "send"
WITHDRAW_SIGNAL = "withdraw"
ADMIT_ACTIVITY = "admit turn"
PATIENCE_KEY = "$patience"
"""Beside a message's id and options: the turn's patience if no option sets it."""
MAX_QUOTED_ID = 300

Purpose = Literal["chat", "create", "summary"]
"""What a model call is for, if `ctx.conversation` has made it."""


def is_valid_id(id: object) -> bool:
    """Return whether this can name a conversation or a message. A turn's id holds both, and Temporal allows 1,000."""
    return isinstance(id, str) and id.isprintable() and 0 < len(quote(id, safe="")) <= MAX_QUOTED_ID


def conversation_key(agent: str, id: str) -> str:
    """Return the id of a conversation's workflow, which also names it in the store."""
    return f"{agent}/{quote(id, safe='')}"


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
    is_withdrawn: bool = False


class Queue(Record):
    """What one execution of a conversation's workflow hands to the next."""

    messages: tuple[Queued, ...] = ()


class Turn(Record):
    """A run's place in its conversation."""

    conversation: str
    position: int
    """From 1."""
    history_tokens: int = 0
    """An estimate for what a model is given of the earlier turns. It is 0 once this run has had those summarised."""
    is_withdrawn: bool = False
    """Whether it was cancelled before it began."""


class Admission(Record):
    """Asks for a message's place in its conversation."""

    conversation: str
    run: str
    token: str
    """The same when this very request is repeated, and another for a repeat of the message."""


class Admitted(Record):
    """With neither field set, the message is a repeat and has had its turn."""

    turn: Turn | None = None
    wait_for: str | None = None


class Exchange(Record):
    """What one call of `ctx.conversation` has added to the history: its prompt, replies and tool results."""

    key: str
    """The same for the same call in another try at its step."""
    step: int
    messages: tuple[ChatMessage, ...]
    is_finished: bool

    @property
    def has_called_tools(self) -> bool:
        return any(message.role == "tool" for message in self.messages)


class Earlier(Record):
    """What a model is given before a call's own prompt."""

    turn: Turn
    items: tuple[str, ...] = ()
    """The names of the messages of this turn's earlier exchanges."""
    keep_tokens: Rare[int] = None
    """Set if the request is for a summary: of all turns but the newest that fit this many tokens."""


class SavedTurn(Record):
    """All that a turn has said, as the store keeps it."""

    exchanges: tuple[Exchange, ...] = ()
    note: str | None = None
    """How the turn ended, if it did not complete."""
    headline: str = ""
    """The start of its input, which stands for the user's message if it failed before any exchange."""

    @property
    def messages(self) -> list[ChatMessage]:
        """A history that any endpoint takes: it starts with a user's message, and each call has its result."""
        said = history_of(self.exchanges)
        if self.note is None:
            return said
        said = said or [ChatMessage(role="user", content=self.headline or "(no text)")]
        if said[-1].role == "assistant":  # Bedrock refuses two of the model's messages in a row.
            return [*said[:-1], ChatMessage(role="assistant", content=f"{said[-1].text}\n\n{self.note}")]
        return [*said, ChatMessage(role="assistant", content=self.note)]


def history_of(exchanges: Iterable[Exchange]) -> list[ChatMessage]:
    """Return the exchanges' messages, without the answers that did not fit their type and the requests to mend them."""
    said: list[ChatMessage] = []
    for message in (message for exchange in exchanges for message in exchange.messages):
        is_mend = message.role == "user" and message.text.startswith(DOES_NOT_FIT)
        if is_mend and said and said[-1].role == "assistant":
            said.pop()
        else:
            said.append(message)
    return said


def ending_note(status: str, standing: Iterable[str], undone: Iterable[str] = ()) -> str:
    """Return what later turns are told of an unfinished one. The error is left out: it is not for users."""
    lists = {"These side effects have happened and stand": standing, "These were undone": undone}
    facts = [f" {label}: {names}." for label, some in lists.items() if (names := ", ".join(some))]
    return f"[This turn ended as {status}, before it was finished.{''.join(facts)}]"
