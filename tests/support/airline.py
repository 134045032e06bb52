"""Real support conversations, and an app and a model that play them as they were recorded."""

import gzip
import json
import time
from pathlib import Path

import pytest

from support.model_server import USAGE, Raw

RECORDED = Path(__file__).parents[3] / "shared" / "recorded" / "airline-conversations.jsonl.gz"
MARKS = [pytest.mark.skipif(not RECORDED.exists(), reason="needs ../shared/recorded"), pytest.mark.timeout(3000)]

APP = """
    import json, urllib.request
    from pydantic import BaseModel
    from goalward import *
    SET_UP = json.load(open("set-up.json"))
    class Message(BaseModel): text: str
    class Answer(BaseModel): text: str
    agent = Agent("airline", supervision=Fail(), max_turns=40, max_tool_calls=40)
    RULES = {}
    def recorded(name):
        def look_up(ctx: Context, **arguments):
            asked = json.dumps({"tool": name, "arguments": arguments, "user": ctx.tags["user"]}).encode()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return json.load(direct.open(SET_UP["url"], asked))["result"]
        return tool(look_up, name=name, schema={"type": "object"}, requires=RULES.get(name, []))
    TOOLS = [recorded(name) for name in SET_UP["tools"]]
    @agent.action
    async def reply(message: Message, ctx: Context) -> Answer:
        settings = {"user": ctx.tags["user"]}
        said = await ctx.conversation.chat(message.text, system=SET_UP["policy"], tools=TOOLS, settings=settings)
        return Answer(text=said.text)
    agent.goal("answered", Answer)
"""
THE_END = {"role": "assistant", "content": "(The recording ends here.)"}


def essence(message):
    calls = [
        (call["id"], *map(call["function"].get, ("name", "arguments"))) for call in message.get("tool_calls") or ()
    ]
    return message["role"], message["content"] or "", message.get("tool_call_id"), calls


def as_sent(recorded):
    """Some endpoints refuse an empty result, so Goalward sends words in its place."""
    return (
        {**recorded, "content": "(no output)"} if recorded["role"] == "tool" and not recorded["content"] else recorded
    )


class Player:
    """Answers as the model and as the tools did. A request names its recording, and its length says how far it is."""

    def __init__(self, recordings):
        self.recordings, self.reached = recordings, {}
        self.wrong, self.requests = [], []

    def __call__(self, request):
        user = int(request["user"])
        recorded = self.recordings[user]
        if "tool" in request:
            position = self.reached[user] + 1
            call = recorded[position - 1]["tool_calls"][0]["function"]
            if (request["tool"], request["arguments"]) != (call["name"], json.loads(call["arguments"])):
                self.wrong.append((user, position))
            self.requests.append((user, position, time.monotonic()))
            return Raw({"result": recorded[position]["content"]})
        position = self.reached[user] = len(request["messages"])
        self.requests.append((user, position, time.monotonic()))
        if list(map(essence, request["messages"])) != [essence(as_sent(one)) for one in recorded[:position]]:
            self.wrong.append((user, position))
        message = recorded[position] if position < len(recorded) else THE_END
        return Raw({"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})


def read_conversations():
    with gzip.open(RECORDED, "rt") as lines:
        return [json.loads(line) for line in lines]


def set_up(model, recordings):
    """Write what `APP` reads, and return the player that now answers as the model."""
    tools = {call["function"]["name"] for one in recordings for m in one for call in m.get("tool_calls") or ()}
    Path("set-up.json").write_text(
        json.dumps({"url": model.url, "tools": sorted(tools), "policy": recordings[0][0]["content"]})
    )
    model.always = Player(recordings)
    return model.always


async def send_all(chat, recorded, user):
    """Send a recording's user messages, and return the trace of each turn."""
    texts = [message["content"] for message in recorded if message["role"] == "user"]
    runs = [await chat.send({"text": text}, id=str(n), tags={"user": str(user)}) for n, text in enumerate(texts)]
    return [(await run.outcome()).trace for run in runs]
