"""Checks that a request's history fits its model, and prepares the compaction if it does not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from goalward.activities.attempts import Attempt
from goalward.activities.result_reader import store_result
from goalward.activities.worker_state import WorkerState
from goalward.core.copying import with_fields
from goalward.core.limits import DEFAULT_HISTORY_TOKENS
from goalward.models.compacting import Limits, Plan, Slot, plan_compaction
from goalward.models.estimates import estimate_input
from goalward.models.model import Model, ModelRequest
from goalward.models.overflow import RequestTooLarge
from goalward.models.pricing import listed_window
from goalward.protocol.chat import ChatMessage, RequestSpec
from goalward.protocol.compaction import Compaction, Fit, Piece, Shortened
from goalward.protocol.references import as_text
from goalward.protocol.stored_results import READER, mentions_stored_result, reader_schema, result_id

_LEAST_TOKENS = 100
_TURNS, _EXCHANGES, _OWN = range(3)


@dataclass(frozen=True)
class History:
    """All that a request gives its model, in the parts that `protocol/compaction.py` describes."""

    system: Sequence[ChatMessage]
    turns: Sequence[ChatMessage]
    exchanges: Sequence[ChatMessage]
    own: Sequence[ChatMessage]

    @property
    def messages(self) -> list[ChatMessage]:
        return [*self.system, *self.turns, *self.exchanges, *self.own]


def with_reader(spec: RequestSpec, history: History, fit: Fit | None) -> RequestSpec:
    """Return the offer, with the tool that reads stored results once the history names one. It must have tools."""
    if not (fit and spec.tools and any(mentions_stored_result(one.text) for one in history.messages)):
        return spec
    return with_fields(spec, tools=(*spec.tools, reader_schema(fit.reader or READER)))


@dataclass(frozen=True)
class Compactor:
    """Fits one request to one model."""

    worker: WorkerState
    attempt: Attempt
    model: Model
    fit: Fit
    spec: RequestSpec
    history: History

    async def before_request(self) -> Compaction | None:
        """Return the compaction that the history needs, or None if it is to be sent as it is."""
        return None if self.fit.only_if_refused else await self._compaction(self._room(), None)

    async def after_refusal(self, refusal: RequestTooLarge) -> Compaction | None:
        """Return the compaction that may make the provider take the request, or None if there is none."""
        if refusal.window:
            self.worker.windows[self.model.name] = refusal.window
        room = self._room()
        if not refusal.is_about_files:  # The estimate can be too low, as it is for numbers and hashes.
            sent = estimate_input(ModelRequest(self.history.messages, self.spec.tools, self.spec.output_schema))
            room = min(room or sent, sent * 3 // 4)
        return await self._compaction(room, refusal)

    def _room(self) -> int | None:
        """Return the estimated tokens that a whole request may have, if that is known. The rest is for the reply."""
        window = self.worker.windows.get(self.model.name) or listed_window(self.model)
        return min(filter(None, (window and window * 3 // 4, self.fit.room)), default=None)

    async def _compaction(self, room: int | None, refusal: RequestTooLarge | None) -> Compaction | None:
        history, limit = self.history, self.fit.limit
        if room is None:
            room = max(limit or 0, DEFAULT_HISTORY_TOKENS)
            limit = limit or DEFAULT_HISTORY_TOKENS
        else:
            fixed = estimate_input(ModelRequest(history.system, self.spec.tools, self.spec.output_schema))
            limit = min(limit or room, max(room - fixed, _LEAST_TOKENS))
        has_too_many_files = bool(refusal and refusal.is_about_files)
        limits = Limits(limit, max(room // 2, _LEAST_TOKENS), self.fit.reader or READER, has_too_many_files)
        plan = plan_compaction([history.turns, history.exchanges, history.own], limits, is_required=bool(refusal))
        if plan is None:
            return None
        for id, value in plan.to_store.items():
            await store_result(self.worker, self.attempt, id, value)
        own, first = await self._shortened(plan, _OWN), self.fit.originals_from
        is_for_files = limits.has_too_many_files or plan.tokens_before <= limit
        return Compaction(
            cause="files" if is_for_files else "overflow" if refusal else "limit",
            is_required=refusal is not None,
            turns=await self._shortened(plan, _TURNS),
            exchanges=await self._shortened(plan, _EXCHANGES),
            own=own,
            originals=await self._stored(history.own[first:]) if own and first is not None else None,
            tokens_before=plan.tokens_before,
            tokens_after=plan.tokens,
            cleared=sum(slot.is_changed for slot in plan.slots),
            summarised=sum(slot.is_summarised for slot in plan.slots),
            room=room,
            summary_words=limits.summary_words,
        )

    async def _shortened(self, plan: Plan, part: int) -> Shortened | None:
        """Return what one part of the history becomes, or None if it stays as it is."""
        values = self.worker.values(self.attempt)
        slots = [(n, slot) for n, slot in enumerate(plan.slots) if slot.part == part]
        if not any(slot.is_changed or slot.is_summarised for _, slot in slots):
            return None
        pieces = []
        for text in plan.pieces.get(part, ()):
            stored = await store_result(self.worker, self.attempt, id := result_id(text), text)
            pieces.append(Piece(id=id, text=as_text(stored)))
        left = [(n, slot) for n, slot in slots if not slot.is_summarised]
        if part == _TURNS:
            return Shortened(pieces=tuple(pieces), stored=await self._stored(slot.message for _, slot in left))

        async def named(some: Iterable[Slot]) -> tuple[int | ChatMessage, ...]:
            return tuple([await values.put_chat(one.message) if one.is_changed else one.place for one in some])

        kept = await named(slot for n, slot in left if n < plan.recent)
        return Shortened(kept=kept, pieces=tuple(pieces), recent=await named(s for n, s in left if n >= plan.recent))

    async def _stored(self, messages: Iterable[ChatMessage]) -> Any:
        """Return a reference to the JSON text of these messages."""
        values = self.worker.values(self.attempt)
        data = [(await values.put_chat(message)).model_dump(exclude_defaults=True) for message in messages]
        return await values.put(to_json(data).decode(), 0)
