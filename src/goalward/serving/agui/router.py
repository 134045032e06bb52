"""The route that speaks AG-UI."""

import asyncio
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
from goalward.client.client import Client
from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.serving.agui.run_input import Body
from goalward.serving.agui.streaming import TurnStream
from goalward.serving.http_access import service_dependency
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
    serving = service_dependency("agui", client, access, options)
    router, make_input = APIRouter(), to_input or input_maker(agent)

    async def talk(body: Body, service: Annotated[Any, Depends(serving)]) -> StreamingResponse:
        if body.resume and not service.access.may_answer:
            raise HTTPException(403, "You may not answer this conversation's requests.")
        try:
            stream = TurnStream(service, agent, body)
            await stream.begin(make_input)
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
