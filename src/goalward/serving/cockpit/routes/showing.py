"""The routes that show one run."""

import base64
import dataclasses
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from goalward.client.presence import why_unserved
from goalward.client.run import split_id
from goalward.core.attachment import IMAGE_TYPES
from goalward.observe.trace import Trace
from goalward.serving.cockpit.permissions import Viewer, Visitor
from goalward.serving.cockpit.routes.route_support import Id, as_json, reach
from goalward.serving.cockpit.versions import ShownRuns
from goalward.store.payloads import PayloadMissing

_MOST_AT_WORK = 50
"""The most open runs, among a run and its sub-runs, whose activities are fetched. Each takes a request to Temporal."""


def add_routes(router: APIRouter) -> None:
    shown = ShownRuns()

    @router.get("/run")
    async def show(visitor: Viewer, id: Id, since: str | None = None) -> Response:
        await reach(visitor)
        run, execution = visitor.run(id), split_id(id)[1]
        trace, news = await shown.news(visitor.connection, run.id, execution, since)
        ui_url = run.ui_url if visitor.tenants is None else None  # Temporal UI shows all tenants.
        if ui_url and execution:
            ui_url += f"/{trace.execution}/history"
        unserved = await why_unserved(visitor.connection, trace.run) if trace.is_open else None
        return as_json(
            {**news, "activities": await _activities(visitor, trace), "unserved": unserved, "ui_url": ui_url}
        )

    @router.get("/attachment")
    async def attachment(
        visitor: Viewer, location: Annotated[str, Query(pattern="^[0-9a-f]{64}$")], media_type: str = ""
    ) -> Response:
        """Send a stored attachment. All but plain images are downloads, so no file can run as this site's page."""
        try:
            data = base64.b64decode(
                await visitor.connection.values.of_tenants(visitor.tenants).load(location), validate=True
            )
        except (PayloadMissing, TypeError, ValueError):
            raise HTTPException(404, "The store has no such attachment.") from None
        if media_type in IMAGE_TYPES:
            return Response(data, media_type=media_type)
        return Response(data, media_type="application/octet-stream", headers={"Content-Disposition": "attachment"})


async def _activities(visitor: Visitor, trace: Trace) -> list[dict[str, Any]]:
    """Return the pending activities of the run and its open sub-runs. Runs that are not waiting come first."""
    still_open = sorted((one for one in trace.with_sub_runs if one.is_open), key=lambda one: one.status == "waiting")
    return [
        {"run": one.run, **dataclasses.asdict(activity)}
        for one in still_open[:_MOST_AT_WORK]
        for activity in await visitor.run(one.run).activities()
    ]
