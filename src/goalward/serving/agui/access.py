"""A request's body, and what the host application allows its sender."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from ag_ui.core import RunAgentInput
from fastapi import Depends, HTTPException, Request
from pydantic import ValidationError

from goalward.core.limits import MAX_MESSAGE_BYTES


@dataclass(frozen=True)
class Access:
    """What one request may do. The host's `access` dependency returns this, or raises `HTTPException`.

    Attributes:
        conversation: The id of the conversation that it reaches. Make it from who is logged in.
        tags: The tags of a turn that it starts.
        may_answer: Whether it may approve, deny and answer. If not, its stream stays open until others have.
        name: Who answers. The trace records it as the answer's `by`.
        tenant: The tenant whose conversation it is.
    """

    conversation: str
    tags: Mapping[str, str] = field(default_factory=dict)
    may_answer: bool = False
    name: str | None = None
    tenant: str | None = None


async def read_input(request: Request) -> RunAgentInput:
    """Return the body. A form on another site cannot send this content type, so it cannot use the host's cookies."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the body as JSON, with Content-Type: application/json.")
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_MESSAGE_BYTES:
            raise HTTPException(413, "The body is over the limit of 32 MiB.")
    try:
        return RunAgentInput.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "body"
        raise HTTPException(422, f"This is not AG-UI's RunAgentInput: {place}: {problem['msg']}.") from None


Body = Annotated[RunAgentInput, Depends(read_input)]


async def thread_id(body: Body) -> str:
    """A FastAPI dependency that gives the request's `threadId`, for use in your own `access`.

    Args:
        body: The request's body, which FastAPI supplies.
    """
    return body.thread_id
