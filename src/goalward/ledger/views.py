"""What others read from the ledger: `ctx.calls`, and the effects that stand."""

from collections.abc import Callable

from pydantic_core import from_json, to_json

from goalward.core.limits import PAGE_BYTES
from goalward.ledger.effects import effect_of, may_stand
from goalward.ledger.state import Ledger, is_successful_call
from goalward.protocol.finished_calls import CallsPage, CallsQuery, FinishedCall, FinishedCalls, KeyedEffect
from goalward.protocol.ledger_entries import Entry


def finished_calls(ledger: Ledger, run: str) -> FinishedCalls:
    """Return what later turns must know of a run's tool calls. Those of steps that were undone are left out."""
    doubtful = (one for one in ledger if "doubtful" in effect_of(one).marks and is_own(one, run))
    keyed = (one for one in ledger if one.kind == "effect" and effect_of(one).identity and may_stand(ledger, one))
    calls = _successes(ledger, lambda entry: entry.name not in ledger.unknown_calls)
    found = FinishedCalls(
        calls=tuple(calls),
        unknown=tuple(ledger.unknown_calls),
        doubtful=tuple(one.name for one in doubtful if one.name),
        keyed=tuple(map(_as_keyed, keyed)),
    )
    return found if found != FinishedCalls(keyed=()) else FinishedCalls()


def calls_page(ledger: Ledger, query: CallsQuery, own_frame: str | None) -> CallsPage:
    """Return as many of these tools' calls as fit into the answer to a query."""

    def is_wanted(entry: Entry) -> bool:
        return entry.name in query.tools and (entry.frame != own_frame or entry.name not in query.without_own)

    rest = _successes(ledger, is_wanted)[query.offset :]
    taken = size = 0
    while taken < len(rest) and size < PAGE_BYTES:
        taken, size = taken + 1, size + len(to_json(rest[taken]))
    return CallsPage(calls=tuple(rest[:taken]), unknown=tuple(ledger.unknown_calls), more=taken < len(rest))


def first_keyed(ledger: Ledger, identity: str) -> KeyedEffect | None:
    """Return the first effect with this identity that may stand, in the run or any of its sub-runs."""
    effects = [one for one in ledger.keyed_effects(identity) if may_stand(ledger, one)]
    return _as_keyed(min(effects, key=lambda one: one.position)) if effects else None


def standing_names(ledger: Ledger, run: str, among: Callable[[Entry], bool] = lambda _: True) -> list[str]:
    """Return the names of the run's tools and sub-runs whose side effects have happened and were not undone."""
    entries = (one for one in ledger if is_own(one, run) and among(one) and not ledger.is_undone(one))
    return [name for entry in entries for name in effect_of(entry).names]


def is_own(entry: Entry, run: str) -> bool:
    """Return whether the entry is this run's own, and not one that it holds for a sub-run."""
    return effect_of(entry).sub_runs[-1:] in ((), (run,))


def _successes(ledger: Ledger, is_wanted: Callable[[Entry], bool]) -> list[FinishedCall]:
    found = [one for one in ledger if is_successful_call(one) and is_wanted(one) and not ledger.is_undone(one)]
    ended = sorted(((one, one.outcome) for one in found if one.outcome), key=lambda pair: pair[1].position)
    return [
        FinishedCall(
            tool=entry.name,
            arguments=entry.arguments,
            result=outcome.value[1] if entry.kind == "sub_run" else outcome.value,
            step_key=entry.frame,
        )
        for entry, outcome in ended
    ]


def _as_keyed(entry: Entry) -> KeyedEffect:
    effect = effect_of(entry)
    if entry.outcome and entry.outcome.failure is None:
        return KeyedEffect(identity=effect.identity, key=entry.key, result=entry.outcome.value)
    if effect.returned:
        return KeyedEffect(identity=effect.identity, key=entry.key, result=from_json(effect.returned)["value"])
    is_doubtful = "doubtful" in effect.marks
    return KeyedEffect(identity=effect.identity, key=entry.key, state="doubtful" if is_doubtful else "under way")
