"""Reads the histories of Goalward 0.1. Its bodies made calls by update, and its work had no keys for reuse."""

from collections.abc import Iterator
from datetime import datetime

from temporalio.common import RawValue

from goalward.core.copying import with_fields
from goalward.ledger.facts import Called
from goalward.ledger.fold import Fold, HistoryFact, Loaded
from goalward.ledger.open_frames import FoldedFrame
from goalward.ledger.releases.v0_2 import SecondDecoder
from goalward.protocol import keys
from goalward.protocol.bridge import CallBatch, Caller, NewCall
from goalward.protocol.calls import AnyCall
from goalward.protocol.events import Waiting
from goalward.protocol.manifest import Manifest
from goalward.protocol.record import Record, unpack
from goalward.protocol.tool_work import ToolWork
from goalward.protocol.work import ModelWork

CALL_UPDATE = "call"


class _Call(Record):
    run_id: str
    body: str
    failures: int = 0
    key: str
    request: AnyCall


def call_in_update(raw: RawValue, at: datetime) -> Called:
    """Return the fact that an accepted update with the name `CALL_UPDATE` stands for."""
    call = unpack(_Call, raw)
    caller = Caller(execution=call.run_id, body=call.body, attempt=0, failures=call.failures, address="", ticket="")
    return Called(CallBatch(caller=caller, number=0, calls=(NewCall(key=call.key, request=call.request),)), at)


class FirstDecoder(SecondDecoder):
    """Works out the keys that 0.2 would have given the same requests."""

    def __init__(self, fold: Fold) -> None:
        super().__init__(fold)
        fold.manifest = fold.manifest and _with_repeats_allowed(fold.manifest)

    def decode(self, fact: HistoryFact) -> Iterator[HistoryFact]:
        if isinstance(fact, Loaded):
            fact = Loaded(_with_repeats_allowed(fact.manifest), fact.given)
        elif isinstance(fact, Waiting) and fact.request.kind == "approval" and self._is_at_work(fact.step):
            # Only a tool's call asks while its action is at work. 0.1 did not say which call that was.
            fact = with_fields(fact, request=with_fields(fact.request, tool_call=str(fact.step)))
        yield from super().decode(fact)

    def _is_at_work(self, step: int) -> bool:
        return any(frame.work.step == step for frame in self._fold.frames.values())

    def _request_key(self, frame: FoldedFrame, work: ToolWork | ModelWork) -> str:
        if isinstance(work, ToolWork):
            call = keys.plain_tool_key(frame.step_key, work.use.tool, work.use.arguments)
            return keys.reuse_key(frame.key, call, work.max_result_bytes)
        number = work.ref.split(".")[-2]
        request = next((one for key, one in frame.prompts.items() if str(frame.numbers[key]) == number), None)
        if request is None or self._fold.manifest is None:
            return ""
        models = request.models or self._fold.manifest.options.model
        return keys.reply_key(frame.key, work.transcript, work.offer, models, None)


def _with_repeats_allowed(manifest: Manifest) -> Manifest:
    """Return the manifest with what 0.1 held of every action: it may start again with the same key."""
    policies = {name: with_fields(policy, idempotent=True) for name, policy in manifest.policies.items()}
    return with_fields(manifest, policies=policies)
