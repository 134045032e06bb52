"""What a worker needs of a server that nobody has prepared for it, and what a run costs there."""

import time

from goalward import Client, tool
from goalward.hosting.worker import Worker
from support.messages import one_action
from support.model_server import USAGE, Raw, delta, sse, tool_call
from support.waiting import until


@tool
def look() -> str:
    return "seen"


async def test_worker_uses_search_attributes_once_a_slow_server_has_them(own_server, queue):
    own_server("system.forceSearchAttributesCacheRefreshOnRead=false")
    client, agent = await Client.connect(task_queue=queue), one_action(lambda ctx: ctx.call(look))

    async def run_is_indexed():
        run = await client.start(agent, {})
        assert (await run.result()).status == "completed" and await client.runs(state="stuck") == []
        described = await client.connection.temporal.get_workflow_handle(run.id).describe()
        return "GoalwardState" in described.search_attributes

    async with Worker(client.connection, [agent], queue):
        await until(run_is_indexed, 150)


def streamed_for_five_seconds(request):
    def pieces():
        for _ in range(50):
            time.sleep(0.1)
            yield sse(delta(content="word "))
        calls = (
            [{"index": 0, **tool_call("look", f"c{len(request['messages'])}")}] if len(request["messages"]) < 5 else []
        )
        yield sse(delta(tool_calls=calls), delta("tool_calls" if calls else "stop"), {"choices": [], "usage": USAGE})

    return Raw(pieces(), headers={"Content-Type": "text/event-stream"})


async def test_live_text_costs_no_action_and_heartbeats_are_as_few_as_the_time_out_allows(own_server, model, queue):
    server, model.always = own_server(), streamed_for_five_seconds
    client, agent = await Client.connect(task_queue=queue), one_action(lambda ctx: ctx.llm.chat("go", tools=[look]))
    async with Worker(client.connection, [agent], queue):
        run = await client.start(agent, {})

        async def shows_text():
            return any(activity.text.startswith("word word") for activity in await run.activities())

        await until(shows_text)
        trace = (await run.outcome()).trace

    # The server publishes its counters late. The run's second change of search attributes is its last action.
    await until(lambda: server.actions()["command_UpsertWorkflowSearchAttributes"] == 2)
    actions = server.actions()
    beats = sum(number for kind, number in actions.items() if "Heartbeat" in kind)
    seconds = (trace.ended_at - trace.started_at).total_seconds()
    assert 3 <= beats <= 2 * seconds / 3  # A body and a call beat every 3 s.
    assert actions.total() - beats == 15, actions  # By the table in docs/deploy.md: 7 + 6 + 2.
