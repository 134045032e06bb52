"""Which facts a run's own signals stand for."""

from datetime import datetime

from temporalio.common import RawValue

from goalward.ledger.facts import Called, Fact
from goalward.protocol import calls
from goalward.protocol.bridge import CallBatch
from goalward.protocol.effect_records import EffectNotes
from goalward.protocol.record import unpack
from goalward.protocol.status import SubRunStatus
from goalward.protocol.steps import UndoRecord


def facts_in_signal(name: str, raw: RawValue, at: datetime) -> list[Fact]:
    """Return the facts in a signal, or raise ValueError if it is malformed."""
    if name == calls.CALLS_SIGNAL:
        return [Called(unpack(CallBatch, raw), at)]
    if name == calls.UNDONE_SIGNAL:
        return [unpack(UndoRecord, raw)]
    if name == calls.SUB_RUN_SIGNAL:
        return list(unpack(SubRunStatus, raw).status.undone)
    if name == calls.EFFECTS_SIGNAL:
        signal = unpack(EffectNotes, raw)
        return [*signal.notes, *([signal.remains] if signal.remains else [])]
    return []
