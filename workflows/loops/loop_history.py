"""What a tool loop has said so far, and the transcript by which its next request names that."""

from collections.abc import Sequence

from goalward.core.copying import with_fields
from goalward.protocol.chat import ChatMessage, TranscriptNode, count_instructions, item
from goalward.protocol.loop_state import LoopState

from ..state.transcripts import Transcripts


class LoopHistory:
    """A loop's state, with its system prompt in front. A request names only what is new since the one before."""

    def __init__(
        self, transcripts: Transcripts, base: str | None, messages: Sequence[ChatMessage], chain: TranscriptNode | None
    ) -> None:
        """The loop begins with the transcript `base` and then `messages`. By default, so does its `chain`."""
        self._transcripts = transcripts
        whole = [*transcripts.messages_of(base), *messages]
        start = count_instructions(whole)
        self.opening, self.node = transcripts.extend(base, messages)
        self.head = self.opening
        """The name of the transcript so far. `node` is its last part."""
        self.system = whole[:start]
        self.state = LoopState(said=tuple(whole[start:]), prompt_length=len(whole) - start, chain=chain or self.node)

    def add_round(self, reply: ChatMessage, results: Sequence[ChatMessage]) -> None:
        """Add a reply and its tools' results."""
        state = self.state
        self.head, self.node = self._transcripts.extend(self.head, [reply, *results])
        self.state = with_fields(
            state,
            said=(*state.said, reply, *results),
            chain=TranscriptNode(parent=item(state.chain)[0], items=self.node.items),
            replies=state.replies + 1,
            tool_calls=state.tool_calls + len(reply.tool_calls),
        )

    def add_steering(self, texts: Sequence[str]) -> None:
        """Add a person's messages. It makes no difference to the chain whether they came together."""
        if not texts:
            return
        state, messages = self.state, [ChatMessage(role="user", content=text, origin="steering") for text in texts]
        names = tuple(map(self._transcripts.add, messages))
        self.head, self.node = self._transcripts.join(self.node, names)
        chain = with_fields(state.chain, items=(*state.chain.items, *names))
        self.state = with_fields(
            state, said=(*state.said, *messages), chain=chain, steering=state.steering + len(texts)
        )

    def start_over(self, state: LoopState, system: Sequence[ChatMessage] | None = None) -> None:
        """Go on with a transcript that does not extend the last one."""
        self.state, self.system = state, self.system if system is None else list(system)
        self.head, self.node = self._transcripts.extend(None, [*self.system, *state.said])
