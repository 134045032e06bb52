"""The routes that look across runs: lists, the inbox, statistics and saved facts."""

import dataclasses
import sys
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query, Request, Response

from goalward.authoring.serialization.validation import Invalid
from goalward.client.listing import list_runs
from goalward.client.read_stats import read_stats
from goalward.core.text.display import choices, one_line
from goalward.protocol.tenants import tenant_of, without_tenant
from goalward.serving.cockpit.permissions import Viewer
from goalward.serving.cockpit.request_bodies import MAX_ID, PRINTABLE
from goalward.serving.cockpit.routes.route_support import Filtered, Id, Tenant, as_json, reach
from goalward.store.run_entries import STATES, RunFilter, run_filter
from goalward.store.turns import recent_conversations

Text = Annotated[str | None, Query(max_length=MAX_ID, pattern=PRINTABLE)]
Time = Annotated[datetime | None, Query()]
Limit = Annotated[int, Query(ge=1, le=500)]
_YEARS = range(1971, 2200)


def _wanted(
    visitor: Filtered,
    agent: Text = None,
    state: str | None = None,
    tag: Annotated[list[str] | None, Query()] = None,
    since: Time = None,
    before: Time = None,
) -> RunFilter:
    """Return the filter that a request's query parameters describe, or raise Invalid."""
    states = tuple(state.split(",")) if state is not None else ()
    for one in set(states) - set(STATES):
        raise Invalid(f'There is no state "{one_line(one)}". {choices(one, STATES, "states")}')
    if wrong := [one for one in tag or () if not all(one.partition("=")[:2])]:
        raise Invalid(f'A tag is written as NAME=VALUE, unlike "{one_line(wrong[0])}"')
    if any(time and time.year not in _YEARS for time in (since, before)):
        raise Invalid(f"A time must be in the years {_YEARS[0]} to {_YEARS[-1]}")
    tags = dict(one.split("=", 1) for one in tag or ())
    return dataclasses.replace(run_filter(agent, None, tags, since, before), states=states, tenants=visitor.tenants)


Wanted = Annotated[RunFilter, Depends(_wanted)]


def add_routes(router: APIRouter) -> None:
    @router.get("/facts")
    async def facts(visitor: Filtered, scope: str | None = None) -> Response:
        return as_json([fact for client in visitor.clients for fact in await client.facts(scope)])

    @router.get("/me")
    async def me(request: Request, visitor: Viewer) -> Response:
        can_log_out = any(getattr(route, "path", "") == "/logout" for route in request.app.routes)
        return as_json({"name": visitor.name, "role": visitor.role, "tenants": visitor.tenants, "logout": can_log_out})

    @router.get("/runs")
    async def runs(visitor: Viewer, wanted: Wanted, q: Text = None, limit: Limit = 20) -> Response:
        await reach(visitor)
        return as_json(await list_runs(visitor.connection, dataclasses.replace(wanted, text=q and q.strip()), limit))

    @router.get("/inbox")
    async def inbox(visitor: Filtered) -> Response:
        await reach(visitor)
        waiting = await list_runs(
            visitor.connection, RunFilter(states=("waiting",), tenants=visitor.tenants), sys.maxsize
        )
        return as_json(
            [
                {"run": run.run, "agent": run.agent, "started_at": run.started_at, "request": request}
                for run in reversed(waiting)
                for request in run.waiting
                if request.kind != "message"
            ]
        )

    @router.get("/stats")
    async def stats(visitor: Viewer, wanted: Wanted) -> Response:
        return as_json(await read_stats(visitor.connection, wanted))

    @router.get("/conversations")
    async def conversations(visitor: Filtered, before: Time = None, limit: Limit = 20) -> Response:
        store, namespace = visitor.connection.store, visitor.connection.temporal.namespace
        found, until = [], before.timestamp() if before else None
        for key, turns, at in await recent_conversations(store, namespace, limit, until, visitor.tenants):
            agent, _, id = without_tenant(key).partition("/")
            last_turn_at = datetime.fromtimestamp(at, UTC)
            about = {"agent": agent, "id": unquote(id), **({"tenant": tenant} if (tenant := tenant_of(key)) else {})}
            found.append({**about, "turns": turns, "last_turn_at": last_turn_at})
        return as_json(found)

    @router.get("/conversation")
    async def conversation(visitor: Viewer, agent: Id, id: Id, tenant: Tenant = None) -> Response:
        await reach(visitor)
        return as_json({"runs": [run.id for run in await visitor.client_for(tenant).conversation(agent, id).runs()]})
