"""The text that a model has written so far, as pieces among the scratch notes. Pieces are only added, never changed.

A piece's name is its attempt, its draft and its offset, in digits of fixed width. A later attempt or draft replaces
the text, so a worker that wakes from a freeze cannot spoil it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from goalward.store.scratch import Place, Scratch

_DRAFT_DIGITS = 12


def place_of_piece(execution: str, activity: str, attempt: int, draft: int, offset: int) -> Place:
    return Place(execution, f"text {activity}", f"{attempt:06}{draft:06}{offset:012}")


@dataclass
class WrittenText:
    """One activity's text, as far as it has been read."""

    text: str = ""
    cursor: str = ""
    """The name of the last piece read."""

    @property
    def draft(self) -> str:
        return self.cursor[:_DRAFT_DIGITS]


async def read_on(scratch: Scratch, execution: str, texts: Mapping[str, WrittenText]) -> None:
    """Read the new pieces, and update `texts` in place. They are keyed by the ids of their activities."""
    by_topic = {f"text {activity}": text for activity, text in texts.items()}
    cursors = {topic: text.cursor for topic, text in by_topic.items()}
    for topic, name, piece in await scratch.read_after(execution, cursors) if cursors else ():
        written = by_topic[topic]
        before = written.text if name[:_DRAFT_DIGITS] == written.draft else ""
        written.text, written.cursor = before[: int(name[_DRAFT_DIGITS:])] + piece, name
