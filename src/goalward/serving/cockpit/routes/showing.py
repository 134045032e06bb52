"""The routes that show one run."""

import base64
import dataclasses
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from goalward.client.latest_part import read_latest_part
from goalward.client.presence import why_unserved
from goalward.client.queued_turns import inputs_after
from goalward.client.raw_history import latest_execution
from goalward.client.run import split_id
from goalward.core.attachment import IMAGE_TYPES
from goalward.core.copying import with_fields
from goalward.observe.trace import Trace
from goalward.protocol.conversation_records import conversation_of
from goalward.protocol.events import ToolCalled
from goalward.serving.cockpit.brief_traces import Briefer
from goalward.serving.cockpit.permissions import Viewer, Visitor
from goalward.serving.cockpit.routes.route_support import Id, as_json, reach
from goalward.serving.cockpit.versions import ShownRuns
from goalward.store.payloads import PayloadMissing

_MOST_AT_WORK = 50
"""The most open runs, among a run and its sub-runs, whose activities are fetched. Each takes a request to Temporal."""


def add_routes(router: APIRouter) -> None:
    shown = ShownRuns()

    @router.get("/run")
    async def show(
        visitor: Viewer, id: Id, since: str | None = None, brief: bool = False, partial: bool = False
    ) -> Response:
        await reach(visitor)
        run, execution = visitor.run(id), split_id(id)[1]
        is_slow = partial and not execution and not shown.has_read(visitor.connection, run.id)
        news: dict[str, Any]
        if is_slow and (trace := await read_latest_part(visitor.connection, run.id)):
            news = {"trace": Briefer().data_of(trace), "is_partial": True}
        else:
            trace, news = await shown.news(visitor.connection, run.id, execution, since, brief)
        ui_url = run.ui_url if visitor.tenants is None else None  # Temporal UI shows all tenants.
        if ui_url and execution:
            ui_url += f"/{trace.execution}/history"
        unserved = await why_unserved(visitor.connection, trace.run) if trace.is_open else None
        about = {"unserved": unserved, "ui_url": ui_url, "has_later_turn": await _has_later_turn(visitor, trace)}
        if trace.status == "waiting" and (turn := await _turn_of(visitor, trace)):
            news["later_messages"] = await inputs_after(visitor.connection, *turn)
        return as_json({**news, "activities": await _activities(visitor, trace), **about})

    @router.get("/run/call")
    async def whole_call(visitor: Viewer, id: Id, run: Id, ref: Id, at: datetime) -> Response:
        """Send a call of the run `id`, or of its sub-run `run`, with any stored result."""
        await reach(visitor)
        trace = await shown.brief_trace(visitor.connection, visitor.run(id).id, split_id(id)[1])
        calls = (call for one in trace.with_sub_runs for step in one.steps_and_items for call in step.calls)
        call = next((call for call in calls if (call.run, call.ref, call.at) == (run, ref, at)), None)
        if call is None:
            raise HTTPException(404, "The run has no such call. It may have been retried or reset.")
        if isinstance(call, ToolCalled):
            call = with_fields(call, result=await visitor.connection.values.leaving_attachments().get(call.result))
        return as_json(call)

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


async def _turn_of(visitor: Visitor, trace: Trace) -> tuple[str, str] | None:
    """Return the conversation and the turn that the run is, or is a sub-run of. The inbox links to sub-runs."""
    if trace.conversation:
        return trace.conversation, trace.run
    run = trace.parent
    while run and not conversation_of(run):
        known = await latest_execution(visitor.connection, run)
        run = known.parent_execution.workflow_id if known else None
    return (conversation, run) if run and (conversation := conversation_of(run)) else None


async def _has_later_turn(visitor: Visitor, trace: Trace) -> bool:
    """Return whether the run is a turn that could have been retried, had its conversation not gone on."""
    if not trace.conversation or trace.is_open or trace.status == "completed":
        return False
    own, newest = await visitor.connection.turns(trace.conversation).find_and_last(trace.run)
    return bool(own and newest and newest.position > own.position)
