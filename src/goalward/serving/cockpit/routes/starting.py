"""The routes that start runs: a run of its own, or a conversation's next turn."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import PydanticUserError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.read_input import input_schema
from goalward.authoring.definition.read_options import merge_options
from goalward.core.text.display import choices
from goalward.serving.cockpit.guards import read_body
from goalward.serving.cockpit.permissions import Operator, Viewer, Visitor
from goalward.serving.cockpit.request_bodies import Saying, Start
from goalward.serving.cockpit.routes.route_support import as_json, reach


def add_routes(router: APIRouter, agents: list[AgentDefinition]) -> None:
    served = {agent.name: agent for agent in agents}

    async def agent_named(visitor: Visitor, name: str) -> AgentDefinition:
        if name not in served:
            raise HTTPException(404, f'There is no agent "{name}". {choices(name, served, "agents")}')
        await reach(visitor)
        return served[name]

    @router.get("/agents")
    async def list_agents(visitor: Viewer) -> Response:
        return as_json([_describe(agent) for agent in agents])

    @router.post("/runs")
    async def start(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Start)
        merge_options(None, body.options)
        service = visitor.service(visitor.client_for(body.options.get("tenant")), options=body.options)
        run, is_repeat = await service.start(await agent_named(visitor, body.agent), body.input, body.id)
        return as_json({"id": run.id, "repeat": True}) if is_repeat else as_json({"id": run.id}, 201)

    @router.post("/conversation/send")
    async def say(request: Request, visitor: Operator) -> Response:
        body = await read_body(request, Saying)
        agent, service = await agent_named(visitor, body.agent), visitor.service(visitor.client_for(body.tenant))
        chat = service.client.conversation(agent, body.conversation)
        return as_json({"id": (await service.send(agent, chat, body.input, body.message_id)).id}, 202)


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
