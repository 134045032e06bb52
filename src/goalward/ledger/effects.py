"""What the ledger says of a side effect, and how a note changes that."""

from collections.abc import Iterable
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.text.display import preview
from goalward.ledger.state import Ledger
from goalward.protocol import keys
from goalward.protocol.effect_records import BegunBy, EffectNote
from goalward.protocol.ledger_entries import Effect, Entry, Mark, Outcome
from goalward.protocol.references import readable

_UNKNOWN = Effect()
_SHOWN_CHARACTERS = 1000


def effect_of(entry: Entry | None) -> Effect:
    return (entry and entry.effect) or _UNKNOWN


def effect_at(ledger: Ledger, key: str) -> Effect:
    """Return the state of the side effect with this idempotency key."""
    return effect_of(ledger.entries.get(keys.before_declines(key)))


def key_to_send(ledger: Ledger, key: str) -> str:
    """Return the key for the outside system, which is a new one after each `NotApplied`."""
    return keys.after_declines(key, effect_at(ledger, key).key_number)


def may_be_applied(effect: Effect) -> bool:
    """Return whether an earlier use of its key succeeded or ended unknown. No later failure disproves that."""
    return "applied" in effect.marks or "doubtful" in effect.marks


def has_returned(entry: Entry | None) -> bool:
    """Return whether the entry has a result."""
    return entry is not None and entry.outcome is not None and entry.outcome.failure is None


def may_stand(ledger: Ledger, entry: Entry) -> bool:
    """Return whether a side effect or a sub-run has changed something outside, may have, or is under way."""
    effect, is_under_way = effect_of(entry), entry.position > 0 and entry.outcome is None
    return bool(effect.names or may_be_applied(effect) or is_under_way) and not ledger.is_undone(entry)


def begun_by(ledger: Ledger, key: str) -> BegunBy:
    """Return which attempts have claimed a side effect, and what is known of them."""
    effect = effect_at(ledger, key)
    return BegunBy(attempts=effect.begun_by, result=effect.returned, has_read_key="read_key" in effect.marks)


def with_effect(entry: Entry, **changes: Any) -> Entry:
    return with_fields(entry, effect=effect_of(entry).model_copy(update=changes))


def marked(entry: Entry, *added: Mark, without: Iterable[Mark] = ()) -> Entry:
    marks = dict.fromkeys((*effect_of(entry).marks, *added))
    return with_effect(entry, marks=tuple(mark for mark in marks if mark not in without))


def owned_as(entry: Entry, owner: Entry) -> Entry:
    """Return the entry as a part of the frame and the call that `owner` names."""
    entry = with_effect(marked(entry, without=["shared"]), step_key=effect_of(owner).step_key)
    return with_fields(entry, frame=owner.frame, call=owner.call)


def summarised(entry: Entry) -> Entry:
    """Return what a note says of an effect: whose it is and what was called, with only the start of long arguments."""
    effect, text = effect_of(entry), preview(readable(entry.arguments), _SHOWN_CHARACTERS)
    arguments = text if len(text) >= _SHOWN_CHARACTERS // 2 else entry.arguments
    what = effect.model_dump(include={"step_key", "equal", "arguments_key", "identity", "names"})
    return with_fields(entry, arguments=arguments, position=0, outcome=None, effect=Effect(**what))


def after_note(ledger: Ledger, note: EffectNote) -> Entry:
    """Return the effect's entry with the note taken in. A note can come twice, and one on a used-up key is ignored."""
    key, number = keys.before_declines(note.key), keys.key_number(note.key)
    entry = ledger.entries.get(key)
    if entry is None or (note.about and not entry.frame):  # Only notes have told of it, as after a reset.
        known = effect_of(entry).model_dump(exclude_defaults=True) | {"sub_runs": note.sub_runs}
        entry = with_effect(note.about or Entry(kind="effect", key=key), **known)
    entry = entry if entry.frame else with_fields(entry, frame=note.step_key)
    if number > effect_of(entry).key_number:
        entry = _on_new_key(entry, number)
    effect = effect_of(entry)
    if number < effect.key_number and note.kind != "failed":
        return entry
    match note.kind:
        case "begun":
            entry = with_effect(entry, begun_by=tuple(dict.fromkeys((*effect.begun_by, note.by))))
        case "applied":
            names = effect.names or effect_of(note.about).names or tool_names(entry)
            entry = with_effect(marked(entry, "applied"), returned=note.result or effect.returned, names=names)
        case "declined":
            return _on_new_key(entry, number + 1)
        case "failed":
            ended = entry.outcome or Outcome(failure=note.failure, position=ledger.next_position())
            return with_fields(entry, outcome=ended)
        case "taken":
            return owned_as(entry, note.about or entry)
        case "read_key" | "doubtful" | "unasked":
            return marked(entry, note.kind)
    return entry if entry.position else with_fields(entry, position=ledger.next_position())


def tool_names(entry: Entry) -> tuple[str, ...]:
    """Return what a run's reason calls a tool's effect. That of an action has no entry of its own there."""
    return (f"the tool {entry.name}",) if entry.name and entry.kind == "effect" else ()


def _on_new_key(entry: Entry, number: int) -> Entry:
    entry = with_effect(marked(entry, without=["read_key"]), key_number=number, begun_by=())
    return with_fields(entry, position=0)
