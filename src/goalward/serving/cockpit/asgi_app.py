"""The cockpit as an ASGI app: the page, the API, and one shape for every error."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from temporalio.service import RPCError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.loading import by_name
from goalward.authoring.serialization.validation import Invalid
from goalward.client.client import Client
from goalward.client.connection import Unreachable
from goalward.core.errors import GoalwardError, NoSuchRun
from goalward.core.text.display import one_line
from goalward.serving.cockpit.api import api_routes
from goalward.serving.cockpit.guards import Guard, refusal
from goalward.serving.cockpit.permissions import admitting, full_access
from goalward.serving.cockpit.viewer import MEDIA_TYPES, viewer_files
from goalward.store.store import StoreError

_PATIENCE_SECONDS = 60


def create_app(
    client: Client, agents: list[AgentDefinition], stopping: asyncio.Event, token: str | None = None
) -> ASGIApp:
    """Return the ASGI app of `goalward cockpit`. Setting `stopping` ends the requests in progress with a 503."""
    if not client.connection.settings.has_login:
        return Guard(_Bounded(_pages_and_api(client, agents, full_access), stopping), token)
    from goalward.serving.cockpit.login import Login

    login = Login(client.connection.settings, token)
    login.add_to(app := _pages_and_api(client, agents, login.access))
    return Guard(_Bounded(app, stopping), token, has_login=True)


def cockpit(
    agents: Iterable[AgentDefinition], client: Client | Callable[..., Any], *, access: Callable[..., Any] | None = None
) -> ASGIApp:
    """Return the cockpit behind your own login, for `app.mount("/cockpit", ...)`.

    Args:
        agents: Those that operators can start. The runs of any agent can be shown and answered.
        client: A `Client`, or a FastAPI dependency that gives one.
        access: A FastAPI dependency that returns a `CockpitAccess`. It is required.

    Raises:
        DefinitionError: An argument is not valid.
    """
    app = _pages_and_api(client, list(by_name(agents).values()) if agents else [], access)
    return Guard(_Bounded(app, asyncio.Event()), None, has_login=True)


def _pages_and_api(
    client: Client | Callable[..., Any], agents: list[AgentDefinition], access: Callable[..., Any] | None
) -> FastAPI:
    """Return the app with no guard. The page's files are the same for everyone, and hold no data."""
    # FastAPI's own documentation pages are turned off, because they load from a CDN.
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.include_router(api_routes(agents), dependencies=[Depends(admitting(client, access))])
    for name, content in viewer_files().items():
        app.add_route("/" if name == "index.html" else f"/{name}", _file(name, content))
    for kind in (HTTPException, RequestValidationError, Invalid, GoalwardError, RPCError, Exception):
        app.add_exception_handler(kind, _explain)
    return app


def _file(name: str, content: bytes) -> Callable[[Request], Awaitable[Response]]:
    """Return an endpoint that serves one static file from memory."""

    async def send(_: Request) -> Response:
        return Response(content, media_type=MEDIA_TYPES[name.rpartition(".")[2]])

    return send


async def _explain(request: Request, error: Exception) -> Response:
    """Turn an exception into a JSON error response with a fitting status."""
    match error:
        case HTTPException(detail="Not Found" | "Method Not Allowed"):
            problem = f"There is no route {request.method} {one_line(request.url.path)}."
            return refusal(error.status_code, problem, error.headers)
        case HTTPException():
            return refusal(error.status_code, str(error.detail), error.headers)
        case RequestValidationError():
            return refusal(422, "; ".join(f'Parameter "{e["loc"][-1]}": {e["msg"]}' for e in error.errors()) + ".")
        case Invalid():
            return refusal(422, str(error).rstrip(".") + ".")
        case NoSuchRun():
            return refusal(404, str(error))
        case Unreachable() | StoreError():
            return refusal(503, str(error))
        case RPCError():
            return refusal(503, f"Temporal failed: {one_line(error.message)}")
        case GoalwardError():
            return refusal(409, str(error))
    return refusal(500, f"The cockpit failed with {type(error).__name__}. Its log has the details.")


class _Bounded:
    """ASGI middleware that answers 503 to a request that takes too long or would hold up a shutdown.

    The handler is cancelled without a traceback. A response that has begun is allowed to finish.
    """

    def __init__(self, app: ASGIApp, stopping: asyncio.Event) -> None:
        self._app = app
        self._stopping = stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = False

        async def noting(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        work = asyncio.ensure_future(self._app(scope, receive, noting))
        stop = asyncio.ensure_future(self._stopping.wait())
        try:
            await asyncio.wait([work, stop], timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if work.done() or answering:
                return await work
        finally:
            stop.cancel()
            work.cancel()
        cause = "The cockpit is stopping" if self._stopping.is_set() else "Temporal or the store took too long"
        return await refusal(503, f"{cause}, so this request may or may not have taken effect.")(scope, receive, send)
