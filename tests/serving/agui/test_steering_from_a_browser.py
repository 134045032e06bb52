"""`forwardedProps` with `steer` or `stop`."""

import asyncio

from goalward import Agent, tool
from support.model_server import Hold, tool_call
from support.waiting import attributes, history_of, until


@tool
def look() -> str:
    """Look."""
    return "Seen."


async def signalled(post, agent):
    (run,) = await post.client.conversation(agent, "t").open_runs()
    return attributes(await history_of(post.client, run), "workflow_execution_signaled")


def texts(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def last_snapshot(events):
    return [event["messages"] for event in events if event["type"] == "MESSAGES_SNAPSHOT"][-1]


async def steer(post, agent, held):
    first = asyncio.create_task(post("Go"))
    await until(held.reached.is_set)
    second = asyncio.create_task(post("In French", "m2", forwardedProps={"steer": True}))
    await until(lambda: signalled(post, agent))
    held.released.set()
    return await first, await second


async def test_steering_shows_in_its_place_live_and_after_a_reload(web, model, queue):
    agent = Agent(queue, system="Work.", tools=[look])
    model.say(held := Hold([tool_call("look")]), "Fini.")
    async with web(agent) as post:
        first, second = await steer(post, agent, held)
        reloaded = last_snapshot(await post("", messages=[]))
    assert texts(first) == texts(second) == "Fini." and model.prompts == ["Go", "In French"]
    assert [message["role"] for message in reloaded] == ["user", "assistant", "tool", "user", "assistant"]
    assert last_snapshot(first) == last_snapshot(second) == reloaded[:4]


async def test_late_steering_is_answered_in_the_same_stream(web, model, queue):
    agent = Agent(queue, system="Work.")
    model.say(held := Hold("One."), "Deux.")
    async with web(agent) as post:
        _, second = await steer(post, agent, held)
    said = "".join(message["content"] for message in last_snapshot(second)) + texts(second)
    assert "GoOne.In French" in said and said.count("Deux.") == 1 and second[-1]["type"] == "RUN_FINISHED"


async def test_a_stop_ends_both_streams(web, model, queue):
    model.say(held := Hold())
    async with web(agent := Agent(queue, system="Work.")) as post:
        first = asyncio.create_task(post("Go"))
        await until(held.reached.is_set)
        second = await post("Go", forwardedProps={"stop": True})
        (run,) = await post.client.conversation(agent, "t").runs()
        assert (await run.result()).status == "stopped"
        assert (await first)[-1]["outcome"] == second[-1]["outcome"] == {"type": "cancelled"}
