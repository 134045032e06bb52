"""`goalward stats`."""

from typing import Any

from goalward.cli.common import begin, err, out, print_json, print_table, styled, wait_for
from goalward.client.connection import connect
from goalward.client.read_stats import read_stats
from goalward.core.text.display import count, dollars
from goalward.store.run_entries import RunFilter, run_filter
from goalward.store.statistics import Stats, StatsRow

_COLUMNS = ("FAILED", "FELL BACK", "MEDIAN", "P95", "SPEND", "EACH")


def stats(filters: dict[str, Any], as_json: bool) -> None:
    """Print the statistics. They come from the store alone, so no server is asked or started."""
    begin()
    wanted = run_filter(**filters)
    found = wait_for(_read(wanted))
    if found.unreadable:
        mend = "Is GOALWARD_CODEC set as it was?"
        err.print(styled(f"{count(found.unreadable, 'run')} could not be read, and so are left out. {mend}", "yellow"))
    if as_json:
        return print_json(found)
    if not found.agents:
        return out.print("No run that has ended matches." if any(filters.values()) else "No run has ended yet.")
    print_table(("AGENT", "RUNS", *_COLUMNS), [_row(one) for one in found.agents])
    declared = [
        (*_row(one), f"{one.declared_cost:g}" if one.declared_cost is not None else "-") for one in found.actions
    ]
    tables = {
        ("ACTION", "STEPS", *_COLUMNS, "DECLARED COST"): declared,
        ("TOOL", "CALLS", *_COLUMNS): [_row(one) for one in found.tools],
        ("MODEL", "CALLS", *_COLUMNS): [_row(one) for one in found.models],
    }
    for headings, rows in tables.items():
        if rows:
            out.print()
            print_table(headings, rows)
    err.print(styled("These are the runs that have ended. What open runs have spent so far is not counted.", "dim"))
    return None


async def _read(wanted: RunFilter) -> Stats:
    return await read_stats(await connect(offline=True), wanted)


def _row(one: StatsRow) -> tuple[str, ...]:
    is_partly_known = one.spend_usd is None and one.known_spend_usd
    return (
        f"{one.agent}: {one.name}" if one.agent else one.name,
        f"{one.count:,}",
        *("-" if rate is None else _percent(rate) for rate in (one.failure_rate, one.fallback_rate)),
        *(f"{seconds:,.2f} s" for seconds in (one.median_seconds, one.p95_seconds)),
        f"over {dollars(one.known_spend_usd)}" if is_partly_known else dollars(one.spend_usd),
        "-" if one.measured_cost_usd is None else dollars(one.measured_cost_usd),
    )


def _percent(rate: float) -> str:
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}".replace(".0%", "%")
