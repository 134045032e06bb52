"""The conversations of the current step. Activities name these items and fetch only what they lack."""

from collections.abc import Iterable

from goalward.records.calls import Items, ItemsQuery
from goalward.records.chat import ChatMessage, item
from goalward.records.chat import RequestSpec as Offer
from goalward.records.chat import TranscriptNode as Link

from .limits import PAGE_BYTES

_LINKS_AHEAD = 64


class Transcripts:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._parents: dict[str, str | None] = {}

    def add(self, record: ChatMessage | Offer | Link) -> str:
        name, self._texts[name] = item(record)
        return name

    def extend(self, parent: str | None, messages: Iterable[ChatMessage]) -> tuple[str, Link]:
        link = Link(parent=parent, items=tuple(self.add(message) for message in messages))
        name = self.add(link)
        self._parents[name] = parent
        return name, link

    def page(self, query: ItemsQuery) -> Items:
        texts: dict[str, str] = {}
        size = 0
        for name in query.names:
            # A worker that lacks a link probably lacks those before it too.
            current: str | None = name
            for _ in range(_LINKS_AHEAD):
                if current is None or current not in self._texts or size >= PAGE_BYTES:
                    break
                texts[current] = self._texts[current]
                size += len(texts[current])
                current = self._parents.get(current)
        return Items(texts=texts)
