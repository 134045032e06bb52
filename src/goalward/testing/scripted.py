"""A model that says what a test tells it to."""

from collections import deque
from typing import Any

from pydantic_core import to_json

from goalward.models import Model, ModelError, ModelRequest, ModelResponse, Price, ToolCall


def call(tool: Any, /, **arguments: Any) -> ToolCall:
    """A scripted reply that calls a tool, given as the function or its name."""
    name = tool if isinstance(tool, str) else tool.__goalward_tool__.policy.name
    return ToolCall(name=name, arguments=to_json(arguments).decode())


class ScriptedModel(Model):
    """Each reply is text, an object to send as JSON, a `call(...)` or a list of them, a `ModelResponse`,
    an exception to raise, or a function from the request to any of these."""

    def __init__(self, *replies: Any, name: str = "scripted", price: Price | None = None) -> None:
        super().__init__(name, price=price or Price(input=0, output=0))
        self.replies = deque(replies)
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest) -> ModelResponse:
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
