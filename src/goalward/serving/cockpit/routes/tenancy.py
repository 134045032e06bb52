"""The routes for tenants' limits and for schedules."""

from fastapi import APIRouter, Request, Response

from goalward.serving.cockpit.guards import read_body
from goalward.serving.cockpit.permissions import Operator
from goalward.serving.cockpit.request_bodies import Target
from goalward.serving.cockpit.routes.route_support import Filtered, as_json, reach


def add_routes(router: APIRouter) -> None:
    @router.get("/limits")
    async def limits(visitor: Filtered) -> Response:
        return as_json([limit for client in visitor.clients for limit in await client.limits()])

    @router.get("/schedules")
    async def schedules(visitor: Filtered) -> Response:
        await reach(visitor)
        return as_json([schedule for client in visitor.clients for schedule in await client.schedules()])

    @router.post("/schedule/pause")
    @router.post("/schedule/resume")
    async def pause_or_resume(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Target)
        await reach(visitor)
        schedule = visitor.client_of(body.id).get_schedule(body.id)
        await (schedule.pause() if request.url.path.endswith("/pause") else schedule.resume())
        return as_json(await schedule.describe())
