"""An agent whose one tool loop makes 5,000 requests with results of 1 KB, and then waits for an approval."""

from goalward import Agent, tool
from goalward.models import Model, ModelRequest, ModelResponse, Price, ToolCall

REQUESTS = 5000


class Counting(Model):
    """Counts by the id of the last call, since a compacted history no longer has them all."""

    async def complete(self, request: ModelRequest) -> ModelResponse:
        number = int(request.messages[-1].tool_call_id or 0) + 1
        name = "read" if number < REQUESTS else "publish"
        calls = [ToolCall(id=str(number), name=name, arguments=f'{{"page": {number}}}')]
        size, is_over = sum(len(one.text) for one in request.messages) // 4, not request.tools or number > REQUESTS
        return ModelResponse("Done." * is_over, [] if is_over else calls, input_tokens=size, output_tokens=10)


@tool
async def read(page: int) -> str:
    return f"{page:09} " * 100


@tool(side_effect=True, approval=True)
async def publish(page: int) -> str:
    return "Published."


model = Counting("counting", price=Price(input=0.01, output=0.01))
limits = {"max_turns": REQUESTS + 1, "max_tool_calls": REQUESTS, "max_history_tokens": 24_000}
looper = Agent("looper", system="Read on.", tools=[read, publish], model=model, **limits)
