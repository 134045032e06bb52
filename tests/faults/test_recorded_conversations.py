"""Real support conversations are played with their recorded replies and tool results, while workers are killed."""

import asyncio
import gzip
import json
import random
import time
from collections import Counter
from pathlib import Path

import pytest

from support.model_server import USAGE, Raw
from support.waiting import failed_checks

RECORDED = Path(__file__).parents[3] / "shared" / "recorded" / "airline-conversations.jsonl.gz"
pytestmark = [pytest.mark.skipif(not RECORDED.exists(), reason="needs ../shared/recorded"), pytest.mark.timeout(3000)]

APP = """
    import json, urllib.request
    from pydantic import BaseModel
    from goalward import *
    SET_UP = json.load(open("set-up.json"))
    class Message(BaseModel): text: str
    class Answer(BaseModel): text: str
    agent = Agent("airline", supervision=Fail(), max_turns=40, max_tool_calls=40)
    def recorded(name):
        def look_up(ctx: Context, **arguments):
            asked = json.dumps({"tool": name, "arguments": arguments, "user": ctx.tags["user"]}).encode()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return json.load(direct.open(SET_UP["url"], asked))["result"]
        return tool(look_up, name=name, schema={"type": "object"})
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
        if list(map(essence, request["messages"])) != list(map(essence, recorded[:position])):
            self.wrong.append((user, position))
        message = recorded[position] if position < len(recorded) else THE_END
        return Raw({"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})


async def test_each_request_holds_the_recording_so_far_and_none_is_sent_again(client, model, processes, size, request):
    with gzip.open(RECORDED, "rt") as lines:
        recordings = [json.loads(line)["messages"] for line in lines][: size(4, 100)]
    tools = {call["function"]["name"] for one in recordings for m in one for call in m.get("tool_calls") or ()}
    set_up = {"url": model.url, "tools": sorted(tools), "policy": recordings[0][0]["content"]}
    Path("set-up.json").write_text(json.dumps(set_up))
    model.always = player = Player(recordings)
    chance, at_once, kills = random.Random(request.config.getoption("--seed")), asyncio.Semaphore(10), []
    workers = [await processes.worker(processes.write(APP)) for _ in range(2)]

    async def play(user):
        chat, recorded = client.conversation("airline", f"{client.task_queue}-{user}"), recordings[user]
        async with at_once:
            texts = [message["content"] for message in recorded if message["role"] == "user"]
            runs = [
                await chat.send({"text": text}, id=str(n), tags={"user": str(user)}) for n, text in enumerate(texts)
            ]
            traces = [(await run.outcome()).trace for run in runs]
        assert [(trace.reason, failed_checks(trace)) for trace in traces] == [(None, [])] * len(texts)
        assert [m.text for m in await chat.messages()] == [m["content"] or "" for m in (*recorded[1:], THE_END)]
        return traces

    playing = asyncio.gather(*map(play, range(len(recordings))))
    next_kill = 0
    while not playing.done():
        next_kill += chance.randint(*size((25, 45), (120, 220)))
        while len(player.requests) < next_kill and not playing.done():
            await asyncio.sleep(0.01)
        workers.pop(chance.randrange(2)).kill()
        kills.append(time.monotonic())
        workers.append(await processes.worker("app.py"))
    traces = [trace for one in await playing for trace in one]

    sent = Counter((user, position) for user, position, _ in player.requests)
    assert player.wrong == [] and len(kills) >= 2
    calls = [call for trace in traces for step in trace.steps for call in step.calls]
    assert len(calls) == len(sent), "each call is recorded once"
    # Only a call whose attempt a kill cut off, before it was recorded, may have been sent again.
    again = sum(sent.values()) - len(sent)
    assert again <= sum(call.tries.count - 1 for call in calls)
    repeated = [(key, at) for *key, at in player.requests if sent[tuple(key)] > 1]
    first_times = {tuple(key): at for key, at in reversed(repeated)}
    assert all(any(abs(kill - at) < 5 for kill in kills) for at in first_times.values())
    kinds = Counter(call.type for call in calls)
    print(f"\n{len(recordings)} conversations, {len(traces)} turns, {dict(kinds)}, {len(kills)} kills; {again} cut off")
