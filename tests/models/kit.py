"""Short ways to script an endpoint and to run one model call."""

from typing import Any

from pydantic import BaseModel

from goalward import Agent, Completed, Context, Fail
from goalward.core.settings import Settings
from goalward.models import ChatMessage, ModelRequest
from goalward.models.by_name import model_by_name
from support.model_server import USAGE, Raw, delta, sse

QUICKLY = {"retry-after-ms": "1"}


class Result(BaseModel):
    value: Any


def doing(body, **options):
    """An agent whose one action returns what `body(ctx)` awaits to."""
    agent = Agent("one-action", **{"supervision": Fail(), **options})

    @agent.action()
    async def act(ctx: Context) -> Result:
        return Result(value=await body(ctx))

    agent.goal("done", Result)
    return agent


def chatting(prompt="Hello", *, agent=None, **arguments):
    async def body(ctx):
        return (await ctx.llm.chat(prompt, **arguments)).text

    return doing(body, **(agent or {}))


def value(outcome):
    assert isinstance(outcome, Completed), outcome
    return outcome.result.value


def hello(**fields):
    return ModelRequest([ChatMessage(role="user", content="Hello")], **fields)


def events(*chunks, done=True):
    return Raw(sse(*chunks) + "data: [DONE]\n\n" * done, headers={"Content-Type": "text/event-stream"})


def reply(finish="stop", usage=USAGE, **message):
    """A message with exactly these fields, streamed if the request asks for that."""

    def answer(request):
        if not request.get("stream"):
            choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
            return Raw({"choices": [choice], "usage": usage})
        calls = [delta(tool_calls=[{"index": n, **call}]) for n, call in enumerate(message.get("tool_calls") or ())]
        rest = {key: item for key, item in message.items() if key != "tool_calls"}
        return events(delta(**rest), *calls, delta(finish), {"choices": [], "usage": usage})

    return answer


def raw_call(name, arguments, id="call_1", **fields):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def error(status, message="it went wrong", headers=QUICKLY, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers)


def results(request):
    return [
        (message["tool_call_id"], message["content"]) for message in request["messages"] if message["role"] == "tool"
    ]


def calls_sent(request):
    return [call for message in request["messages"] for call in message.get("tool_calls", ())]


def model_of(server):
    return model_by_name(server.model, Settings.load())
