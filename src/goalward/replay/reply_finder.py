"""Finds the recorded reply to a prompt, or says how the prompt has changed."""

from collections.abc import Hashable, Iterable

from goalward.core.text.display import preview
from goalward.hosting.worker import Prompt
from goalward.protocol.chat import TranscriptNode, item
from goalward.protocol.record import digest
from goalward.protocol.work import ModelWork
from goalward.replay.counterparts import Counterparts
from goalward.replay.entry_finder import Entries
from goalward.replay.recording import Place, RecordedReply, Recording
from goalward.replay.texts import Texts, diff
from goalward.store.large_values import LargeValues

_IN_CONVERSATION = "[earlier turns]"


class Replies:
    """The recorded replies of one run and its sub-runs."""

    def __init__(
        self,
        recording: Recording,
        counterparts: Counterparts,
        texts: Texts,
        values: LargeValues,
        default_model: str | None,
    ) -> None:
        self.entries = Entries(recording.replies, counterparts)
        self._recording, self._texts, self._values, self._default_model = recording, texts, values, default_model
        named = {name for node in recording.nodes.values() for name in node.items}
        self._only_named = named - recording.messages.keys()
        """Messages that the workflow wrote itself, and of which history has only the hash."""
        self._offers_only_named = {entry.offer for entry in recording.replies} - recording.offers.keys()
        self._message_texts: dict[str, str] = {}
        self._recorded_summaries: dict[str, str] = {}
        """By the name of a summary in this run, that of the recorded one which it stands for."""

    async def take(self, place: Place, work: ModelWork, prompt: Prompt, has_diverged: bool) -> RecordedReply | None:
        """Return the reply to an equal request. Once the run `has_diverged`, what it said before counts too."""
        earlier = work.earlier.items if work.earlier else None

        def fitting(entries: Iterable[RecordedReply]) -> list[RecordedReply]:
            return [e for e in entries if self._is_same_model(e, work) and (not has_diverged or e.earlier == earlier)]

        equal = fitting(await self.entries.equal(place, _names_of, (work.transcript, work.offer, earlier is None)))
        if found := self.entries.take(place, work.ref, equal):
            return found
        if not has_diverged:
            self._pair_summaries(self.entries.nearest(place, work.ref), prompt)
        equal += fitting(await self.entries.equal(place, self._digest_of, digest(self._new_text(work, prompt))))
        # How often a run asks again during an outage is partly chance.
        outage = next((one for one in equal[-1:] if one.failure and one.failure.model_fault == "outage"), None)
        return self.entries.take(place, work.ref, equal) or outage

    async def explain(self, place: Place, work: ModelWork, prompt: Prompt) -> tuple[str, RecordedReply | None]:
        """Say what is new about a request, and return the recorded one that it is taken to replace."""
        old = self.entries.nearest(place, work.ref)
        if old is None:
            newest = f": {preview(prompt.messages[-1].text)}" if prompt.messages else ", for a summary"
            return f"it asks a model once more than the recording has{newest}", None
        if changes := diff(await self._old_text(old), self._new_text(work, prompt)):
            return f"the prompt has changed\n{changes}", old
        if not self._is_same_model(old, work):
            return f"the model has changed from {_model_of(old)} to {work.model or self._default_model}", old
        return "the prompt follows other messages of this turn", old

    def _pair_summaries(self, old: RecordedReply | None, prompt: Prompt) -> None:
        """Take each summary in the prompt for the one at its place in the recorded request.

        Its text is a recorded reply, and its list of effects follows from calls that have been compared. But a tool's
        result is played without the calls inside it, so here that list lacks their effects.
        """
        for name, message in zip(self._names_in(old) if old else (), prompt.messages, strict=False):
            if (message.origin, message.role) == ("summary", "assistant") and name in self._only_named:
                self._recorded_summaries[item(message)[0]] = name

    def _is_same_model(self, entry: RecordedReply, work: ModelWork) -> bool:
        """Return whether both requests are for one model. A default that is not set, as in CI, matches any."""
        old, new = _model_of(entry), work.model or self._default_model
        return old is None or new is None or old == new

    def _new_text(self, work: ModelWork, prompt: Prompt) -> str:
        said = []
        for message in prompt.messages:
            name = item(message)[0] if self._only_named else ""
            name = name if name in self._only_named else self._recorded_summaries.get(name, name)
            said.append(_not_kept(name) if name in self._only_named else self._texts.of_message(message))
        is_only_named = work.offer in self._offers_only_named
        return _whole(
            _not_kept(work.offer) if is_only_named else self._texts.of_offer(prompt.spec),
            work.earlier is not None,
            said,
        )

    def _names_in(self, entry: RecordedReply) -> list[str]:
        names: list[str] = []
        node: TranscriptNode | None = entry.transcript
        while node:
            names[:0], parent = node.items, node.parent
            if (node := self._recording.nodes.get(parent or "")) is None and parent:
                names.insert(0, parent)
        return names

    async def _old_text(self, entry: RecordedReply) -> str:
        spec = self._recording.offers.get(entry.offer)
        said = [await self._text_of(name) for name in self._names_in(entry)]
        return _whole(self._texts.of_offer(spec) if spec else _not_kept(entry.offer), entry.earlier is not None, said)

    async def _text_of(self, name: str) -> str:
        if name not in self._message_texts:
            message = self._recording.messages.get(name)
            whole = message and await self._values.get_chat(message)
            self._message_texts[name] = self._texts.of_message(whole) if whole else _not_kept(name)
        return self._message_texts[name]

    async def _digest_of(self, entry: RecordedReply) -> Hashable:
        return digest(await self._old_text(entry))


async def _names_of(entry: RecordedReply) -> Hashable:
    """Return the names of a request's parts. They are hashes, so they match most requests without comparing text."""
    return entry.transcript, entry.offer, entry.earlier is None


def _model_of(entry: RecordedReply) -> str | None:
    return entry.model or (entry.result.message.model if entry.result else None)


def _not_kept(name: str) -> str:
    return f"(a part that history has only as the hash {name})"


def _whole(offer: str, is_in_conversation: bool, said: list[str]) -> str:
    return "\n".join(filter(None, [offer, _IN_CONVERSATION * is_in_conversation, *said]))
