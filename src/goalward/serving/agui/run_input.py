"""An AG-UI request's body."""

from typing import Annotated

from ag_ui.core import RunAgentInput
from fastapi import Depends, HTTPException, Request
from pydantic import ValidationError

from goalward.serving.http_access import json_body


async def read_input(request: Request) -> RunAgentInput:
    data = await json_body(request)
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
