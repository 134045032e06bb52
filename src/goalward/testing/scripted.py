"""A model that says what a test tells it to."""

from collections import deque
from typing import Any

from pydantic_core import to_json

from goalward.models import Model, ModelError, ModelRequest, ModelResponse, Price, ToolCall


def call(tool: Any, /, **arguments: Any) -> ToolCall:
    """Return a reply for `ScriptedModel` that calls a tool. Put several in a list to call them in one turn.

    Args:
        tool: The `@tool` function, or a tool's name.
        **arguments: The call's arguments. They are not checked here, so a test can script a wrong call.
    """
    name = tool if isinstance(tool, str) else tool.__goalward_tool__.policy.name
    return ToolCall(name=name, arguments=to_json(arguments).decode())


class ScriptedModel(Model):
    """A model that gives prepared replies in order, and keeps the requests that it gets in `requests`."""

    takes_attachments = True

    def __init__(self, *replies: Any, name: str = "scripted", price: Price | None = None) -> None:
        """Create the model with its script.

        Args:
            *replies: One for each request. A reply is text, an object to send as JSON, a `call(...)` or a list of them,
                a `ModelResponse`, an exception to raise, or a function from the request to any of these.
            name: The model's name in traces, and for `model=`.
            price: Its price in dollars per million tokens, where a word counts as a token. By default, it is free.
        """
        super().__init__(name, price=price or Price(input=0, output=0))
        self.replies = deque(replies)
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest) -> ModelResponse:
        """Record the request, and return or raise the next reply.

        Args:
            request: What the action asked. A reply that is a function is called with it.

        Raises:
            ModelError: The script has no replies left.
        """
        self.requests.append(request)
        if not self.replies:
            raise ModelError(
                f"the script has no reply for request {len(self.requests)}: {request.messages[-1].text[:200]}"
            )
        reply = self.replies.popleft()
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, ModelResponse):
            return reply
        items = reply if isinstance(reply, list) else [reply]
        calls = items if all(isinstance(item, ToolCall) for item in items) else []
        text = "" if calls else reply if isinstance(reply, str) else to_json(reply, by_alias=True).decode()
        sent = sum(len(message.text.split()) for message in request.messages)  # A word counts as a token.
        written = len(text.split()) + len(calls)
        return ModelResponse(text, calls, input_tokens=sent, output_tokens=written, cached_tokens=0, reasoning_tokens=0)
