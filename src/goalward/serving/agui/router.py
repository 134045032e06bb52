"""The route that speaks AG-UI."""

import asyncio
import functools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Annotated, Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import StreamingResponse
from temporalio.service import RPCError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import ToInput, input_maker
from goalward.authoring.definition.read_options import merge_options, plain_options
from goalward.authoring.serialization.validation import Invalid
from goalward.client.client import Client
from goalward.core.errors import DefinitionError, GoalwardError
from goalward.core.secrets import scrub
from goalward.serving.agui.access import Access, Body
from goalward.serving.agui.streaming import TurnStream
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")

_KEEP_ALIVE_SECONDS = 15
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def agui(
    agent: AgentDefinition,
    client: Client | Callable[..., Any],
    *,
    access: Callable[..., Any] | None = None,
    to_input: ToInput | None = None,
    **options: Any,
) -> APIRouter:
    """Return a router with one POST route that speaks AG-UI. Mount it behind your own login, with a prefix.

    A thread is a conversation, and each user's message is a turn. A request that is sent again joins that turn.

    Args:
        agent: The agent to talk with. A worker must serve it.
        client: A `Client`, or a FastAPI dependency that gives one.
        access: A FastAPI dependency that returns an `Access`. It is required.
        to_input: Makes the agent's input from a message's text and its attachments. By default, the text goes into the
            input's one required field.
        **options: Run options for every turn, such as `budget_usd`.

    Raises:
        DefinitionError: There is no `to_input`, and the agent's input has no such field; or an argument or a run
            option is not valid.
    """
    if not (isinstance(client, Client) or callable(client)):
        raise DefinitionError("agui takes a Client, or a function that gives one, such as `lambda: app.state.client`.")
    if not callable(access):
        raise DefinitionError(
            "agui: access= takes a function that returns an Access for each request. Without it, anyone could read any "
            "thread and approve its payments. Write `def access(user=Depends(logged_in)): return Access(user.id)`."
        )
    try:
        merge_options(None, plain_options(options))
    except Invalid as error:
        raise DefinitionError(f"agui: {error}") from None
    router, make_input = APIRouter(), to_input or input_maker(agent)

    async def given_client() -> Any:
        return client

    async def talk(
        body: Body,
        allowed: Annotated[Any, Depends(access)],
        connected: Annotated[Any, Depends(given_client if isinstance(client, Client) else client)],
    ) -> StreamingResponse:
        if not isinstance(allowed, Access):
            raise TypeError(f"access= must return a goalward.web.Access, not {type(allowed).__name__}.")
        if body.resume and not allowed.may_answer:
            raise HTTPException(403, "You may not answer this conversation's requests.")
        try:
            tenants = [one for one in (options.get("tenant"), allowed.tenant) if one is not None]
            stream = TurnStream(functools.reduce(Client.for_tenant, tenants, connected), agent, body, allowed)
            await stream.begin(make_input, options)
        except (StoreError, RPCError) as error:
            logger.warning("AG-UI: %s", scrub(str(error)))
            raise HTTPException(503, "The agent cannot be reached. Send the same request again.") from None
        except GoalwardError as error:
            raise HTTPException(422, str(error)) from None
        return StreamingResponse(_encoded(stream.events()), media_type="text/event-stream", headers=_HEADERS)

    router.add_api_route("/", talk, methods=["POST"], response_model=None)
    return router


async def _encoded(events: AsyncGenerator[ui.BaseEvent, None]) -> AsyncIterator[str]:
    """Yield server-sent events, with a comment now and then so that no proxy closes a quiet stream."""
    encoder = EventEncoder()
    while True:
        coming = asyncio.ensure_future(anext(events, None))
        try:
            while not (await asyncio.wait([coming], timeout=_KEEP_ALIVE_SECONDS))[0]:
                yield ": waiting\n\n"
        finally:
            coming.cancel()
        try:
            event = coming.result()
        except (GoalwardError, RPCError) as error:
            logger.warning("AG-UI: %s", scrub(str(error)))
            yield encoder.encode(
                ui.RunErrorEvent(message="The stream broke. Send the same request again.", code="lost")
            )
            return
        if event is None:
            return
        yield encoder.encode(event)
