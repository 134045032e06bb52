"""What others read from the ledger: `ctx.calls`, and the effects that stand."""

from collections.abc import Callable, Container

from pydantic_core import to_json

from goalward.core.limits import PAGE_BYTES
from goalward.ledger.effects import effect_of, has_returned, may_stand
from goalward.ledger.state import Ledger, is_successful_call
from goalward.protocol.finished_calls import CallsPage, CallsQuery, FinishedCall, FinishedCalls, KeyedEffect
from goalward.protocol.keys import tool_frame_key
from goalward.protocol.ledger_entries import Entry
from goalward.protocol.tool_work import ToolResult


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
        in_sub_runs=effects_in_sub_runs(ledger, [run], lambda _: True),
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


def effects_in_sub_runs(ledger: Ledger, but: Container[str], is_wanted: Callable[[str], bool]) -> FinishedCalls | None:
    """Return the calls of these tools that sub-runs have told of, or None if there are none.

    A note has only the start of long arguments, and the result only if the call must not be sent again to get that.
    """
    held = (one for one in ledger if one.kind == "effect" and one.name and is_wanted(one.name))
    found = [
        one for one in held if (runs := effect_of(one).sub_runs) and runs[-1] not in but and may_stand(ledger, one)
    ]
    applied = [one for one in found if "applied" in effect_of(one).marks]
    calls = FinishedCalls(
        calls=tuple(
            FinishedCall(
                tool=one.name, arguments=one.arguments, result=_as_keyed(one).result, untrusted=ledger.untrusted
            )
            for one in applied
            if isinstance(one.arguments, dict)
        ),
        unknown=tuple(dict.fromkeys(one.name for one in applied if not isinstance(one.arguments, dict))),
        doubtful=tuple(dict.fromkeys(one.name for one in found if "doubtful" in effect_of(one).marks)),
    )
    return calls if found else None


def first_keyed(ledger: Ledger, identity: str) -> KeyedEffect | None:
    """Return the first effect with this identity that may stand, in the run or any of its sub-runs."""
    effects = [one for one in ledger.keyed_effects(identity) if may_stand(ledger, one)]
    return _as_keyed(min(effects, key=lambda one: one.position)) if effects else None


def standing_names(ledger: Ledger, run: str, among: Callable[[Entry], bool] = lambda _: True) -> list[str]:
    """Return the names of the run's tools and sub-runs whose side effects have happened and were not undone."""
    entries = (one for one in ledger if is_own(one, run) and among(one) and not ledger.is_undone(one))
    return [name for entry in entries for name in effect_of(entry).names]


def standing_within(ledger: Ledger, frame: str, owner: str) -> list[str]:
    """Return the names of the side effects that a frame's call has had, also inside its tools and sub-runs.

    `owner` is the call's `Entry.call`.
    """

    def names_of(entry: Entry) -> list[str]:
        inner = (*ledger.effects_of(entry.key), *ledger.effects_of(tool_frame_key(entry.key)))
        return [*effect_of(entry).names, *(name for one in inner for name in names_of(one))]

    return [name for entry in ledger.effects_of(frame) if entry.call == owner for name in names_of(entry)]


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
            untrusted=outcome.untrusted,
        )
        for entry, outcome in ended
    ]


def _as_keyed(entry: Entry) -> KeyedEffect:
    effect = effect_of(entry)
    outcome = entry.outcome if has_returned(entry) else None
    if known := outcome or (ToolResult.model_validate_json(effect.returned) if effect.returned else None):
        return KeyedEffect(identity=effect.identity, key=entry.key, result=known.value, untrusted=known.untrusted)
    is_doubtful = "doubtful" in effect.marks
    return KeyedEffect(identity=effect.identity, key=entry.key, state="doubtful" if is_doubtful else "under way")
