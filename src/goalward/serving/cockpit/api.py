"""The HTTP API. A run's id may hold any character, so it goes in the query or the body, never in the path."""

from fastapi import APIRouter

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.serving.cockpit.routes import acting, evaluation_routes, finding, showing, starting, tenancy


def api_routes(agents: list[AgentDefinition]) -> APIRouter:
    """Return the routes under /api. Only `agents` can be started, but any run can be shown or answered."""
    router = APIRouter(prefix="/api")
    starting.add_routes(router, agents)
    evaluation_routes.add_routes(router, agents)
    for routes in (finding, showing, acting, tenancy):
        routes.add_routes(router)
    return router
