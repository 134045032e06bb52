"""Servers that others wrote: the MCP project's own, and one with awkward names and results."""

import json
import sys
from pathlib import Path

import pytest
from models.kit import chatting, doing, error, results, value

from goalward import McpServer
from goalward.models import Model, ModelResponse, ToolCall
from support.model_server import tool_call
from support.paths import NPM_PACKAGES
from support.waiting import until

from .test_mcp import SHOP, calling, is_running

ODD = [sys.executable, str(Path(__file__).with_name("mcp_odd.py"))]
INSTALLED = NPM_PACKAGES / ".bin"
needs_npm = pytest.mark.skipif(not INSTALLED.exists(), reason="`make npm-packages` installs them with npm")


@needs_npm
@pytest.mark.slow
async def test_server_everything(run, model):
    only = ["echo", "get-sum", "get-structured-content", "get-tiny-image", "get-resource-links"]
    server = McpServer("everything", trusted=True, command=[INSTALLED / "mcp-server-everything", "stdio"], only=only)
    calls = [("get-sum", {"a": 1, "b": 2}), ("get-structured-content", {"location": "Chicago"})]
    total, weather, image, links = value(await run(calling(server, *calls, "get-tiny-image", "get-resource-links")))
    assert "is 3" in total and "[attachment.png, image/png, " in image and '"uri": "demo://' in links
    assert json.loads(weather).keys() == {"temperature", "conditions", "humidity"}
    model.say([tool_call("get-tiny-image", "i")], "A logo.")
    await run(chatting(tools=[server]))
    assert model.requests.pop()["messages"][-1]["content"][-1]["image_url"]["url"].startswith(
        "data:image/png;base64,iV"
    )
    model.requests.clear()

    async def fetch(ctx):
        (logo,) = (await ctx.call(await server.tool("get-tiny-image"))).attachments
        return logo.data[1:4].decode()

    assert value(await run(doing(fetch))) == "PNG"
    model.say([tool_call("echo", "c", message="é 😀")], "done")
    await run(chatting(tools=[server]))
    assert results(model.requests[1]) == [("c", "Echo: é 😀")]


@needs_npm
@pytest.mark.slow
async def test_two_filesystem_servers_are_told_apart_by_prefix(run, model, tmp_path):
    def files(name):
        (tmp_path / name).mkdir()
        command = [INSTALLED / "mcp-server-filesystem", tmp_path / name]
        return McpServer(
            name, trusted=True, command=command, prefix=name, side_effects=["write_file"], errors_mean_not_applied=True
        )

    mine, yours = str(tmp_path / "mine/a.txt"), str(tmp_path / "yours/a.txt")
    writes = [tool_call("mine_write_file", path, path=path, content="hello") for path in (mine, yours)]
    model.say(writes, [tool_call("mine_read_text_file", "read", path=mine)], "done")
    assert value(await run(chatting(tools=[files("mine"), files("yours")]))) == "done"
    seen = dict(results(model.requests[2]))
    assert seen["read"] == "hello" and "Access denied" in seen[yours] and not Path(yours).exists()


async def test_names_never_collide_and_schemas_are_completed(run, model):
    server = McpServer("odd-names", trusted=True, command=ODD)
    assert value(await run(calling(server, "a.b", "a_b"))) == ["ran a.b", "ran a_b"]
    dotted = (await server.tool("a.b")).schema.name
    model.say([tool_call(dotted, "1"), tool_call("a_b", "2")], "done")
    await run(chatting(tools=[server]))
    assert results(model.requests[1]) == [("1", "ran a.b"), ("2", "ran a_b")]
    assert all(one["function"]["parameters"]["properties"] == {} for one in model.requests[0]["tools"])


async def test_structured_content_arrives_with_its_summary_and_a_new_tool_is_seen(run):
    outcome = await run(calling(McpServer("odd-list", trusted=True, command=ODD), "grow", "new"))
    assert value(outcome) == ['One more\n{"tools": 5}', "ran new"]


async def test_error_of_a_side_effect_is_an_unknown_outcome_unless_declared_otherwise(run, model):
    doubtful = await run(calling(McpServer("odd-doubt", trusted=True, command=ODD, side_effects=["pay"]), "pay"))
    assert doubtful.status != "completed" and "unknown" in doubtful.reason and "key" not in doubtful.reason
    certain = McpServer("odd-certain", trusted=True, command=ODD, side_effects=["pay"], errors_mean_not_applied=["pay"])
    model.say([tool_call("pay", "c")], "I will ask for less")
    assert value(await run(chatting(tools=[certain]))) == "I will ask for less"
    assert "at most 100" in results(model.requests[1])[0][1]


async def test_program_ends_when_its_worker_is_killed(temporal, processes):
    script = f"""
        import time
        from pydantic import RootModel
        from goalward import Agent, Context, McpServer

        agent, server = Agent("orphaning"), McpServer("stubborn", trusted=True, command={[*SHOP, "stubborn"]})

        class Pid(RootModel[int]): ...

        @agent.action
        async def ask(ctx: Context) -> Pid:
            return Pid(await ctx.call(await server.tool("pid")))

        agent.goal("done", Pid)
        print(agent.run_sync().result.root, "is its id", flush=True)
        time.sleep(100)
    """
    worker = await processes.spawn(sys.executable, processes.write(script)).says("is its id")
    pid = int(worker.output.split(" is its id")[0].split()[-1])
    assert is_running(pid)
    worker.kill()
    await until(lambda: not is_running(pid))


@needs_npm
@pytest.mark.slow
async def test_model_without_eyes_goes_on_without_a_server_s_image_and_the_trace_says_so(run, model):
    class Own(Model):
        async def complete(self, request):
            if len(request.messages) == 1:
                return ModelResponse(tool_calls=[ToolCall(name="get-tiny-image")])
            return ModelResponse(request.messages[-1].content)

    server = McpServer(
        "pictures", trusted=True, command=[INSTALLED / "mcp-server-everything", "stdio"], only=["get-tiny-image"]
    )
    model.say(
        [tool_call("get-tiny-image", "i")], error(400, "this model takes only text"), lambda sent: results(sent)[0][1]
    )
    for choice in (None, Own("own")):
        outcome = await run(chatting(tools=[server], model=choice))
        assert value(outcome).startswith("Here's the image") and "left out" in value(outcome)
        assert "were left out" in outcome.trace.steps[0].calls[-1].warning
