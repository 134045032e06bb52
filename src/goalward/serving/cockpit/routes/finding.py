"""The routes that look across runs: lists, the inbox, statistics and saved facts."""

import dataclasses
import sys
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query, Response

from goalward.authoring.serialization.validation import Invalid
from goalward.client.client import Client
from goalward.client.listing import list_runs
from goalward.client.read_stats import read_stats
from goalward.core.text.display import choices, one_line
from goalward.serving.cockpit.request_bodies import MAX_ID, PRINTABLE
from goalward.serving.cockpit.routes.route_support import Id, as_json, reach
from goalward.store.run_entries import STATES, RunFilter, run_filter
from goalward.store.turns import recent_conversations

Text = Annotated[str | None, Query(max_length=MAX_ID, pattern=PRINTABLE)]
Time = Annotated[datetime | None, Query()]
Limit = Annotated[int, Query(ge=1, le=500)]
_YEARS = range(1971, 2200)


def _wanted(
    agent: Text = None,
    state: str | None = None,
    tag: Annotated[list[str] | None, Query()] = None,
    since: Time = None,
    before: Time = None,
) -> RunFilter:
    """Return the filter that a request's query parameters describe, or raise Invalid."""
    if state is not None and state not in STATES:
        raise Invalid(f'There is no state "{one_line(state)}". {choices(state, STATES, "states")}')
    if wrong := [one for one in tag or () if not all(one.partition("=")[:2])]:
        raise Invalid(f'A tag is written as NAME=VALUE, unlike "{one_line(wrong[0])}"')
    if any(time and time.year not in _YEARS for time in (since, before)):
        raise Invalid(f"A time must be in the years {_YEARS[0]} to {_YEARS[-1]}")
    return run_filter(agent, state, dict(one.split("=", 1) for one in tag or ()), since, before)


Wanted = Annotated[RunFilter, Depends(_wanted)]


def add_routes(router: APIRouter, client: Client) -> None:
    @router.get("/facts")
    async def facts(scope: str | None = None) -> Response:
        return as_json(await client.facts(scope))

    @router.get("/runs")
    async def runs(wanted: Wanted, q: Text = None, limit: Limit = 20) -> Response:
        await reach(client)
        return as_json(await list_runs(client.connection, dataclasses.replace(wanted, text=q), limit))

    @router.get("/inbox")
    async def inbox() -> Response:
        await reach(client)
        waiting = await client.runs(state="waiting", limit=sys.maxsize)
        return as_json(
            [
                {"run": run.run, "agent": run.agent, "started_at": run.started_at, "request": request}
                for run in reversed(waiting)
                for request in run.waiting
                if request.kind != "message"
            ]
        )

    @router.get("/stats")
    async def stats(wanted: Wanted) -> Response:
        return as_json(await read_stats(client.connection, wanted))

    @router.get("/conversations")
    async def conversations(before: Time = None, limit: Limit = 20) -> Response:
        store, namespace = client.connection.store, client.connection.temporal.namespace
        found, until = [], before.timestamp() if before else None
        for key, turns, at in await recent_conversations(store, namespace, limit, until):
            agent, _, id = key.partition("/")
            last_turn_at = datetime.fromtimestamp(at, UTC)
            found.append({"agent": agent, "id": unquote(id), "turns": turns, "last_turn_at": last_turn_at})
        return as_json(found)

    @router.get("/conversation")
    async def conversation(agent: Id, id: Id) -> Response:
        await reach(client)
        return as_json({"runs": [run.id for run in await client.conversation(agent, id).runs()]})
