"""`new`, `doctor` and `--help`."""

import json
import shlex

import pytest

from goalward.client.devserver import embedded
from support.model_server import Raw

pytestmark = pytest.mark.cold_start


async def test_new_agent_runs_with_the_printed_command_and_passes_its_test(temporal, processes):
    done = await processes.goalward("new", "help desk")
    folder, command = processes.folder / "help desk", shlex.split(done.stdout.splitlines()[2])
    ran = await processes.goalward(*command[1:], cwd=folder)
    assert ran.returncode == 0 and "colleague" in json.loads(ran.stdout)["text"] and "AGENT_MODEL" in ran.stderr
    tested = await processes.call(processes.python, "-m", "pytest", "-q", cwd=folder)
    assert "2 passed" in tested.stdout, tested.stdout


async def test_new_replaces_nothing(processes):
    processes.write("KEY=mine", "one/.env")
    processes.write("mine", "two/app.py")
    assert (await processes.goalward("new", "one")).returncode == 0
    refused = await processes.goalward("new", "two")
    assert refused.returncode == 2 and "exists already" in refused.stderr
    assert [(processes.folder / name).read_text() for name in ("one/.env", "two/app.py")] == ["KEY=mine", "mine"]
    assert not (processes.folder / "two/test_app.py").exists()


@pytest.mark.parametrize("name", ['say "hi"', "file/inside"])
async def test_new_refuses_a_name_that_will_not_do(processes, name):
    processes.write("", "file")
    done = await processes.goalward("new", name)
    assert done.returncode == 2 and "Traceback" not in done.stderr and not (processes.folder / name).exists()


def verdicts(done):
    assert "Traceback" not in done.stderr, done.stderr
    return {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()}


async def test_doctor_finds_all_well(temporal, model, processes):
    model.say("OK")
    await processes.worker()
    done = await processes.goalward("doctor", "--task-queue", processes.queue)
    assert (
        verdicts(done) == dict.fromkeys(["temporal", "workers", "upgrade", "model", "store"], "ok")
        and done.returncode == 0
    )


async def test_doctor_names_the_mend_for_each_fault(temporal, model, processes, monkeypatch):
    model.say(Raw({"error": {"message": f"Incorrect key {model.key}"}}, 401))
    monkeypatch.setenv("GOALWARD_DATABASE_URL", f"postgresql://me:swordfish@127.0.0.1:{embedded.free_port()}/db")
    done = await processes.goalward("doctor", "--task-queue", processes.queue)
    assert list(verdicts(done).values()) == ["ok", "FAILED", "ok", "FAILED", "FAILED"] and done.returncode == 1
    assert all(mend in done.stdout for mend in ("goalward worker", "AGENT_API_KEY", "GOALWARD_DATABASE_URL"))
    assert model.key not in done.stdout and "swordfish" not in done.stdout


@pytest.mark.parametrize(("name", "value"), [("TEMPORAL_ADDRESS", "127.0.0.1:1"), ("TEMPORAL_NAMESPACE", "nowhere")])
async def test_doctor_blames_the_temporal_setting(temporal, processes, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    done = await processes.goalward("doctor", "--skip", "store")
    assert (
        verdicts(done) == {"temporal": "FAILED", "workers": "note", "upgrade": "note", "model": "note"}
        and name in done.stdout
    )


async def test_doctor_starts_no_server(processes, monkeypatch):
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    monkeypatch.setenv("GOALWARD_SERVER_PORT", str(embedded.free_port()))
    monkeypatch.setenv("AGENT_MODLE", "gpt-4o-mini")
    done = await processes.goalward("doctor")
    assert list(verdicts(done).values()) == ["note"] * 5 + ["ok"] and done.returncode == 0
    assert "AGENT_MODLE is not a setting. Did you mean AGENT_MODEL?" in done.stdout
    assert not (processes.folder / ".goalward/temporal.db").exists()


async def test_help_loads_nothing_heavy(processes):
    done = await processes.call(processes.python, "-X", "importtime", "-m", "goalward", "--help")
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "doctor" in done.stdout and "typer" in loaded
    assert not loaded & {"temporalio", "pydantic", "openai", "sqlalchemy", "fastapi"}


async def test_doctor_finds_a_model_that_refuses_tools(model, processes):
    model.always = lambda request: Raw({"error": {"message": "no tools here"}}, 400) if "tools" in request else "OK"
    done = await processes.goalward("doctor", "--skip", "temporal", "--skip", "workers")
    assert done.returncode == 1 and "only agents that use none will work" in " ".join(done.stdout.split())


@pytest.mark.parametrize(("api", "said"), [("responses", "by the Responses API"), ("anthropic", "provider's own API")])
async def test_doctor_says_which_api_answers(provider, processes, monkeypatch, api, said):
    server = provider(api)
    server.say("OK")
    monkeypatch.delenv("AGENT_API", raising=False)
    monkeypatch.setenv("AGENT_MODEL", server.model)
    done = await processes.goalward("doctor", "--skip", "temporal", "--skip", "workers")
    assert done.returncode == 0 and said in " ".join(done.stdout.split())
