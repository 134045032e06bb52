"""The routes that start runs: a run of its own, or a conversation's next turn."""

import asyncio
import contextlib
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import PydanticUserError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.check_start import check_start
from goalward.authoring.definition.read_input import input_schema
from goalward.client.client import Client
from goalward.core.errors import NoSuchRun, RunExists
from goalward.core.text.attachments import replace_attachments
from goalward.core.text.display import choices
from goalward.serving.cockpit.guards import read_body
from goalward.serving.cockpit.permissions import Operator, Viewer, Visitor
from goalward.serving.cockpit.request_bodies import Saying, Start
from goalward.serving.cockpit.routes.route_support import as_json, reach


def add_routes(router: APIRouter, agents: list[AgentDefinition]) -> None:
    served = {agent.name: agent for agent in agents}

    async def checked(visitor: Visitor, body: Start) -> AgentDefinition:
        visitor.check_options(body.options)
        if body.agent not in served:
            raise HTTPException(404, f'There is no agent "{body.agent}". {choices(body.agent, served, "agents")}')
        # In a thread, since validators are user code and may block.
        await asyncio.to_thread(check_start, served[body.agent], body.input, body.options)
        await reach(visitor)
        return served[body.agent]

    @router.get("/agents")
    async def list_agents(visitor: Viewer) -> Response:
        return as_json([_describe(agent) for agent in agents])

    @router.post("/runs")
    async def start(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Start)
        agent, client = await checked(visitor, body), visitor.client_for(body.options.get("tenant"))
        try:
            run = await client.start(agent, body.input, id=body.id, **body.options)
        except RunExists:
            if not await _is_repeat(client, body):
                raise
            return as_json({"id": client.get_run(body.id or "").id, "repeat": True})
        return as_json({"id": run.id}, 201)

    @router.post("/conversation/send")
    async def say(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Saying)
        agent = await checked(visitor, Start.model_validate({"agent": body.agent, "input": body.input}))
        chat = visitor.client_for(body.tenant).conversation(agent, body.conversation)
        run = await chat.send(body.input, id=body.message_id)
        return as_json({"id": run.id}, 202)


async def _is_repeat(client: Client, body: Start) -> bool:
    """Return whether the existing run with this id has the agent, input and goal that the request asks for.

    If so, the request was only sent twice. If not, two different runs want one id, which is an error.
    """

    def without_data(input: Any) -> Any:
        return replace_attachments(input, lambda attachment: attachment.get("name"))

    with contextlib.suppress(NoSuchRun):
        trace = await client.get_run(body.id or "").trace()
        goal = trace.options.get("goal") if isinstance(trace.options, dict) else None
        asked = (body.agent, without_data(body.input), body.options.get("goal"))
        return (trace.agent, without_data(trace.input), goal) == asked
    return False


def _describe(agent: AgentDefinition) -> dict[str, Any]:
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
        "goal_descriptions": {name: goal.description for name, goal in blueprint.goals.items() if goal.description},
        "default_goal": blueprint.default_goal,
        "input_schema": schema,
    }
