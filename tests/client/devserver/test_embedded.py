"""The embedded server, as a person meets it: nothing configured, nothing running."""

import json
import re
import shlex
import signal
import threading

import pytest

from goalward import GoalwardError, tool
from goalward.client.devserver import binary, embedded
from support.messages import Ask, one_action
from support.model_server import Hold
from support.waiting import until


@pytest.fixture
def port(monkeypatch, tmp_path, processes):
    port = embedded.free_port()
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    monkeypatch.setenv("GOALWARD_SERVER_PORT", str(port))
    yield port
    processes.__exit__()
    if embedded.answers(port):  # Joining and leaving stops what a killed process left.
        embedded.attach(port, tmp_path)
        embedded.release(port)


async def test_demo_checks_itself_and_leaves_nothing(port, processes, tmp_path):
    demo = processes.start("demo")
    assert await demo.ends(150) == 0, demo.output
    for shown in ("plan: search_web", "search_web failed", "replan: read_archive", "kill -9", "391"):
        assert shown in demo.output
    assert not (tmp_path / ".goalward").exists()


async def test_dev_prints_a_command_that_works_and_stops_its_server(port, processes):
    dev = await processes.start("dev", "--port", "0").says("Serving")
    assert f"http://localhost:{port + 1000}" in dev.output
    done = await processes.call(*shlex.split(re.search(r"Start a run:\n(.*)", dev.output)[1]))
    assert "391" in done.stdout
    dev.send_signal(signal.SIGINT)
    assert await dev.ends() == 0 and "Traceback" not in dev.output
    assert not embedded.answers(port)


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_stopped_run_is_resumed_by_the_next_start(port, processes, model, sign):
    model.say({"facts": ["bright"]}, hold := Hold(), "news")
    first = processes.start("run", "star-news", "--input", '{"name": "Vega"}', "--id", "vega")
    await until(hold.reached.is_set)
    first.send_signal(sign)
    await first.ends()
    assert embedded.answers(port) == (sign == signal.SIGKILL)
    assert sign == signal.SIGKILL or ("goalward resume vega" in first.output and "Traceback" not in first.output)
    done = await processes.goalward("resume", "vega", "--json")
    assert json.loads(done.stdout)["result"] == {"text": "news"}
    assert len(model.requests) == 3 and not embedded.answers(port)


async def test_script_runs_an_agent_declared_in_main(port, processes):
    processes.write("""
        from __future__ import annotations
        import asyncio
        from dataclasses import dataclass
        from goalward import Agent, Completed, Context, tool
        @dataclass
        class Number: n: int
        @dataclass
        class Double: n: int
        agent = Agent("script")
        @tool
        def times_two(number: Number) -> Double: return Double(number.n * 2)
        @agent.action
        async def double(number: Number, ctx: Context) -> Double: return await ctx.call(times_two, number=number)
        agent.goal("doubled", Double)
        async def several(): return await asyncio.gather(*(agent.run(Number(n)) for n in range(3)))
        match agent.run_sync(Number(21)):
            case Completed(result): print(result.n, [outcome.result.n for outcome in asyncio.run(several())])
    """)
    done = await processes.call(processes.python, "app.py")
    assert (done.stdout, done.stderr) == ("42 [0, 2, 4]\n", "")
    assert not embedded.answers(port)


async def test_worker_waits_for_temporal_and_says_so(port, processes, monkeypatch, tmp_path):
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
    command = embedded.server_command(port, tmp_path / "t.db", ui=False)
    worker = await processes.start("worker").says("Temporal does not answer")
    assert not embedded.answers(port)  # With an address configured, it starts none.
    server = processes.spawn(*command)
    await worker.says("Serving")
    server.kill()
    await worker.says("Lost Temporal")
    processes.spawn(*command)
    await worker.says("Temporal is back")
    done = await processes.goalward("run", "analyzer", "--input", '{"text": "a b"}', "--task-queue", "goalward")
    assert done.returncode == 0, done.stderr


def test_failed_download_says_how_to_install(monkeypatch, tmp_path):
    async def offline(scratch):
        raise OSError("no route")

    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(binary, "_look_up", offline)
    with pytest.raises(GoalwardError, match=r"no route.*Put the Temporal CLI on PATH"):
        binary.temporal_binary()


@tool
def add_one(number: int) -> int:
    return number + 1


async def test_loop_that_closes_on_a_running_worker_returns(temporal, processes):
    script = processes.write(f"""
        import asyncio
        from goalward import Client, serve
        from goalward.examples.review import agent
        async def main(wait, cancel):
            worker = asyncio.create_task(serve(agent, task_queue="{processes.queue}"))
            client = await Client.connect(task_queue="{processes.queue}")
            run = await client.start(agent, {{"text": "Fine."}})
            if wait: await run.outcome()
            if cancel: worker.cancel()
        for number in range(4):
            asyncio.run(main(*divmod(number, 2)))
    """)
    process = processes.spawn(processes.python, script)
    assert await process.ends() == 0 and "Traceback" not in process.output


async def test_worker_goes_on_while_its_callers_loop_is_blocked(serving):
    finished = threading.Event()

    async def call_then_finish(ctx):
        await ctx.call(add_one, number=1)
        finished.set()

    async with serving(agent := one_action(call_then_finish)) as client:
        await client.start(agent, Ask())
        assert finished.wait(60)


async def test_second_project_is_refused_while_the_first_uses_the_port(port, processes, tmp_path):
    (other := tmp_path / "other").mkdir()
    first = await processes.worker()
    assert (await processes.goalward("run", "analyzer", "--id", "one", "--input", '{"text": "a"}')).returncode == 0
    for command in (["runs"], ["erase", "one", "--yes"]):
        refused = await processes.goalward(*command, cwd=other)
        assert refused.returncode == 2 and str(tmp_path / ".goalward") in refused.stderr
        assert "GOALWARD_SERVER_PORT" in refused.stderr
    first.kill()  # Its server stays, with its runs.
    assert "No runs yet" in (await processes.goalward("runs", cwd=other)).stdout
    assert "one" in (await processes.goalward("runs")).stdout
    assert {file.stat().st_mode & 0o077 for file in (tmp_path / ".goalward").glob("*.db")} == {0}
