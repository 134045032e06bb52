"""A bounded cache of the parts of transcripts, by name. A miss costs a query to the run, and nothing else."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeVar

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.limits import MIB
from goalward.protocol.calls import ITEMS_QUERY, Items, ItemsQuery
from goalward.protocol.chat import ChatMessage, RequestSpec, TranscriptNode, item
from goalward.protocol.references import STORED
from goalward.store.large_values import LargeValues

Item = TypeVar("Item", ChatMessage, RequestSpec, TranscriptNode)
_NAMES_PER_QUERY = 2000
_MOST_BYTES = 64 * MIB
_BYTES_BESIDES_TEXT = 2000
"""What a parsed record and its place in the cache take, as measured on a worker."""


class TranscriptCache:
    """Messages, request specs and transcript nodes by their hashes. The least recently used go first."""

    def __init__(self) -> None:
        self._size = 0
        self._items: OrderedDict[str, tuple[ChatMessage | RequestSpec | TranscriptNode, int]] = OrderedDict()
        self._whole: set[str] = set()
        """The names of those that have no reference to the store. A long loop sends them again with each request."""

    def add(self, record: ChatMessage | RequestSpec | TranscriptNode) -> str:
        """Keep a part, and return its name."""
        name, text = item(record)
        self._keep(name, record, text)
        return name

    async def transcript(self, run: WorkflowClient, values: LargeValues, last: TranscriptNode) -> list[ChatMessage]:
        """Return the whole messages of the transcript that ends with this node."""
        nodes = [last]
        while parent := nodes[-1].parent:
            hit = self._items.get(parent)
            nodes.append(
                hit[0]
                if hit and isinstance(hit[0], TranscriptNode)
                else (await self.get(run, TranscriptNode, [parent]))[0]
            )
        names = [name for node in reversed(nodes) for name in node.items]
        named = zip(names, await self.get(run, ChatMessage, names), strict=True)
        return [message if name in self._whole else await values.get_chat(message) for name, message in named]

    async def get(self, run: WorkflowClient, kind: type[Item], names: Sequence[str]) -> list[Item]:
        """Return the named parts, asking the run for those that are not here."""
        found: dict[str, Item] = {}
        for name in names:
            if (hit := self._items.get(name)) and type(hit[0]) is kind:
                self._items.move_to_end(name)
                found[name] = hit[0]
        while missing := [name for name in dict.fromkeys(names) if name not in found]:
            page = await run.query(ITEMS_QUERY, ItemsQuery(names=tuple(missing[:_NAMES_PER_QUERY])), Items)
            if not page.texts:
                raise AttemptFailed("cancelled", "its action has ended")
            for name, text in page.texts.items():
                found[name] = kind.model_validate_json(text)
                self._keep(name, found[name], text)
        return [found[name] for name in names]

    def _keep(self, name: str, record: ChatMessage | RequestSpec | TranscriptNode, text: str) -> None:
        if name not in self._items:
            self._items[name] = (record, len(text) + _BYTES_BESIDES_TEXT)
            self._size += len(text) + _BYTES_BESIDES_TEXT
            if STORED not in text:
                self._whole.add(name)
        while self._size > _MOST_BYTES:
            oldest, (_, size) = self._items.popitem(last=False)
            self._size -= size
            self._whole.discard(oldest)
