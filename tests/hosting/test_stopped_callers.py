"""A run whose caller was stopped waits for `goalward resume`, and one that a crash left open is announced."""

import asyncio
import re
import signal
from pathlib import Path

import pytest

from goalward import Client
from support.messages import Ask, one_action
from support.waiting import until

APP = """
    import pathlib, sys, time
    from pydantic import BaseModel
    from goalward import Agent, Context
    class Ask(BaseModel): text: str
    class Draft(BaseModel): text: str
    class Sent(BaseModel): text: str
    inner, agent = Agent("{queue}-inner"), Agent("{queue}")
    @inner.action
    def think(ask: Ask) -> Draft:
        pathlib.Path(ask.text).touch()
        while ask.text == "WRONG" and not pathlib.Path("right").exists(): time.sleep(0.05)
        return Draft(text=ask.text)
    @agent.action
    async def draft(ask: Ask, ctx: Context) -> Draft: return await ctx.run(inner, ask)
    @agent.action(side_effect=True)
    def send(draft: Draft) -> Sent:
        with open("sent", "a") as file: print(draft.text, file=file)
        return Sent(text=draft.text)
    inner.goal("drafted", Draft)
    agent.goal("sent", Sent)
    if __name__ == "__main__":
        agent.run_sync(Ask(text=sys.argv[1]), id=agent.name + sys.argv[1])
        while sys.argv[1] == "right" and not pathlib.Path("over").exists(): time.sleep(0.05)
"""


async def stopped_and_started_again(processes, queue, way, sign):
    processes.write(APP.format(queue=queue))
    if way == "script":
        first = processes.spawn(processes.python, "app.py", "WRONG")
    else:
        first = processes.start(
            "run", queue, "--app", "app.py", "--id", f"{queue}WRONG", "--input", '{"text": "WRONG"}'
        )
    await until(Path("WRONG").exists)
    first.send_signal(sign)
    await first.ends()
    return first, processes.spawn(processes.python, "app.py", "right")


def sent():
    return Path("sent").read_text().split() if Path("sent").exists() else []


@pytest.mark.parametrize("way", ["script", "command"])
async def test_ctrl_c_parks_the_run_until_it_is_resumed(temporal, processes, client, queue, way):
    first, second = await stopped_and_started_again(processes, queue, way, signal.SIGINT)
    assert f"The run is parked; carry on with: goalward resume {queue}WRONG" in first.output

    async def is_held():
        return any(
            "parked" in (one.delay or "") for one in (await client.get_run(f"{queue}WRONG").trace()).with_sub_runs
        )

    await until(is_held)
    await until(sent)
    Path("over").touch()
    assert await second.ends() == 0 and sent() == ["right"] and f"{queue}WRONG is parked" in second.output
    resumed = await processes.goalward("resume", f"{queue}WRONG", "--app", "app.py")
    assert (resumed.returncode, sent()) == (0, ["right", "WRONG"]), resumed.stderr


async def test_run_that_a_crash_left_open_goes_on_and_is_announced(temporal, processes, queue):
    _, second = await stopped_and_started_again(processes, queue, "script", signal.SIGKILL)
    await second.says(f"{queue}WRONG was open already, and goes on here too")
    await until(lambda: sorted(sent()) == ["WRONG", "right"])


async def test_cancelled_call_is_parked_and_can_be_cancelled(temporal, queue, caplog):
    began, may_end = [], []

    async def work(ctx):
        began.append(ctx.run_id)
        await until(lambda: may_end)

    call = asyncio.create_task((agent := one_action(work, queue)).run(Ask()))
    await until(lambda: began)
    call.cancel()
    parked = (await Client.connect()).get_run((await until(lambda: re.search(r"resume (\S+)", caplog.text)))[1])
    may_end.append(True)
    await agent.run(Ask())

    async def delay():
        return (await parked.trace()).delay

    assert "parked" in await until(delay) and began.count(parked.id) == 1
    await parked.cancel()
    assert (await parked.result()).status == "cancelled"
