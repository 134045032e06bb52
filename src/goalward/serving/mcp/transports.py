"""The two ways to reach the MCP server: streamable HTTP, and standard input and output."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.loading import by_name
from goalward.core.errors import DefinitionError
from goalward.core.limits import MAX_MESSAGE_BYTES
from goalward.core.text.display import choices
from goalward.serving.http_access import ClientSource, service_dependency
from goalward.serving.mcp.agent_tools import AgentTool
from goalward.serving.mcp.tool_server import ToolServer
from goalward.serving.service import RunService


def tools_for(
    agents: Iterable[AgentDefinition], plain: Collection[str], goal: str | None = None
) -> dict[str, AgentTool]:
    """Return each agent's tool, by the tool's name, or raise DefinitionError."""
    named = by_name(agents)
    if unknown := next((name for name in plain if name not in named), None):
        raise DefinitionError(f'There is no agent "{unknown}" to call plainly. {choices(unknown, named, "agents")}')
    tools = [AgentTool(agent, goal, name in plain) for name, agent in named.items()]
    if len(listed := {tool.listed.name: tool for tool in tools}) < len(tools):
        raise DefinitionError("Two agents would get one name as tools, which has only ASCII letters, digits, _ and -.")
    return listed


def mcp_router(
    tools: Mapping[str, AgentTool], client: ClientSource, access: Callable[..., Any] | None, options: Mapping[str, Any]
) -> APIRouter:
    serving, router = service_dependency("mcp", client, access, options), APIRouter()

    async def serve(request: Request, service: Annotated[Any, Depends(serving)]) -> Response:
        origin = request.headers.get("origin")
        if origin is not None and urlsplit(origin).netloc.lower() != request.headers.get("host", "").lower():
            raise HTTPException(403, "The request's Origin is another site.")
        return _Served(ToolServer(service, tools))

    for path in ("", "/"):  # A client need not follow a redirect.
        router.add_api_route(path, serve, methods=["POST"], response_model=None, include_in_schema=bool(path))
    return router


class _Served(Response):
    """Hands one request to the SDK. With no session, any replica can take it, and the host needs no lifespan."""

    def __init__(self, tools: ToolServer) -> None:
        super().__init__()
        self._manager = StreamableHTTPSessionManager(
            tools.server, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._manager.run():
            await self._manager.handle_request(scope, receive, send)


async def serve_stdio(service: RunService, tools: Mapping[str, AgentTool]) -> None:
    """Answer the program that has started this one, until it closes standard input."""
    server = ToolServer(service, tools).server
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
