"""`goalward erase`."""

from typing import Any

from goalward.cli.common import ask_first, begin, err, out, print_json, styled, wait_for
from goalward.client.choosing import Choice
from goalward.client.connection import connect
from goalward.client.erasing import Erasure, carry_out, plan_erasure
from goalward.core.text.display import count
from goalward.store.run_entries import run_filter

_MOST_LISTED = 50


def erase(
    runs: list[str],
    conversation: str | None,
    filters: dict[str, Any],
    facts: list[str],
    skip_open: bool,
    rewrite: bool | None,
    yes: bool,
    as_json: bool,
) -> None:
    """List what will go, ask, and erase it."""
    begin()
    choice = Choice.of(runs, conversation, run_filter(**filters))

    async def go() -> Erasure:
        connection = await connect()
        plan = await plan_erasure(connection, choice, facts, skip_open, filters["tenant"])
        _list(plan.erasure)
        if _in_words(plan.erasure) and not yes:
            ask_first(f"Erase {_in_words(plan.erasure)} for good?", "Nothing was erased.")
        await carry_out(connection, plan, rewrite)  # With nothing chosen, it still finishes an earlier erasure.
        return plan.erasure

    erasure = wait_for(go())
    if as_json:
        print_json(erasure)
    else:
        out.print(
            styled(f"Erased {_in_words(erasure)}." if _in_words(erasure) else "Nothing matches, or is left of it.")
        )


def _list(erasure: Erasure) -> None:
    facts, facts_left = (
        [f"{scope} ({count(number, 'fact')})" for scope, number in by_scope.items()]
        for by_scope in (erasure.facts, erasure.facts_left)
    )
    kinds = {"Runs": erasure.runs, "Their sub-runs": erasure.sub_runs, "From conversations": erasure.conversations}
    turns = [f"{key} ({count(number, 'turn')})" for key, number in erasure.turns_left.items()]
    left = {"Left alone, as they are open": erasure.left_open, "Turns that stay, unless you use --conversation": turns}
    left["Facts that other runs have changed too, which stay unless you use --facts or --conversation"] = facts_left
    for heading, names in {**kinds, "Facts": facts, "Evaluations with cases of them": erasure.reports, **left}.items():
        if names:
            more = [f"and {len(names) - _MOST_LISTED:,} more"] if len(names) > _MOST_LISTED else []
            err.print(styled("\n  ".join([f"{heading}:", *names[:_MOST_LISTED], *more])))


def _in_words(erasure: Erasure) -> str:
    numbers = {"run": len(erasure.runs), "sub-run": len(erasure.sub_runs), "fact": sum(erasure.facts.values())}
    numbers["kept evaluation"] = len(erasure.reports)
    return ", ".join(count(number, noun) for noun, number in numbers.items() if number)
