"""The routes of an A2A agent: its card, and JSON-RPC."""

import json
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Annotated, Any

from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from fastapi import APIRouter, Depends, Request, Response
from google.protobuf.json_format import MessageToDict

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import ToInput, input_maker
from goalward.authoring.definition.read_input import input_schema
from goalward.core.errors import DefinitionError
from goalward.serving.a2a.task_handler import TaskHandler
from goalward.serving.http_access import ClientSource, json_body, service_dependency


def a2a_router(
    agent: AgentDefinition,
    client: ClientSource,
    access: Callable[..., Any] | None,
    to_input: ToInput | None,
    url: str | None,
    options: Mapping[str, Any],
) -> APIRouter:
    serving, router = service_dependency("a2a", client, access, options), APIRouter()
    card = _card(agent, to_input is not None, options.get("goal"))

    async def show_card(request: Request) -> dict[str, Any]:
        here = str(request.url.replace(query="")).removesuffix(AGENT_CARD_WELL_KNOWN_PATH) + "/"
        interface = a2a.AgentInterface(url=url or here, protocol_binding="JSONRPC", protocol_version="1.0")
        return {**MessageToDict(card), "supportedInterfaces": [MessageToDict(interface)]}

    async def serve(request: Request, service: Annotated[Any, Depends(serving)]) -> Response:
        return await JsonRpcDispatcher(TaskHandler(service, agent, to_input)).handle_requests(
            _LimitedRequest(request.scope, request.receive)
        )

    router.add_api_route(AGENT_CARD_WELL_KNOWN_PATH, show_card, dependencies=[Depends(serving)], response_model=None)
    router.add_api_route("/", serve, methods=["POST"], response_model=None)
    return router


class _LimitedRequest(Request):
    """The SDK reads a body of any size and type."""

    async def json(self) -> Any:
        return json.loads(await json_body(self))


def _card(agent: AgentDefinition, takes_text: bool, goal: str | None) -> a2a.AgentCard:
    try:
        takes_text = takes_text or input_maker(agent) is not None
    except DefinitionError:
        takes_text = False
    wanted, about = agent.blueprint().task(goal).goal, agent.description or f"The agent {agent.name}."
    schema = f"As data, its input fits this JSON Schema: {json.dumps(input_schema(agent.blueprint()))}"
    skill = a2a.AgentSkill(id=wanted.name, name=wanted.name, description=f"{wanted.description or about} {schema}")
    skill.tags.append(agent.name)
    return a2a.AgentCard(
        name=agent.name,
        description=about,
        version=version("goalward"),
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=["application/json", *["text/plain"] * takes_text],
        default_output_modes=["application/json", "text/plain"],
        skills=[skill],
    )
