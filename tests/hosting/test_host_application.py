"""An agent inside an application: its objects, its loop, its tags and its own workflows."""

import asyncio
import contextlib
import json
import subprocess
import sys

import httpx2
import psycopg_pool
import pytest
from fastapi import FastAPI
from temporalio.client import WorkflowFailureError
from temporalio.worker import Worker

from goalward import Agent, Client, Context, Fail, serve, tool
from support import own_workflow
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import until
from support.web import serving_http


@tool
async def whose(ctx: Context) -> str:
    """Say whose deps and tags these are."""
    return f"{ctx.deps['name']} {asyncio.get_running_loop() is ctx.deps['loop']} {sorted(ctx.tags.items())}"


def with_sub_agent(name, **options):
    inner = one_action(lambda ctx: ctx.call(whose), f"{name}-inner")

    async def body(ctx):
        await ctx.deps["both_run"].wait()
        return (await ctx.run(inner, Ask(), tags={"part": "inner"})).text

    return one_action(body, name, supervision=Fail(), **options)


async def test_two_calls_at_once_each_get_their_own_deps_on_the_caller_s_loop(temporal, queue):
    agent, shared = with_sub_agent(queue, tags={"app": "shop"}), {"loop": asyncio.get_running_loop()}
    shared["both_run"] = asyncio.Barrier(2)
    outcomes = await asyncio.gather(*(agent.run(Ask(), deps={**shared, "name": n}, tags={"user": n}) for n in "ab"))
    tags = [("app", "shop"), ("part", "inner")]
    assert [outcome.result.text for outcome in outcomes] == [f"{n} True {[*tags, ('user', n)]}" for n in "ab"]


def test_blocking_callers_and_the_test_kit_take_deps(temporal, queue, run_agent):
    async def body(ctx):
        return ctx.deps

    agent = one_action(body, queue)
    assert agent.run_sync(Ask(), deps="sync").result.text == "sync"
    assert run_agent(agent, Ask(), deps=None).result.text == "None"
    assert "deps= in serve or agent.run" in agent.run_sync(Ask()).reason


@pytest.mark.slow
async def test_run_whose_given_deps_are_gone_gets_no_others(serving, queue):
    @contextlib.asynccontextmanager
    async def opens():
        yield "another tenant's"

    async def body(ctx):
        return ctx.deps

    async with serving(agent := one_action(body, queue, deps=opens, supervision=Fail())) as client:
        run = await client._start_new(agent, Ask(), None, {}, given_deps="of a process that has ended")
        assert "agent.run that has ended" in (await run.outcome()).reason
        assert (await (await client.retry(run.id)).result()).result == {"text": "another tenant's"}


async def test_models_never_get_tags(run, model):
    @tool
    def quiet(ctx: Context) -> int:
        """Count."""
        return len(ctx.tags)

    model.say([tool_call("quiet", "a")], "Done")
    await run(one_action(lambda ctx: ctx.llm.chat("Go", tools=[quiet])), Ask(), tags={"customer": "u-77"})
    assert model.prompts[-1] == "1" and "u-77" not in json.dumps([model.requests, model.headers])


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_pool_and_http_client_are_shared_with_a_fastapi_app_under_load(temporal, postgres_url, queue, size):
    agent, app, requests = Agent(queue, supervision=Fail()), FastAPI(), size(60, 1000)

    async def add_one(deps, number):
        async with deps["pool"].connection() as connection:
            return (await (await connection.execute("SELECT %s + 1 FROM pg_sleep(0.005)", [number])).fetchone())[0]

    @tool
    async def over_http(number: int, ctx: Context) -> int:
        return (await ctx.deps["http"].get(f"/add/{number}")).json()

    @agent.action
    async def first(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=str(await add_one(ctx.deps, int(ask.text))))

    @agent.action
    async def second(notes: Notes, ctx: Context) -> Report:
        return Report(text=str(await ctx.call(over_http, number=int(notes.text))))

    agent.goal("done", Report)

    @app.get("/add/{number}")
    async def add(number: int):
        return await add_one(deps, number)

    @app.get("/run/{number}")
    async def start(number: int):
        running = await client.start(agent, Ask(text=str(await add_one(deps, number))))
        return (await http.get(f"/add/{(await running.result()).result['text']}")).json()

    client, address = await Client.connect(task_queue=queue), postgres_url.replace("+psycopg", "")
    async with (
        serving_http(app) as url,
        psycopg_pool.AsyncConnectionPool(address, min_size=2, max_size=4, open=False) as pool,
        httpx2.AsyncClient(base_url=url, timeout=200, trust_env=False, limits=httpx2.Limits(max_connections=8)) as http,
        httpx2.AsyncClient(base_url=url, timeout=200, trust_env=False) as users,
    ):
        worker = asyncio.create_task(serve(agent, task_queue=queue, deps=(deps := {"pool": pool, "http": http})))
        at_once = asyncio.Semaphore(60)

        async def ask(number):
            async with at_once:
                return (await users.get(f"/run/{number}")).raise_for_status().json()

        try:
            assert await asyncio.gather(*map(ask, range(requests))) == list(range(4, requests + 4))
        finally:
            worker.cancel()
            await asyncio.wait([worker])


TYPED = """
from dataclasses import dataclass
from goalward import Context
@dataclass
class Deps:
    pool: int
def action(ctx: Context[Deps]) -> int:
    name: str = ctx.tags["user"]
    return ctx.deps.pool + ctx.deps.pol
"""


@pytest.mark.slow
def test_mypy_checks_ctx_deps(tmp_path, pytestconfig):
    (tmp_path / "app.py").write_text(TYPED)
    (tmp_path / "goalward").symlink_to(pytestconfig.rootpath / "src" / "goalward")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", "app.py"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=200).stdout.splitlines()
    assert [line for line in said if "error:" in line] == [
        'app.py:9: error: "Deps" has no attribute "pol"; maybe "pool"?  [attr-defined]'
    ]


async def test_user_s_sandboxed_workflow_runs_an_agent_and_gets_a_typed_result(serving, queue):
    undone = []
    agent = Agent(queue, supervision=Fail())

    @agent.action(side_effect=True, undo=lambda: undone.append(True))
    def book(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=f"{ask.text} {ctx.tags['user']}")

    @agent.action(approval=lambda notes: notes.text.startswith("wait"))
    def report(notes: Notes) -> Report:
        assert not notes.text.startswith("fail")
        return Report(text=notes.text)

    agent.goal("done", Report)
    async with serving(agent) as client:
        own = await type(client.connection.temporal).connect(client.connection.address)
        async with Worker(own, task_queue=f"{queue}-own", workflows=[own_workflow.Order]):

            def start(text):
                return own.start_workflow("Order", args=[queue, text], id=f"{queue}-{text}", task_queue=f"{queue}-own")

            assert await (await start("lamp")).result() == "Summary: lamp ada"
            for text, said in (("fail", "AssertionError"), ("too long", "does not fit")):
                with pytest.raises(WorkflowFailureError) as raised:
                    await (await start(text)).result()
                assert said in f"{raised.value.cause} {raised.value.cause.cause}"
            undone.clear()
            waiting = await start("wait")
            await until(lambda: client.runs(agent=agent, state="waiting"))
            await waiting.cancel()
            await until(lambda: undone)
