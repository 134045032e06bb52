"""`goalward retry --state`: retries many runs, and leaves them to the workers."""

import asyncio
import sys
from collections import Counter
from typing import Any

from temporalio.service import RPCError

from goalward.cli.common import ask_first, begin, err, out, print_json, styled, wait_for
from goalward.cli.running import read_options
from goalward.client.client import Client
from goalward.client.listing import RunSummary
from goalward.client.presence import has_worker
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices, count, one_line

_STATES = ("stuck", "failed", "cancelled", "stopped", "blocked")


def retry_all(filters: dict[str, Any], options: str | None, rate: float, yes: bool, as_json: bool) -> int:
    """Count the runs that match, ask, and start a retry of each. Returns 1 if any was refused, else 0."""
    begin()
    if (state := filters["state"]) not in _STATES:
        raise GoalwardError(f'A run that is "{state}" cannot be retried. {choices(state, _STATES, "states")}')
    chosen = read_options(options)

    async def go() -> list[dict[str, Any]]:
        client = await Client.connect()
        found = await client.runs(**filters, limit=sys.maxsize)
        runs = [run for run in reversed(found) if not run.is_sub_run]  # A sub-run is retried by its parent.
        by_agent = ", ".join(f"{number} of {name}" for name, number in Counter(run.agent for run in runs).most_common())
        err.print(styled(f"{count(len(runs), f'{state} run')}{': ' + by_agent if runs else ''}."))
        if runs and not yes:
            ask_first(f"Retry {'it' if len(runs) == 1 else 'them'}, at most {rate:g} a second?", "Nothing was retried.")
        return await _retry_each(client, runs, chosen, rate)

    report = wait_for(go())
    refused = sum(row["error"] is not None for row in report)
    if as_json:
        print_json(report)
    elif report:
        out.print(styled(f"Retried {len(report) - refused}" + (f"; {refused} could not be." if refused else ".")))
    return 1 if refused else 0


async def _retry_each(
    client: Client, runs: list[RunSummary], options: dict[str, Any], rate: float
) -> list[dict[str, Any]]:
    """Start the retries, oldest first. One that is refused stops no other."""
    report, loop = [], asyncio.get_running_loop()
    for number, run in enumerate(runs, 1):
        began, error = loop.time(), None
        try:
            await client.retry(run.run, **options)
        except (GoalwardError, RPCError) as refusal:
            error = one_line(str(refusal), 500)
        report.append({"run": run.run, "error": error})
        err.print(styled(f"{number}/{len(runs)} {run.run}: {error or 'retried'}", "red" if error else "dim"))
        await asyncio.sleep(began + 1 / rate - loop.time() if number < len(runs) else 0)
    for queue in sorted({run.task_queue for run in runs if run.task_queue}):
        if not await has_worker(client.connection, queue):
            err.print(styled(f'No worker listens on the task queue "{queue}", so its runs wait for one.', "yellow"))
    return report
