"""`goalward replay`, saved runs, and the pytest fixture that replays those."""

import json
import os
import signal
import tempfile
from pathlib import Path

import pytest

from goalward.replay import replay
from support.apps import HEAD, logged
from support.messages import Ask, one_action
from support.waiting import until

APP = """
    @agent.action
    async def write(ask: Ask, ctx: Context) -> Notes:
        print("some debugging")
        if os.environ.get("HANG"): log("hanging"); await told("never")
        return Notes(text=(await ctx.llm.chat(f"Greet {ask.name}")).text)
    @agent.action(side_effect=True)
    def post(notes: Notes) -> Report:
        log("posted")
        return Report(text=notes.text)
    def score(old, new): return 0.5
"""
TEST = """
    from app import agent
    def test_saved_runs(replay_saved):
        assert len(replay_saved(agent, "saved")) == 1
"""


async def test_from_a_run_to_a_test_that_needs_no_key(temporal, model, processes, queue, monkeypatch):
    app = processes.write((HEAD + APP).replace('"app"', f'"{queue}"'))
    model.always = "Hello"
    for name in ("Ada", "Bob"):
        options = json.dumps({"tags": {"customer": name}})
        run = ["run", queue, "--app", app, "--input", json.dumps({"name": name}), "--options", options]
        assert (await processes.goalward(*run, "--id", f"{queue} {name}")).returncode == 0
    same = await processes.goalward("replay", "--app", app, "--tag", "customer=Ada", "--save", "saved", "--json")
    assert json.loads(same.stdout) == [{"run": f"{queue} Ada", "verdict": "same", "step": None, "difference": None}]
    assert same.returncode == 0

    source = Path(app).read_text()
    Path("changed.py").write_text(source.replace("Greet", "Welcome"))
    changed = await processes.goalward("replay", "--app", "changed.py")
    assert f"{queue} Bob: different at write: the prompt has changed" in changed.stdout and changed.returncode == 1
    assert "    - Greet Bob\n    + Welcome Bob" in changed.stdout and "2 different." in changed.stdout
    assert "Traceback" not in changed.stderr and len(model.requests) == 2
    live = await processes.goalward(
        "replay", "saved", "--app", "changed.py", "--live", "--budget", "1", "--judge", "changed.py:score"
    )
    assert "new: completed after write → post" in live.stdout and "mean score: 0.5" in live.stdout
    assert len(model.requests) == 3

    for name in ("AGENT_MODEL", "AGENT_API_KEY", "AGENT_BASE_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("GOALWARD_HOME", "elsewhere")
    pytest_run = [processes.python, "-m", "pytest", "-q", "-p", "no:xdist", processes.write(TEST, "test_app.py")]
    assert (await processes.call(*pytest_run)).returncode == 0
    Path(app).write_text(source.replace("Greet", "Wave to"))
    failed = await processes.call(*pytest_run)
    assert failed.returncode == 1 and "+ Wave to Ada" in failed.stdout
    assert logged(processes) == ["posted"] * 2 and not Path("elsewhere").exists()


async def test_stopped_replay_leaves_no_server_and_no_copy_of_the_data(temporal, model, processes, tmp_path):
    app, model.always = processes.write(HEAD + APP), "Hello"
    await processes.goalward("run", "app", "--app", app, "--input", "{}", "--id", processes.queue)
    private = Path(tempfile.mkdtemp(dir=tmp_path))
    hanging = processes.start(
        "replay",
        processes.queue,
        "--app",
        app,
        "--allow-io",
        "write",
        env={**os.environ, "HANG": "1", "TMPDIR": str(private)},
    )
    await until(lambda: "hanging" in logged(processes))
    assert list(private.iterdir())
    hanging.send_signal(signal.SIGTERM)
    assert await hanging.ends() == 143 and list(private.iterdir()) == []
    assert str(private) not in (await processes.call("ps", "-eww", "-o", "args")).stdout


@pytest.fixture
async def saved(serving, queue):
    async def body(ctx):
        return "naïve"

    async with serving(agent := one_action(body, queue)) as client:
        await (run := await client.start(agent, Ask(text="é"))).result()
    await replay(agent, run, client=client, save="saved")
    return agent, next(Path("saved").iterdir()).read_text()


async def test_saved_run_is_read_as_people_save_it_or_refused_by_its_cause(saved):
    agent, text = saved
    variants = {
        "windows": (text.replace("\n", "\r\n").encode("utf-8-sig"), None),
        "utf-16": (text.encode("utf-16"), None),
        "latin-1": (text.encode("latin-1", "replace"), None),
        "cut": (text[:500].encode(), "is not JSON"),
        "other": (b'{"run": "a trace"}', "is no saved run"),
        "newer": (b'{"goalward_recording": 99}', "by a newer Goalward"),
        "damaged": (text.replace('"start"', '"strat"').encode(), "is damaged at start"),
    }
    for name, (data, _) in variants.items():
        Path(f"{name}.json").write_bytes(data)
    results = await replay(agent, *(Path(f"{name}.json") for name in variants))
    for result, (_, message) in zip(results, variants.values(), strict=True):
        assert message in result.difference if message else result.verdict == "same", result
