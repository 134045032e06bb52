"""Keeps a tool loop's state in place of the replies and results that led to it, so that the ledger stays small."""

from collections.abc import Iterator

from goalward.ledger.apply import close
from goalward.ledger.state import Ledger
from goalward.protocol import keys
from goalward.protocol.ledger_entries import Entry, Outcome
from goalward.protocol.loop_state import LoopState


def save_loop(ledger: Ledger, frame: str, call: str, state: LoopState) -> None:
    """Replace the call's entries up to its last whole round by its state. Side effects and steering stay."""
    own = (one for one in ledger.results_of(frame) if one.kind != "steering" and keys.is_of_call(one.key, call))
    replaced = [one for one in own if keys.request_number(one.key) <= state.replies]
    # At the place of the loop's start, so that it is kept if any side effect has followed that.
    position = min((one.position for one in replaced), default=0) or ledger.next_position()
    for entry in replaced:
        close(ledger, entry)
    outcome = Outcome(value=state.model_dump(mode="json", exclude_defaults=True), position=position)
    ledger.put(Entry(kind="loop", key=_key(frame, call), frame=frame, position=position, outcome=outcome))


def saved_loop(ledger: Ledger, frame: str, call: str) -> LoopState | None:
    entry = ledger.entries.get(_key(frame, call))
    return LoopState.model_validate(entry.outcome.value) if entry and entry.outcome else None


def effects_within(ledger: Ledger, frame: str, call: str, state: LoopState) -> Iterator[Entry]:
    """Yield the side effects and sub-runs that the loop has asked for on its way to this state."""
    for entry in ledger.effects_of(frame):
        if entry.call.startswith(f"{call}/") and keys.request_number(entry.call) <= state.replies:
            yield entry


def _key(frame: str, call: str) -> str:
    return keys.numbered(f"{frame}:loop", call, 0)
