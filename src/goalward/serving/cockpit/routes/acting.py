"""The routes that act on a run: answer it, send to it, steer, stop, cancel and retry it."""

from fastapi import APIRouter, Request, Response

from goalward.authoring.definition.read_options import merge_options
from goalward.core.errors import GoalwardError
from goalward.serving import service
from goalward.serving.cockpit.guards import read_body
from goalward.serving.cockpit.permissions import Approver, Operator, Visitor
from goalward.serving.cockpit.request_bodies import (
    Answer,
    Approval,
    Reply,
    Retrying,
    Sending,
    Steering,
    Target,
    Verdict,
)
from goalward.serving.cockpit.routes.route_support import as_json, reach


async def _respond(visitor: Visitor, body: Reply, response: service.Response) -> Response:
    await reach(visitor)
    return as_json(await visitor.service(visitor.client_of(body.id), body.by).respond(body.id, body.request, response))


def add_routes(router: APIRouter) -> None:
    @router.post("/run/approve")
    async def approve(request: Request, visitor: Approver) -> Response:
        body = await read_body(request, Approval)
        return await _respond(visitor, body, service.Response("approve", body.edit, body.note))

    @router.post("/run/deny")
    async def deny(request: Request, visitor: Approver) -> Response:
        body = await read_body(request, Verdict)
        return await _respond(visitor, body, service.Response("deny", note=body.note))

    @router.post("/run/answer")
    async def answer(request: Request, visitor: Approver) -> Response:
        body = await read_body(request, Answer)
        return await _respond(visitor, body, service.Response("answer", body.value))

    @router.post("/run/send")
    async def send(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Sending)
        await reach(visitor)
        run = visitor.run(body.id)
        if body.request and all(one.answer for one in (await run.trace()).requests if one.request.id == body.request):
            raise GoalwardError("That wait is not open, so the message was not sent.")
        await run.send(body.value, id=body.message_id, type=body.type)
        return as_json({"id": body.id}, 202)

    @router.post("/run/steer")
    async def steer(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Steering)
        await reach(visitor)
        await visitor.run(body.id).steer(body.text, id=body.message_id)
        return as_json({"id": body.id}, 202)

    @router.post("/run/stop")
    async def stop(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Target)
        await reach(visitor)
        await visitor.run(body.id).stop()
        return as_json({"id": body.id}, 202)

    @router.post("/run/cancel")
    async def cancel(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Target)
        await reach(visitor)
        await visitor.run(body.id).cancel()
        return as_json({"id": body.id}, 202)

    @router.post("/run/retry")
    async def retry(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Retrying)
        visitor.check_options(body.options)
        merge_options(None, body.options)  # The run would refuse them too, but only by failing.
        await reach(visitor)
        if (await visitor.run(body.id).trace()).execution != body.execution:
            raise GoalwardError(f'The run "{body.id}" has been retried or reset since, so nothing was started.')
        await visitor.client_of(body.id).retry(
            body.id,
            from_step=body.from_step,
            not_applied=body.not_applied,
            changed_call=body.changed_call,
            **body.options,
        )
        return as_json({"id": body.id}, 202)
