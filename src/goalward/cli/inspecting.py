"""The commands that only read: runs, trace, facts and export. None needs a worker."""

import contextlib
from pathlib import Path
from typing import Any

from goalward.cli.common import begin, err, out, print_json, print_table, styled, wait_for
from goalward.cli.live import LiveView, answer_command
from goalward.cli.tree import STATE_STYLES, trace_tree
from goalward.client.choosing import Choice
from goalward.client.client import Client
from goalward.client.connection import connect
from goalward.client.listing import RunSummary
from goalward.core.errors import NoSuchRun
from goalward.core.text.display import count, dollars, preview
from goalward.observe.trace import Trace
from goalward.protocol.request_wording import awaited
from goalward.protocol.tenants import within
from goalward.store.run_entries import RunFilter
from goalward.store.saved_facts import Fact


async def _reader() -> Client:
    return Client(await connect(offline_ok=True))


def runs(filters: dict[str, Any], limit: int, as_json: bool) -> None:
    async def go() -> list[RunSummary]:
        return await (await _reader()).runs(**filters, limit=limit)

    begin()
    found = wait_for(go())
    if as_json:
        return print_json(found)
    if not found:
        return out.print("No runs match." if any(filters.values()) else "No runs yet.")
    rows = [
        (
            run.run,
            run.agent,
            run.state,
            f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S}",
            "in its trace" if run.state == "running" else dollars(run.usage.cost_usd),
        )
        for run in found
    ]
    print_table(("RUN", "AGENT", "STATE", "STARTED", "COST"), rows, STATE_STYLES)
    for run in found:
        if run.delay:
            out.print(styled(f"\n{run.run}: {run.delay}"))
        for request in run.waiting:
            until = f" (waits for {awaited(request)})" if request.deadline or request.message else ""
            out.print(styled(f"\n{run.run}: {request.text}{until}\n  {answer_command(run.run, request)}"))
    return None


def trace(id: str, as_json: bool, follow: bool) -> None:
    async def go() -> Trace:
        run = (await _reader()).get_run(id)
        if follow:
            await LiveView(run, err).follow()
        return await run.trace()

    begin()
    found = wait_for(go())
    if as_json:
        print_json(found)
    else:
        out.print(trace_tree(found), soft_wrap=False)


def facts(scope: str | None, tenant: str | None, as_json: bool) -> None:
    async def go() -> list[Fact]:
        client = Client(await connect(offline=True))
        return await (client if tenant is None else client.for_tenant(tenant)).facts(scope)

    begin()
    found = wait_for(go())
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (" in ".join(filter(None, (within(f.tenant, f.scope), f.conversation))), f.name, preview(f.value))
            for f in found
        ]
        print_table(("SCOPE", "NAME", "VALUE"), rows)
    else:
        out.print("No facts are saved.")


def export(ids: list[str], conversation: str | None, folder: Path) -> None:
    from goalward.serving.cockpit.site import write_site

    async def go() -> tuple[list[Trace], list[Trace]]:
        client = await _reader()
        key = await Choice.of((), conversation, RunFilter()).conversation_key(client.connection)
        turns = [row.run for row in await client.connection.turns(key).rows()] if key else []
        if key and not turns:
            raise NoSuchRun(f'There is no conversation "{conversation}".')
        attempts = [await client.get_run(id).trace() for id in dict.fromkeys([*ids, *turns])]
        chosen = len(attempts)
        for trace in attempts:  # It grows meanwhile.
            with contextlib.suppress(NoSuchRun):
                attempts += [await client.get_run(trace.retry_of).trace()] if trace.retry_of else []
        return attempts[:chosen], attempts[chosen:]

    begin()
    traces, earlier = wait_for(go())
    out.print(styled(f"Wrote {count(len(traces), 'run')}. Open {write_site(traces, folder, earlier)}"))
