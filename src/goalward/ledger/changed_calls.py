"""Finds a changed call: a new side effect, while one that was made before is not asked for again.

Goalward cannot tell a reworded repeat from another effect, so it sends neither and says why.
"""

from collections.abc import Container, Iterable, Sequence

from goalward.core.text.display import count, preview
from goalward.ledger.effects import effect_of, may_stand
from goalward.ledger.reuse import Claims
from goalward.ledger.state import Ledger
from goalward.planning import Domain
from goalward.protocol.failure import Failure
from goalward.protocol.ledger_entries import Entry, Unfinished
from goalward.protocol.references import readable
from goalward.protocol.steps import StepRecord

_SHOWN = 200
_MOST_LISTED = 3
_SETTLE = "To go on: `goalward retry RUN --changed-call same` if the two are one effect, or `new` to send this one too."
_MEND = (
    "An action starts again from its top after a crash, a wait or a retry, so a side effect must get the same values.",
    "Wrap clocks, random ids and live reads, as in `await ctx.once(datetime.now)`, or give the tool `key=[...]`.",
)


def not_asked_again(ledger: Ledger, claims: Claims) -> list[Entry]:
    """Return the effects that an earlier start of the frame made or had approved, and this start has not asked for.

    One with `key=` is left out, since no other call can be that effect in other words.
    """

    def counts(entry: Entry) -> bool:
        is_approved = entry.key in claims.approved and entry.outcome is None
        return (is_approved or may_stand(ledger, entry)) and not effect_of(entry).identity

    return _in_doubt(filter(counts, ledger.effects_of(claims.frame)), claims)


def left_by_failed_steps(ledger: Ledger, claims: Claims, failed: Iterable[Unfinished], wanted: Entry) -> list[Entry]:
    """Return the effects of these steps that stand, and that the frame which takes over has not asked for."""

    def counts(entry: Entry) -> bool:
        is_told_apart = entry.name == wanted.name and effect_of(entry).identity and effect_of(wanted).identity
        return may_stand(ledger, entry) and not is_told_apart

    return _in_doubt(filter(counts, (one for step in failed for one in ledger.effects_in_step(step.key))), claims)


def taken_over_by(
    ledger: Ledger, domain: Domain, action: str, steps: Sequence[StepRecord], open_steps: Container[str]
) -> list[Unfinished]:
    """Return the failed steps with effects, for which a step of this action may be standing in.

    That is so if their plan did not have the action, until some step has given what they were to give.
    """

    def is_made_up_for(failed: Unfinished) -> bool:
        wanted = domain.action.get(failed.action)
        outputs = domain.fitting(tuple(filter(None, wanted.outputs))) if wanted else ()
        flags = set(wanted.establishes if wanted else ())
        later = (step for step in steps if step.number >= failed.number and step.error is None)
        return any(
            (step.output and step.output.type in outputs)
            or (step.action in domain.action and flags.intersection(domain.action[step.action].establishes))
            for step in later
        )

    return [
        failed
        for failed in ledger.unfinished.values()
        if failed.key not in open_steps and action not in failed.planned and ledger.effects_in_step(failed.key)
        if not is_made_up_for(failed)
    ]


def changed_call(
    ledger: Ledger, claims: Claims, who: str, wanted: str, missing: Sequence[Entry], new_calls: Sequence[Entry]
) -> Failure:
    """Return the failure for a changed call, which shows both calls and the fixes.

    Args:
        ledger: The run's.
        claims: Those of the frame that asks.
        who: That frame, in words.
        wanted: The new side effect, in words.
        missing: The earlier effects that it has not asked for.
        new_calls: The calls of its current start that no earlier one had made.
    """
    missing = sorted(missing, key=lambda entry: not wanted.startswith(f"{entry.name}("))
    before, now = _around_difference(in_words(missing[0]), wanted)
    lines = [f"  before: {before}", *(f"  and:    {in_words(one)[:_SHOWN]}" for one in missing[1:_MOST_LISTED])]
    lines += [f"  and {count(len(missing) - _MOST_LISTED, 'other')}"] * (len(missing) > _MOST_LISTED)
    lines.append(f"  now:    {now}")
    if failed := ledger.unfinished.get(effect_of(missing[0]).step_key) if missing[0].frame != claims.frame else None:
        opening = f"{who} takes over from {failed.action}, which failed after a side effect that stands."
        mend = [f"Mend {failed.action} and retry the run, and it gets that effect's result back."]
    else:
        opening = f"{who} started again and asked for a new side effect, but not for an earlier one."
        lines, mend = [*lines, *_first_difference(ledger, claims, new_calls, wanted)], list(_MEND)
    message = "\n".join([f"changed call: {opening} The new one was not sent.", *lines, *mend, _SETTLE])
    return Failure(kind="changed_call", message=message)


def in_words(entry: Entry) -> str:
    """Return a side effect or a sub-run as a call, for people."""
    names = ", ".join(effect_of(entry).names)
    name = entry.name or (entry.asked.text if entry.asked else "")
    return f"{name}({preview(readable(entry.arguments), 1000)})" if name else names or f"the key {entry.key}"


def _in_doubt(entries: Iterable[Entry], claims: Claims) -> list[Entry]:
    return [one for one in entries if not claims.has(one) and "new" not in effect_of(one).marks]


def _first_difference(ledger: Ledger, claims: Claims, new_calls: Sequence[Entry], wanted: str) -> list[str]:
    """Return the lines that show the first request which differed, unless that is the side effect itself."""
    unasked = [one for one in ledger.calls_of(claims.frame) if one.key.partition(":")[2] not in claims.calls]
    for new in new_calls:
        old = next((one for one in unasked if one.name == new.name and one.asked and one.asked.text), None)
        if old and old.asked and new.asked:
            if new.asked.text.partition("(")[0] == wanted.partition("(")[0]:
                break
            before, now = _around_difference(old.asked.text, new.asked.text)
            kind = {"model": "a prompt", "tool": "a tool call", "agent": "a sub-run"}[new.name]
            return [f"The first request that differed was {kind}:", f"  before: {before}", f"  now:    {now}"]
    return []


def _around_difference(before: str, now: str) -> tuple[str, str]:
    """Return a part of each text, on one line, that holds the first place where they differ."""
    before, now = (" ".join(text.split()) for text in (before, now))
    same = next((n for n, pair in enumerate(zip(before, now, strict=False)) if pair[0] != pair[1]), 0)
    start = same - _SHOWN // 2 if same > _SHOWN * 3 // 4 else 0

    def part(text: str) -> str:
        return (f"{text[:30]} … " if start else "") + text[start : start + _SHOWN] + "…" * (len(text) > start + _SHOWN)

    return part(before), part(now)
