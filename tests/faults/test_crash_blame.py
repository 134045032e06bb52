"""Code that kills its worker, and side effects that a kill cuts off."""

import signal

import pytest

from goalward.core.limits import MAX_LOST_ATTEMPTS
from support.apps import HEAD, logged, tell
from support.model_server import Hold
from support.waiting import reset, until

BLAMED = f"its worker died or stalled {MAX_LOST_ATTEMPTS} times"


@pytest.fixture(autouse=True)
def quick_to_notice(own_folder, monkeypatch):
    monkeypatch.setenv("GOALWARD_HEARTBEAT_TIMEOUT", "3")


async def with_restarts(client, processes, runs):
    """Start a worker whenever the last has died, until the runs have ended. Return their results."""
    workers = []

    async def ended(run):
        if not workers or workers[-1].poll() is not None:
            workers.append(processes.start("worker", "app.py", "--task-queue", processes.queue))
        return (await client.connection.temporal.get_workflow_handle(run.id).describe()).close_time

    for run in runs:
        await until(lambda run=run: ended(run), 1500)
    return [await run.result() for run in runs]


@pytest.mark.timeout(1800)
async def test_only_the_action_that_kills_workers_fails(client, processes, size):
    healthy, seconds = size((10, 6), (30, 60))
    processes.write(f"""{HEAD}
    @agent.action(supervision=Fail())
    async def work(ask: Ask) -> Report:
        log(ask.name)
        await asyncio.sleep(1 if ask.name == "poison" else {seconds})
        if ask.name == "poison": os._exit(1)
        return Report(text="done")
    """)
    runs = [await client.start("app", {"name": name}) for name in ["poison", *["healthy"] * healthy]]
    poisoned, *others = await with_restarts(client, processes, runs)
    assert BLAMED in poisoned.reason and [result.reason for result in others] == [None] * healthy
    assert logged(processes).count("poison") <= MAX_LOST_ATTEMPTS


async def test_tool_that_kills_workers_is_blamed_and_its_action_goes_on(client, processes):
    processes.write(f"""{HEAD}
    from goalward.errors import ToolError
    @tool
    def poison() -> None: os._exit(1)
    @agent.action(supervision=Fail())
    async def work(ask: Ask, ctx: Context) -> Report:
        try: await ctx.call(poison)
        except ToolError as error: return Report(text=str(error))
    """)
    (result,) = await with_restarts(client, processes, [await client.start("app", {})])
    assert result.status == "completed" and BLAMED in result.result["text"]


async def test_validator_that_kills_workers_fails_its_run(client, processes):
    processes.write(f"""{HEAD}
    class Poison(BaseModel):
        def model_post_init(self, _): os._exit(1)
    @agent.action
    def work(poison: Poison) -> Report: ...
    """)
    (result,) = await with_restarts(client, processes, [await client.start("app", {})])
    assert BLAMED in result.reason


AT_MOST_ONCE = {
    "action": """
    @agent.action(side_effect=True, idempotent=False)
    async def work(ask: Ask) -> Report:
        log("sent")
        await told("answered")
        return Report(text="sent")
    """,
    "mcp": """
    import sys
    server = McpServer("mail", command=[sys.executable, "mail.py"], side_effects=["send"])
    @agent.action
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=await ctx.call(await server.tool("send")))
    """,
}
MAIL_SERVER = """
    import asyncio, pathlib
    from mcp.server.mcpserver import MCPServer
    server = MCPServer("mail")
    @server.tool()
    async def send() -> str:
        with open("log", "a") as file: print("sent", file=file)
        while not pathlib.Path("answered").exists(): await asyncio.sleep(0.05)
        return "sent"
    server.run()
"""


@pytest.mark.parametrize(("kind", "stop"), [("action", "SIGKILL"), ("mcp", "SIGKILL"), ("mcp", "SIGTERM")])
async def test_effect_that_takes_no_key_is_never_sent_twice(client, processes, monkeypatch, kind, stop):
    monkeypatch.setenv("GOALWARD_DRAIN_SECONDS", "0")
    processes.write(MAIL_SERVER, "mail.py")
    worker = await processes.worker(processes.write(HEAD + AT_MOST_ONCE[kind]))
    run = await client.start("app", {})
    await until(lambda: logged(processes))
    worker.send_signal(getattr(signal, stop))
    await worker.ends()
    tell(processes, "answered")
    await processes.worker("app.py")

    reasons = [(await run.result()).reason, (await (await reset(processes, client, run)).result()).reason]
    reasons.append((await (await client.retry(run.id)).result()).reason)
    assert all("is unknown" in reason and "idempotency key" not in reason for reason in reasons), reasons
    assert logged(processes) == ["sent"]
    assert (await (await client.retry(run.id, not_applied=True)).result()).status == "completed"


async def test_request_that_a_kill_cuts_off_is_charged_to_the_budget(client, model, processes):
    """The budget pays for two such prompts, and not for three."""
    processes.write(f"""{HEAD}
    @agent.action
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat("x" * 30_000)).text)
    """)
    model.say(Hold(), Hold())
    model.always = "too dear"
    run = await client.start("app", {}, budget_usd=0.025, prices={"gpt-4o-mini": {"input": 1, "output": 1}})
    for sent in (1, 2):
        worker = await processes.worker("app.py")
        await until(lambda sent=sent: len(model.holds) == sent)
        worker.kill()
    await processes.worker("app.py")
    assert "spent $0.02" in (await run.result()).reason and len(model.requests) == 2
