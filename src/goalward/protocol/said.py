"""What a turn of a conversation has said, and the history that a model is given of that."""

from collections.abc import Iterable
from operator import not_
from typing import Any

from pydantic import Field

from goalward.core.copying import with_fields
from goalward.core.text.attachments import is_attachment, label
from goalward.core.text.display import preview
from goalward.protocol.chat import DOES_NOT_FIT, ChatMessage
from goalward.protocol.compaction import Originals
from goalward.protocol.conversation_records import Purpose
from goalward.protocol.identity import AgentName
from goalward.protocol.record import Rare, Record
from goalward.protocol.references import is_reference, is_reference_text, readable
from goalward.protocol.untrusted import Sources

_NO_ANSWER = "[No answer was given.]"
_REFUSED = "[Left out, since the model declined it.]"
_BLOCKED = "[Left out, since it was blocked.]"
_KEPT_CHARACTERS = 2000


class Exchange(Record):
    """What one call of `ctx.conversation` has added to the history: its prompt, replies and tool results."""

    step: int
    step_key: str = ""
    keys: tuple[str, ...] = ()
    """What identifies this call. Another try at the step that repeats the call shares one of these keys.

    That holds even if the system prompt or the model has changed.
    """
    purpose: Purpose = "chat"
    messages: tuple[ChatMessage, ...]
    prompt_length: int
    """How many of the messages the action gave."""
    is_finished: bool
    was_refused: Rare[bool] = None
    """Whether the model or a content filter declined its last request."""
    cut_off: Rare[str] = None
    """The id of the activity that was writing its reply when the run was stopped."""
    originals: Rare[Originals] = None
    """Set if a compaction has changed `messages`."""
    untrusted: Sources = ()

    @property
    def has_called_tools(self) -> bool:
        return any(message.role == "tool" for message in self.messages)

    @property
    def replies(self) -> list[ChatMessage]:
        """The messages that a user may see. That leaves out the prompt, and structured output, which is for code."""
        replies = [one for one in self.messages[self.prompt_length :] if one.origin != "summary"]
        if self.purpose == "chat":
            return list(replies)
        with_tools = (one for one in replies if one.role == "tool" or one.tool_calls or one.origin == "steering")
        return [with_fields(one, content="") if one.tool_calls else one for one in with_tools]


class SavedTurn(Record):
    """All that a turn has said, as the store keeps it."""

    exchanges: tuple[Exchange, ...] = ()
    note: str | None = None
    """How the turn ended, if it did not complete."""
    input: Any = None
    result: Any = None
    handed_to: Rare[AgentName] = None
    """The agent that answers the next turn, after a hand-off."""
    steering_ids: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The ids of the steering messages that it has read."""
    untrusted: Sources = ()
    """The mark of the history up to its end, with that of the earlier turns."""
    reply: Rare[str] = None
    """As in `Result`."""
    terminated: Rare[str] = None
    """The execution that `note` tells of, if that was terminated and so could not save the turn itself."""

    @property
    def messages(self) -> list[ChatMessage]:
        """The turn as a history that any endpoint takes: a user's message is first, and each call has its result."""
        said = history_of(self.exchanges)
        if self.note is None:
            return said
        asked = _BLOCKED if self.reply else f"[{preview(readable(self.input))}]"
        *before, last = said or _without_answer([ChatMessage(role="user", content=asked)])
        # The note joins the last reply, since Bedrock refuses two of the model's messages in a row.
        text = _shortened(last).text if is_reference_text(last.content) else last.text
        return [*before, _say(self.note if text == _NO_ANSWER else f"{text}\n\n{self.note}")]


def history_of(exchanges: Iterable[Exchange]) -> list[ChatMessage]:
    """Return the exchanges' messages, without the answers that did not fit their type and the requests to mend them."""
    said: list[ChatMessage] = []
    for exchange in exchanges:
        for message in exchange.messages:
            is_mend = message.role == "user" and message.text.startswith(DOES_NOT_FIT)
            if is_mend and said and said[-1].role == "assistant":
                said.pop()
            else:
                said.append(message)
        said = said if exchange.is_finished else _without_answer(said, bool(exchange.was_refused))
    return said


def _without_answer(said: list[ChatMessage], were_refused: bool = False) -> list[ChatMessage]:
    """Return a history whose last messages got no reply, with those made short and a stand-in for the reply.

    An endpoint may have refused them for their length or a file, and would then refuse every later turn too. So
    would a content filter, and the words of those that `were_refused` are left out altogether.
    """
    answered = max((n for n, message in enumerate(said, 1) if message.role == "assistant"), default=0)
    rest = [with_fields(one, content=_REFUSED) if were_refused else _shortened(one) for one in said[answered:]]
    return [*said[:answered], *rest, _say(_NO_ANSWER)] if rest else said


def _shortened(message: ChatMessage) -> ChatMessage:
    content = message.content
    if isinstance(content, str):
        text, is_all_there = readable(content), not is_reference_text(content)
    else:
        text, is_all_there = " ".join(map(_part_in_words, content)), all(part.get("type") == "text" for part in content)
    if is_all_there and text.strip() and len(text) <= _KEPT_CHARACTERS:
        return message
    return with_fields(message, content=f"[Shortened, with no files] {text[:_KEPT_CHARACTERS]}")


def _part_in_words(part: dict[str, Any]) -> str:
    if is_reference(part):
        return str(readable(part))
    return label(part) if is_attachment(part) else str(part.get("text", "[a file]"))


def _say(text: str) -> ChatMessage:
    return ChatMessage(role="assistant", content=text)


def ending_note(status: str, standing: Iterable[str], undone: Iterable[str] = (), unknown: Iterable[str] = ()) -> str:
    """Return what later turns are told of an unfinished one. The error is left out: it is not for users."""
    lists = {
        "These side effects have happened and stand": standing,
        "These were undone": undone,
        "These may have happened, so a person must check before they are tried again": unknown,
    }
    facts = [f" {label}: {names}." for label, some in lists.items() if (names := ", ".join(some))]
    return f"[This turn ended as {status}, before it was finished.{''.join(facts)}]"
