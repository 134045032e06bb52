"""The conversations of one step. Activities get the names of their parts, and fetch only those that they lack."""

from collections.abc import Iterable, Iterator

from goalward.core.limits import PAGE_BYTES
from goalward.protocol.calls import Items
from goalward.protocol.chat import ChatMessage, RequestSpec, TranscriptNode, item

_NODES_AHEAD = 64


class Transcripts:
    """The JSON of each message, request spec and transcript node, by its hash."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._nodes: dict[str, TranscriptNode] = {}

    def add(self, record: ChatMessage | RequestSpec | TranscriptNode) -> str:
        """Keep a part, and return its name."""
        name, self._texts[name] = item(record)
        return name

    def extend(self, parent: str | None, messages: Iterable[ChatMessage]) -> tuple[str, TranscriptNode]:
        """Return the name and the node of the transcript `parent` followed by these messages."""
        return self.join(TranscriptNode(parent=parent, items=()), map(self.add, messages))

    def join(self, node: TranscriptNode, names: Iterable[str]) -> tuple[str, TranscriptNode]:
        """Return the name and the node of a transcript whose last part has these messages too."""
        node = TranscriptNode(parent=node.parent, items=(*node.items, *names))
        name = self.add(node)
        self._nodes[name] = node
        return name, node

    def messages_of(self, name: str | None) -> list[ChatMessage]:
        """Return the messages of the transcript with this name."""
        nodes = []
        while name is not None:
            nodes.append(self._nodes[name])
            name = nodes[-1].parent
        return [ChatMessage.model_validate_json(self._texts[one]) for node in reversed(nodes) for one in node.items]

    def find(self, name: str | None) -> Iterator[tuple[str, str]]:
        """Yield a part's name and text, then those of the nodes before it, which its reader probably lacks too."""
        for _ in range(_NODES_AHEAD):
            if name is None or name not in self._texts:
                return
            yield name, self._texts[name]
            name = self._nodes[name].parent if name in self._nodes else None


def page_of(all_transcripts: list[Transcripts], names: Iterable[str]) -> Items:
    """Return as many of the named parts as fit into the answer to one query."""
    texts: dict[str, str] = {}
    size = 0
    for name, text in (part for wanted in names for one in all_transcripts for part in one.find(wanted)):
        if size >= PAGE_BYTES:
            break
        texts[name] = text
        size += len(text)
    return Items(texts=texts)
