"""A bounded cache of transcript items. A miss costs a query to the run, and nothing else."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeVar

from goalward.activities.attempts import AttemptFailed
from goalward.activities.bridge.workflow_client import WorkflowClient
from goalward.limits import MIB
from goalward.records.calls import ITEMS_QUERY, Items, ItemsQuery
from goalward.records.chat import ChatMessage, RequestSpec, TranscriptNode, item

Item = TypeVar("Item", ChatMessage, RequestSpec, TranscriptNode)
_NAMES_PER_QUERY = 2000


class TranscriptCache:
    def __init__(self, capacity: int = 64 * MIB) -> None:
        self._capacity = capacity
        self._size = 0
        self._items: OrderedDict[str, tuple[ChatMessage | RequestSpec | TranscriptNode, int]] = OrderedDict()

    def add(self, record: ChatMessage | RequestSpec | TranscriptNode) -> str:
        name, text = item(record)
        self._keep(name, record, len(text))
        return name

    async def transcript(self, run: WorkflowClient, link: TranscriptNode) -> list[ChatMessage]:
        links = [link]
        while parent := links[-1].parent:
            hit = self._items.get(parent)
            links.append(
                hit[0]
                if hit and isinstance(hit[0], TranscriptNode)
                else (await self.get(run, TranscriptNode, [parent]))[0]
            )
        return await self.get(run, ChatMessage, [name for link in reversed(links) for name in link.items])

    async def get(self, run: WorkflowClient, kind: type[Item], names: Sequence[str]) -> list[Item]:
        found: dict[str, Item] = {}
        for name in names:
            if (hit := self._items.get(name)) and isinstance(hit[0], kind):
                self._items.move_to_end(name)
                found[name] = hit[0]
        while missing := [name for name in dict.fromkeys(names) if name not in found]:
            page = await run.query(ITEMS_QUERY, ItemsQuery(names=tuple(missing[:_NAMES_PER_QUERY])), Items)
            if not page.texts:
                raise AttemptFailed("cancelled", "its action has ended")
            for name, text in page.texts.items():
                found[name] = kind.model_validate_json(text)
                self._keep(name, found[name], len(text))
        return [found[name] for name in names]

    def _keep(self, name: str, record: ChatMessage | RequestSpec | TranscriptNode, size: int) -> None:
        if name not in self._items:
            self._items[name] = (record, size + 1000)  # A parsed record is larger than its text.
            self._size += size + 1000
        while self._size > self._capacity:
            self._size -= self._items.popitem(last=False)[1][1]
