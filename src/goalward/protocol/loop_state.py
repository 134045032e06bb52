"""Where a tool loop stands."""

from goalward.protocol.chat import ChatMessage, TranscriptNode
from goalward.protocol.compaction import Originals
from goalward.protocol.identity import AgentName
from goalward.protocol.record import Rare, Record
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Usage


class LoopState(Record):
    """A tool loop just before one of its requests.

    It follows from the call and the ledger's entries, so any execution can rebuild it. A run that continues as new
    keeps it in place of the entries that led to it.
    """

    said: tuple[ChatMessage, ...]
    """The messages after the system prompt, as the model is given them."""
    prompt_length: int
    """How many of those the call began with, or what a compaction has left of them."""
    chain: TranscriptNode
    """What the key of the next reply is made from. It covers all that was said, and no later system prompt."""
    replies: int = 0
    tool_calls: int = 0
    steering: int = 0
    """How many steering messages it has."""
    usage: Usage = Usage()
    untrusted: Sources = ()
    effects: tuple[str, ...] = ()
    """The newest of its side effects, in words."""
    effect_count: int = 0
    room: Rare[int] = None
    """As in `Fit`."""
    exchanges: Rare[tuple[ChatMessage, ...]] = None
    """What a compaction has left of the turn's earlier exchanges."""
    originals: Rare[Originals] = None
    handed_to: Rare[AgentName] = None
