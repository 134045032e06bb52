"""The rules by which code that starts again gets back what it had. They do not ask why it starts again."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from goalward.ledger.effects import effect_of, has_returned, may_stand
from goalward.ledger.state import Ledger, is_successful_call
from goalward.protocol import keys
from goalward.protocol.ledger_entries import Entry, Outcome


def reusable(ledger: Ledger, entry: Entry | None) -> Outcome | None:
    """Return the outcome that a repeated request gets from this entry, or None if the request is to be made again.

    A result holds until its step is undone. A failure holds only once a side effect has followed it. Say the card was
    declined and the transfer then went through: the card must not be tried again, since it might work this time.
    It also holds once a model has gone on to call that tool with success, or all its later replies would be paid again.
    """
    if entry is None or entry.outcome is None or ledger.is_undone(entry):
        return None
    if entry.outcome.failure is None:
        return entry.outcome
    is_replaced = last_effect(ledger, entry.frame, but=entry.key) > entry.outcome.position
    holds = is_replaced or _is_overcome(ledger, entry)
    return entry.outcome if holds and "try_again" not in effect_of(entry).marks else None


def _is_overcome(ledger: Ledger, failed: Entry) -> bool:
    """Return whether a later reply of the same tool loop has called this failed lookup's tool with success."""
    if failed.kind != "lookup" or not (number := keys.request_number(failed.key)):
        return False
    call = failed.key.split("/")[1]
    namesakes = (one for one in ledger.results_of(failed.frame) if one.name == failed.name and is_successful_call(one))
    return any(keys.is_of_call(one.key, call) and keys.request_number(one.key) > number for one in namesakes)


def last_effect(ledger: Ledger, frame: str, but: str = "") -> int:
    """Return the position of the frame's last side effect that may stand, or 0. All before it may have led to it."""
    effects = (one for one in ledger.effects_of(frame) if one.key != but and may_stand(ledger, one))
    return max((one.position for one in effects), default=0)


@dataclass
class Claims:
    """What one frame has asked for, in the current start of its body and in this try as a whole."""

    frame: str
    step_key: str
    calls: set[str] = field(default_factory=set)
    """The keys of the calls that the current start has made."""
    effects: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By an effect's key, the calls that have asked for it."""
    approved: set[str] = field(default_factory=set)
    """The keys of the effects that a person has approved."""
    _unattributed: Counter[str] = field(default_factory=Counter)

    def has(self, entry: Entry) -> bool:
        """Return whether the current start has asked for this side effect or sub-run."""
        return not self.calls.isdisjoint(self.effects.get(entry.key, ()))

    def result_for(self, ledger: Ledger, key: str, *, or_last: bool = False) -> Entry | None:
        """Return the entry for the request with this `keys.numbered` key, or the next one that names no call.

        With `or_last`, the one before that will do.
        """
        if entry := ledger.entries.get(key):
            return entry
        request = key.partition("/")[0]
        used = self._unattributed[request]
        if entry := ledger.entries.get(keys.numbered(request, "", used + 1)):
            self._unattributed[request] += 1
            return entry
        return ledger.entries.get(keys.numbered(request, "", used)) if or_last else None

    def has_result_for(self, ledger: Ledger, key: str) -> bool:
        """Return whether `result_for` would find an entry, without using that up."""
        request = key.partition("/")[0]
        return key in ledger.entries or keys.numbered(request, "", self._unattributed[request] + 1) in ledger.entries

    def may_take_over(self, ledger: Ledger, entry: Entry, open_steps: Container[str]) -> bool:
        """Return whether the entry is nobody's now, so that an equal call of this frame is that same effect."""
        effect = effect_of(entry)
        if entry.frame == self.frame:
            return not self.has(entry) and entry.call.partition("/")[0] not in self.calls
        is_left_behind = effect.step_key in ledger.unfinished and effect.step_key not in open_steps
        return (is_left_behind or "shared" in effect.marks) and may_stand(ledger, entry) and not self.has(entry)


def effect_key_for(
    ledger: Ledger, claims: Claims, wanted: Entry, *, each_happens: bool, mark: str, open_steps: Container[str]
) -> str:
    """Return the key of the side effect that a tool call asks for: that of an earlier entry, or a new one.

    Args:
        ledger: The run's.
        claims: Those of the calling frame.
        wanted: The call as an entry, with no key yet.
        each_happens: Whether an equal call is another effect, as it is from code. Otherwise it is a repeat.
        mark: The key of the frame's step if that has an undo, else "".
        open_steps: The keys of the steps that are under way.
    """
    equal = effect_of(wanted).equal
    earlier = [one for one in ledger.equal_effects(equal) if not ledger.is_undone(one)]
    own = [one for one in earlier if (one.frame, one.call) == (claims.frame, wanted.call)]
    if each_happens:
        free = [one for one in earlier if claims.may_take_over(ledger, one, open_steps)]
        fitting = [*own, *sorted(free, key=lambda one: one.frame != claims.frame)]
    else:
        made = [one for one in earlier if may_stand(ledger, one)]
        fitting = [*(one for one in own if one in made), *filter(has_returned, made), *made]
    if fitting:
        return fitting[0].key
    for key in _keys_of(equal, mark):
        entry = ledger.entries.get(key)
        # One that only notes have told of, as after a reset, is nobody's.
        if entry is None or not (ledger.is_undone(entry) or (each_happens and entry.frame and entry.call)):
            return key
    raise AssertionError


def _keys_of(equal: str, mark: str) -> Iterator[str]:
    for number in itertools.count(1):
        key = keys.nth_key(equal, number)
        yield keys.marked_with_step(key, mark) if mark else key
