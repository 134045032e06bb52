import json
import re
import shlex

import pytest

APP = """
    from pydantic import BaseModel
    from goalward import Agent
    class Ask(BaseModel): text: str
    class Report(BaseModel): text: str
    agent = Agent("echo")
    @agent.action
    def echo(ask: Ask) -> Report:
        print("chatter")
        assert ask.text, "[bold]empty\\x1b[2J"
        return Report(text=ask.text)
    agent.goal("done", Report)
"""


async def test_run_shows_steps_then_result_and_cost(temporal, model, processes):
    model.say({"facts": ["bright"]}, "Vega is bright.")
    done = await processes.goalward("run", "star-news", "--input", "-", input='{"name": "Vega"}')
    assert (done.returncode, json.loads(done.stdout)) == (0, {"text": "Vega is bright."})
    for shown in ("plan: research_star → write_summary (cost 0.8)", "2. write_summary completed", "Usage: $0.000063"):
        assert shown in done.stderr


async def test_terminal_that_has_only_ascii_stops_no_command(temporal, processes, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    for args in (["run", "data-pipeline", "--input", "{}", "--id", processes.queue], ["trace", processes.queue]):
        done = await processes.goalward(*args)
        assert done.returncode == 0 and "Zo\\xeb" in done.stdout, done.stderr


async def test_json_is_all_that_json_prints_and_a_file_may_be_utf_16(temporal, processes, tmp_path):
    (tmp_path / "in.json").write_bytes('\r\n {"text": "é🙂"}\r\n'.encode("utf-16"))
    done = await processes.goalward("run", "echo", "--app", processes.write(APP), "--input", "@in.json", "--json")
    assert json.loads(done.stdout)["result"] == {"text": "é🙂"}


@pytest.mark.parametrize(
    ("given", "code", "says"), [('{"text": ""}', 3, "[bold]empty\ufffd[2J"), ("{}", 1, "lacks the field")]
)
async def test_exit_code_follows_the_outcome(temporal, processes, given, code, says):
    done = await processes.goalward("run", "echo", "--app", processes.write(APP), "--input", given)
    assert done.returncode == code and says in done.stderr and "Traceback" not in done.stderr
    assert ("goalward retry" in done.stderr) == (code == 3)  # A retry cannot mend an input.


async def test_run_that_got_stuck_gives_the_command_that_goes_on(temporal, processes):
    app, id = processes.write(APP), f"{processes.queue} b"
    done = await processes.goalward("run", "echo", "--app", app, "--input", '{"text": ""}', "--id", id)
    (command,) = re.findall("go on from there with: goalward (.*)", done.stderr)
    processes.write(APP.replace("assert ask.text", "assert True"))
    retried = await processes.goalward(*shlex.split(command), "--json")
    assert json.loads(retried.stdout)["result"] == {"text": ""}


async def test_agent_in_a_package_may_import_relatively(temporal, processes):
    processes.write("", "src/shop/__init__.py")
    processes.write(APP, "src/shop/agents.py")
    app = processes.write("from .agents import agent", "src/shop/app.py")
    assert (await processes.goalward("run", "echo", "--app", app, "--input", '{"text": "x"}')).returncode == 0


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["run", "ecko", "--app", "app.py"], 'Did you mean "echo"?'),
        (["run", "echo", "--app", "nope.py"], "There is no file nope.py"),
        (["run", "echo", "--app", "app.py", "--input", "{text: 1}"], "--input is not JSON"),
        (["run", "echo", "--app", "app.py", "--input", "@gone.json"], "Cannot read gone.json"),
        (["run", "echo", "--app", "app.py", "--input", '{"text": "x"}'], "Temporal does not answer at 127.0.0.1:1"),
        (["worker", "broken.py"], 'broken.py", line 2, in <module>\n    1 / 0'),
        (["worker", "no.such.module"], "There is no file or module no.such.module"),
    ],
)
async def test_ordinary_mistake_gets_a_message_and_no_traceback_of_ours(processes, args, says):
    processes.write(APP)
    processes.write("import goalward\n1 / 0\n", "broken.py")
    done = await processes.goalward(*args)
    assert done.returncode == 2 and says in done.stderr
    assert "Traceback" not in done.stderr and "goalward/" not in done.stderr


async def test_run_that_no_worker_takes_says_so(temporal, processes, queue):
    await processes.start("run", "echo", "--task-queue", queue).says(f'No worker listens on the task queue "{queue}"')


async def test_run_counts_the_items_of_a_list_and_its_trace_shows_them(temporal, processes, model):
    parts = {"parts": [{"question": question} for question in ("Cost?", "Range?", "Noise?")]}
    model.say(parts, "one", "two", "three", "A draft", {"problems": []})
    done = await processes.goalward("run", "research", "--input", '{"text": "Buses?"}', "--id", processes.queue)
    assert json.loads(done.stdout) == {"text": "A draft", "open_problems": []}
    assert "2. research: 3 of 3 items finished" in done.stderr and "2[1]" not in done.stderr
    assert "2[3]. research  completed" in (await processes.goalward("trace", processes.queue)).stdout
