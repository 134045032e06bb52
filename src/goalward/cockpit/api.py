"""The HTTP API. A run's id may hold any character, so it goes in the query or the body, never in the path."""

import asyncio
import base64
import dataclasses
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field, PydanticUserError
from pydantic_core import to_json
from temporalio.service import RPCError

from goalward.attachment import IMAGE_TYPES
from goalward.client.client import Client
from goalward.client.connection import Unreachable
from goalward.client.listing import STATES
from goalward.client.raw_history import PASSING
from goalward.cockpit.guards import read_body
from goalward.definition.agent import Agent
from goalward.definition.inputs import input_schema, read_input
from goalward.definition.options import merge_options
from goalward.serialization.validation import Invalid
from goalward.store.payloads import PayloadMissing
from goalward.text.display import choices, one_line
from goalward.traces.trace import Trace

_MAX_ID = 1000


class Start(BaseModel):
    """The body of a request to start a run."""

    agent: str = Field(max_length=_MAX_ID)
    input: Any = None
    options: dict[str, Any] = Field(default_factory=dict)


class Target(BaseModel):
    """The body of a request about one run."""

    id: str = Field(min_length=1, max_length=_MAX_ID)


class Reply(Target):
    """The fields that approving, denying and answering share."""

    request: str = Field(min_length=1, max_length=_MAX_ID)
    """The id of the request to answer. It is required, so that a stale page never answers one that it did not show."""
    by: str | None = Field(None, max_length=200)


class Verdict(Reply):
    """The body of a denial."""

    note: str | None = Field(None, max_length=2000)


class Approval(Verdict):
    """The body of an approval, which may change a tool call's arguments."""

    edit: dict[str, Any] | None = None


class Answer(Reply):
    """The body of an answer to a run's question."""

    value: Any


class Sending(Target):
    """The body of a message for a run's wait."""

    type: str = Field(min_length=1, max_length=200)
    value: Any
    message_id: str | None = None


def api_routes(client: Client, agents: list[Agent]) -> APIRouter:
    """Return the routes under /api. Only `agents` can be started, but any run can be shown or answered."""
    router = APIRouter(prefix="/api")
    served = {agent.name: agent for agent in agents}

    @router.get("/agents")
    async def list_agents() -> Response:
        return _json([_describe(agent) for agent in agents])

    @router.get("/facts")
    async def list_facts(scope: str | None = None) -> Response:
        return _json(await client.facts(scope))

    @router.get("/runs")
    async def list_runs(
        agent: Annotated[str | None, Query(max_length=_MAX_ID, pattern=r"^[^\x00-\x1f]*$")] = None,
        state: str | None = None,
        limit: Annotated[int, Query(ge=1, le=500)] = 20,
    ) -> Response:
        if state is not None and state not in STATES:
            raise Invalid(f'There is no state "{one_line(state)}". {choices(state, STATES, "states")}')
        await _reach(client)
        return _json(await client.runs(agent=agent, state=state, limit=limit))

    @router.post("/runs")
    async def start(request: Request) -> Response:
        body = await read_body(request, Start)
        if body.agent not in served:
            raise HTTPException(404, f'There is no agent "{body.agent}". {choices(body.agent, served, "agents")}')
        # In a thread, since validators are user code and may block.
        await asyncio.to_thread(_check_start, served[body.agent], body)
        await _reach(client)
        run = await client.start(served[body.agent], body.input, **body.options)
        return _json({"id": run.id}, 201)

    @router.get("/run")
    async def show(id: Annotated[str, Query(min_length=1, max_length=_MAX_ID)]) -> Response:
        await _reach(client)
        run = client.get_run(id)
        trace = await run.trace()
        activities = [
            {"run": part.run, **dataclasses.asdict(activity)}
            for part in _open_runs(trace)
            for activity in await client.get_run(part.run).activities()
        ]
        return _json({"trace": trace, "activities": activities, "ui_url": run.ui_url})

    @router.get("/attachment")
    async def attachment(location: Annotated[str, Query(pattern="^[0-9a-f]{64}$")], media_type: str = "") -> Response:
        """Any type but a plain image is sent for download only, so that no file can run as this site's page."""
        try:
            data = base64.b64decode(await client.connection.values.load(location), validate=True)
        except (PayloadMissing, TypeError, ValueError):
            raise HTTPException(404, "The store has no such attachment.") from None
        if media_type in IMAGE_TYPES:
            return Response(data, media_type=media_type)
        return Response(data, media_type="application/octet-stream", headers={"Content-Disposition": "attachment"})

    @router.post("/run/approve")
    async def approve(request: Request) -> Response:
        body = await read_body(request, Approval)
        await _reach(client)
        return _json(await client.get_run(body.id).approve(body.request, by=body.by, note=body.note, edit=body.edit))

    @router.post("/run/deny")
    async def deny(request: Request) -> Response:
        body = await read_body(request, Verdict)
        await _reach(client)
        return _json(await client.get_run(body.id).deny(body.request, by=body.by, note=body.note))

    @router.post("/run/answer")
    async def answer(request: Request) -> Response:
        body = await read_body(request, Answer)
        await _reach(client)
        return _json(await client.get_run(body.id).answer(body.value, body.request, by=body.by))

    @router.post("/run/send")
    async def send(request: Request) -> Response:
        body = await read_body(request, Sending)
        await _reach(client)
        await client.get_run(body.id).send(body.value, id=body.message_id, type=body.type)
        return _json({"id": body.id}, 202)

    @router.post("/run/cancel")
    async def cancel(request: Request) -> Response:
        body = await read_body(request, Target)
        await _reach(client)
        await client.get_run(body.id).cancel()
        return _json({"id": body.id}, 202)

    return router


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, media_type="application/json")


def _describe(agent: Agent) -> dict[str, Any]:
    """Return what the page needs to offer an agent: its name, description, goals and input schema."""
    blueprint = agent.blueprint()
    try:
        schema = input_schema(blueprint)
    except PydanticUserError:  # A type with no JSON Schema still takes JSON.
        schema = {}
    return {
        "name": agent.name,
        "description": agent.description,
        "goals": list(blueprint.goals),
        "default_goal": blueprint.default_goal,
        "input_schema": schema,
    }


def _check_start(agent: Agent, body: Start) -> None:
    """Raise Invalid if the options, the goal or the input would be refused.

    The run checks the same things, but the mistake would then show as a failed run, not as an error beside the form.
    """
    blueprint = agent.blueprint()
    try:
        goal = merge_options(agent.options, body.options).goal
        if goal is not None and goal not in blueprint.goals:
            raise Invalid(f'there is no goal "{one_line(goal)}". {choices(goal, blueprint.goals, "goals")}')
        read_input(blueprint, body.input)
    except Invalid as error:
        raise Invalid(f"{agent.name}: {error}") from None
    except Exception as error:  # A validator may raise anything.
        raise Invalid(f"{agent.name}: input was refused: {type(error).__name__}: {one_line(str(error))}") from None


async def _reach(client: Client) -> None:
    """Raise Unreachable if Temporal does not answer a health check in three tries.

    This fails sooner than the client's other calls, which retry for many seconds before they say that Temporal is down.
    """
    for pause in (0, 0.1, 0.3):  # One call can fail on a connection that a healthy server is renewing.
        await asyncio.sleep(pause)
        try:
            await client.connection.temporal.service_client.check_health(retry=False, timeout=timedelta(seconds=3))
            return
        except (RPCError, RuntimeError) as error:
            if isinstance(error, RPCError) and error.status not in PASSING:
                return
    raise Unreachable(f"Temporal does not answer at {client.connection.address}.")


def _open_runs(trace: Trace) -> Iterator[Trace]:
    """Yield the trace if its run is open, and then those of its open sub-runs at any depth."""
    if trace.is_open:
        yield trace
        for step in trace.steps_and_items:
            for sub in step.sub_runs:
                yield from _open_runs(sub.trace) if sub.trace else ()
