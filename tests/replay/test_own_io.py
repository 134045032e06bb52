"""A replay does not let an action write for real."""

import contextlib
import json
import socket
import sqlite3
import subprocess
from pathlib import Path

import pytest

from goalward import Agent, Context
from goalward.replay import replay
from support.messages import Ask, Notes, Report


def insert(ctx):
    with contextlib.closing(sqlite3.connect("rows.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS rows (n)")
        database.execute("INSERT INTO rows VALUES (1)")


def swallowing(ctx):
    with contextlib.suppress(BaseException):
        Path("written").write_text("x")


def send(ctx):
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        own.sendto(b"x", own.getsockname())


WAYS = {
    "sqlite3.connect": insert,
    "open": swallowing,
    "subprocess.Popen": lambda ctx: subprocess.run(["true"]),
    "socket.sendto": send,
    "ctx.deps": lambda ctx: ctx.deps,
}


def writer(name, write, done):
    agent = Agent(name, deps=contextlib.asynccontextmanager(open_deps))

    @agent.action
    async def note(ask: Ask, ctx: Context) -> Notes:
        said = await ctx.llm.chat("Note")
        write(ctx)
        done.append(Path("written").exists())
        return Notes(text=said.text)

    @agent.action
    async def report(notes: Notes, ctx: Context) -> Report:
        await ctx.memory.save("seen", True)
        return Report(text=(await ctx.llm.chat(Path("prompt.txt").read_text() + notes.text)).text)

    agent.goal("done", Report)
    return agent


async def open_deps():
    yield "a pool"


@pytest.mark.parametrize("way", WAYS)
async def test_action_with_io_of_its_own_gets_its_recorded_output(serving, model, queue, way):
    model.always, done = "Hi", []
    Path("prompt.txt").write_text("Report: ")
    async with serving(agent := writer(queue, WAYS[way], done)) as client:
        await (run := await client.start(agent, Ask())).result()
    Path("written").unlink(missing_ok=True)
    (result,) = await replay(agent, run, client=client)
    assert (result.verdict, result.not_run) == ("same", {"note": way}) and "--allow-io note" in str(result)
    assert len(done) == 1 + (way == "open") and not Path("written").exists()


async def test_command_reports_it_still_compares_the_rest_and_can_allow_it(temporal, processes, queue):
    app = processes.write(f"""
        from pathlib import Path
        from pydantic import BaseModel
        from goalward import Agent
        class Row(BaseModel): pass
        class Done(BaseModel): text: str
        agent = Agent("{queue}")
        @agent.action
        def insert() -> Row:
            with open("rows", "a") as file: file.write("x")
            return Row()
        @agent.action
        def finish(row: Row) -> Done: return Done(text=Path("ending").read_text())
        agent.goal("done", Done)
    """)
    Path("ending").write_text("one")
    await processes.goalward("run", queue, "--app", app, "--id", queue)
    Path("ending").write_text("two")
    (result,) = json.loads((await processes.goalward("replay", queue, "--app", app, "--json")).stdout)
    assert (result["step"], result["not_run"], Path("rows").read_text()) == ("finish", {"insert": "open"}, "x")
    await processes.goalward("replay", queue, "--app", app, "--allow-io", "insert")
    assert Path("rows").read_text() == "xx"
