"""What every HTTP router does first: read the body within a limit, and ask the host who is calling."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from goalward.authoring.definition.read_options import merge_options, plain_options
from goalward.authoring.serialization.validation import Invalid
from goalward.client.client import Client
from goalward.core.errors import DefinitionError, GoalwardError
from goalward.core.limits import MAX_MESSAGE_BYTES
from goalward.serving.service import Access, RunService

ClientSource = Client | Callable[..., Any]
"""A `Client`, or a FastAPI dependency that gives one."""


async def json_body(request: Request) -> bytes:
    """Return the body. A form on another site cannot send this content type, so it cannot use the host's cookies."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the body as JSON, with Content-Type: application/json.")
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_MESSAGE_BYTES:
            raise HTTPException(413, "The body is over the limit of 32 MiB.")
    return bytes(data)


def client_dependency(router: str, client: ClientSource, access: object, example: str) -> Callable[..., Any]:
    """Return the dependency that gives the client. Raises DefinitionError if that, or `access`, is lacking."""
    if not (isinstance(client, Client) or callable(client)):
        raise DefinitionError(
            f"{router} takes a Client, or a function that gives one, such as `lambda: app.state.client`."
        )
    if not callable(access):
        raise DefinitionError(
            f"{router}: access= takes a function that returns what each request may do. Without it, anyone could read "
            f"any run and approve its payments. Write `def access(user=Depends(logged_in)): return {example}`."
        )

    async def given_client() -> Any:
        return client

    return given_client if isinstance(client, Client) else client


def service_dependency(
    router: str, client: ClientSource, access: Any, options: Mapping[str, Any]
) -> Callable[..., Awaitable[RunService]]:
    """Return the dependency that gives a request's `RunService`. Raises DefinitionError if an argument is not valid."""
    connect = client_dependency(router, client, access, "Access(user.id)")
    try:
        merge_options(None, plain_options(options))
    except Invalid as error:
        raise DefinitionError(f"{router}: {error}") from None

    async def service(
        allowed: Annotated[Any, Depends(access)], connected: Annotated[Any, Depends(connect)]
    ) -> RunService:
        if not isinstance(allowed, Access):
            raise TypeError(f"access= must return a goalward.web.Access, not {type(allowed).__name__}.")
        try:
            return RunService(connected, allowed, options)
        except GoalwardError as error:
            raise HTTPException(422, str(error)) from None

    return service
