"""Real MCP servers, over stdio and HTTP, through real runs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from models.kit import chatting, doing, results, value

from goalward import DefinitionError, McpServer, ToolError
from goalward.client.devserver.embedded import free_port
from support.model_server import Raw, tool_call
from support.waiting import listens, request_of, until

SHOP = [sys.executable, str(Path(__file__).with_name("mcp_shop.py"))]
NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

clock = McpServer("clock", command=[sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"])
shop = McpServer(
    "shop", trusted=True, command=SHOP, env={"SHOP_TOKEN": "shop-secret"}, approvals=["leaflet"], side_effects=["pid"]
)


def calling(server, *calls):
    """Each call is a tool's name, or a name and arguments. A ToolError's message stands for its result."""

    async def one(ctx, name, arguments=None):
        try:
            return await ctx.call(await server.tool(name), **(arguments or {}))
        except ToolError as error:
            return f"failed: {error}"

    async def body(ctx):
        return [await (one(ctx, call) if isinstance(call, str) else one(ctx, *call)) for call in calls]

    return doing(body)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.slow
async def test_model_uses_the_time_servers_tools_and_sees_its_errors(model, run):
    calls = [NOON, {"time": 12}, {**NOON, "target_timezone": "Mars/Base"}]
    model.say([tool_call("convert_time", f"c{n}", **arguments) for n, arguments in enumerate(calls)], "Nine")
    assert value(await run(chatting(tools=[clock]))) == "Nine"
    offered = {tool["function"]["name"]: tool["function"] for tool in model.requests[0]["tools"]}
    assert offered.keys() == {"get_current_time", "convert_time"} and offered["convert_time"]["description"]
    good, invalid, refused = (text for _, text in results(model.requests[1]))
    assert "T21:00:00+09:00" in good
    assert "invalid arguments" in invalid and "source_timezone" in invalid
    assert refused.startswith("Error:") and "Invalid timezone" in refused


async def test_action_calls_a_tool_without_a_model(run):
    outcome = await run(calling(clock, ("convert_time", NOON), "convert_time"))
    good, invalid = value(outcome)
    assert json.loads(good)["target"]["timezone"] == "Asia/Tokyo"
    assert invalid.startswith("failed: convert_time: invalid arguments")
    assert [call.tool for call in outcome.trace.steps[0].calls] == ["convert_time"] * 2


async def test_misspelt_tool_gets_the_nearest_name(run):
    assert 'Did you mean "convert_time"?' in (await run(calling(clock, "convert_tmie"))).reason


async def test_program_that_does_not_exist_is_named(run):
    missing = McpServer("missing", command=["./no-such-program"])
    assert 'MCP server "missing": cannot start "./no-such-program"' in (await run(chatting(tools=[missing]))).reason


async def test_program_that_exits_at_once_fails_the_action(run):
    quitter = McpServer("quitter", command=[sys.executable, "-c", ""])
    assert 'MCP server "quitter": Connection closed' in (await run(chatting(tools=[quitter]))).reason


async def test_program_that_never_answers_is_given_up_on(run):
    mute = McpServer("mute", command=[sys.executable, "-c", "import sys; sys.stdin.read()"], timeout=0.3)
    assert 'MCP server "mute": no answer within 0.3 s' in (await run(chatting(tools=[mute]))).reason


@pytest.mark.slow
async def test_servers_error_is_shown_without_secrets_and_keeps_the_connection(run):
    before, complaint, after = value(await run(calling(shop, "pid", "complain", ("pid", {"again": True}))))
    assert "token [hidden] has expired" in complaint
    assert before == after


async def test_tool_that_needs_approval_waits_for_it_and_its_content_is_read(serving):
    async with serving(agent := calling(shop, "leaflet")) as client:
        started = await client.start(agent)
        await request_of(started)
        await started.approve()
        assert value(await started.outcome()) == ["Pens are cheap\n[image content left out]"]


@pytest.mark.slow
async def test_program_that_dies_in_a_call_is_started_again(run):
    died, count = value(await run(calling(shop, "die", ("stock.count", {"item": "pen"}))))
    assert 'MCP server "shop": Connection closed' in died and count == "7"


@pytest.mark.slow
async def test_program_that_died_while_idle_costs_the_next_call_nothing(run):
    (before,) = value(await run(calling(shop, "pid")))
    os.kill(int(before), signal.SIGKILL)
    await until(lambda: not is_running(before))
    (after,) = value(await run(calling(shop, "pid")))
    assert after.isdecimal() and after != before


async def test_server_over_http_is_used_and_found_again_after_a_restart(model, run, processes):
    port = free_port()
    remote = McpServer("remote", trusted=True, url=f"http://127.0.0.1:{port}/mcp", only=["stock.count", "pid"])
    first = processes.spawn(*SHOP, str(port))
    await until(lambda: listens(port))
    model.say([tool_call("stock_count", "a", item="pen"), tool_call("stock_count", "b", item="ink")], "Seven")
    assert value(await run(chatting(tools=[remote]))) == "Seven"
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["stock_count", "pid"]
    good, refused = (text for _, text in results(model.requests[1]))
    assert good == "7" and "there is no ink" in refused

    first.kill()
    assert value(await run(calling(remote, "pid")))[0].startswith('failed: pid: MCP server "remote"')
    again = processes.spawn(*SHOP, str(port))
    await until(lambda: listens(port))
    assert value(await run(calling(remote, "pid"))) == [str(again.pid)]


async def test_headers_are_sent_and_an_http_error_names_the_server(second, run):
    second.always = Raw({"error": "who are you?"}, 401)
    locked = McpServer("locked", url=second.url, headers={"Authorization": "Bearer mcp-secret"})
    reason = (await run(chatting(tools=[locked]))).reason
    assert 'MCP server "locked"' in reason and "401" in reason and "mcp-secret" not in reason
    assert second.headers[0]["Authorization"] == "Bearer mcp-secret"


APP = """
from pydantic import BaseModel
from goalward import Agent, Context, McpServer

class Pid(BaseModel):
    number: int

shop = McpServer("shop", command={command!r})
agent = Agent("find-pid")

@agent.action()
async def ask(ctx: Context) -> Pid:
    return Pid(number=await ctx.call(await shop.tool("pid")))

agent.goal("found", Pid)
"""


@pytest.mark.parametrize(
    ("ending", "manner"), [(signal.SIGTERM, ["stubborn"]), (signal.SIGKILL, [])], ids=["stopped", "killed"]
)
async def test_no_program_outlives_its_worker(client, processes, ending, manner):
    worker = await processes.worker(processes.write(APP.format(command=[*SHOP, *manner])))
    child = (await (await client.start("find-pid")).outcome()).result["number"]
    assert is_running(child)
    worker.send_signal(ending)
    await worker.ends()
    await until(lambda: not is_running(child), seconds=30)
    assert "Traceback" not in worker.output


@pytest.mark.parametrize("where", [{}, {"command": "npx server"}, {"command": []}, {"command": ["a"], "url": "b"}])
def test_server_needs_exactly_one_of_command_and_url(where):
    with pytest.raises(DefinitionError, match="either command="):
        McpServer("wrong", **where)


async def test_request_to_an_expired_session_is_sent_again_in_a_new_one(second, run):
    """Only older versions of the protocol have sessions, so this server is scripted."""
    sessions = []

    def answer(request):
        method = request["method"]
        if method == "initialize":
            sessions.append(f"session-{len(sessions) + 1}")
        if "id" not in request:
            return Raw("", 202)
        if method == "server/discover" or (method == "tools/call" and len(sessions) == 1):
            return Raw("", 404)
        about = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
        result = {
            "initialize": about,
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"paid in {sessions[-1]}"}]},
        }[method]
        # The second has no id, or the client would try to end it at exit, when this server is gone.
        headers = {"Mcp-Session-Id": sessions[0]} if len(sessions) == 1 else {}
        return Raw({"jsonrpc": "2.0", "id": request["id"], "result": result}, headers=headers)

    second.always = answer
    old = McpServer("old", url=second.url, side_effects=["pay"])
    assert value(await run(calling(old, "pay"))) == ["paid in session-2"]


@pytest.mark.slow
@pytest.mark.parametrize(("trusted", "refused"), [(False, ["fetch", "overwrite", "unknown"]), (True, [])])
async def test_after_an_open_server_s_result_only_tools_that_only_read_run_unasked(model, run, queue, trusted, refused):
    command = [sys.executable, str(Path(__file__).with_name("mcp_hinted.py"))]
    server = McpServer(queue, command=command, trusted=trusted, outbound=["fetch"])
    names = ["own_notes", "fetch", "search", "fetch", "overwrite", "unknown", "search"]
    model.say(*([tool_call(name)] for name in names), "Done.")
    outcome = await run(chatting(tools=[server]), on_untrusted="refuse")
    calls = [call for call in outcome.trace.steps[0].calls if call.type == "tool_called"]
    assert ([call.tool for call in calls if call.error], len(calls)) == (refused, len(names))
