"""What can be checked of docker-compose.yml with no Docker engine."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from goalward.client.devserver.binary import temporal_binary
from goalward.core.settings import Settings

ROOT = Path(__file__).parents[2]


def resolved(folder):
    """Return the file as Compose reads it in this folder, with the .env that is there."""
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    return json.loads(subprocess.check_output(["docker-compose", "config", "--format", "json"], cwd=folder))


@pytest.fixture
def services(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("AGENT_API_KEY", "sk-only-for-workers")
    folder = tmp_path_factory.mktemp("compose")
    shutil.copy(ROOT / ".env.example", folder / ".env")
    return resolved(folder)["services"]


def script_of(service):
    return [*service["entrypoint"], service["command"][0].replace("$$", "$")]


def test_ports_are_on_loopback_and_only_workers_get_the_key(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "sk-only" in json.dumps(service)] == ["worker"]
    assert not services["worker"].keys() & {"ports", "container_name"}  # Either would stop it from scaling.
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"schema", "namespace"}
    assert subprocess.call(["/bin/sh", "-nc", script_of(services["schema"])[-1]]) == 0


def test_worker_alone_gets_the_whole_env_file_which_is_optional(tmp_path):
    assert "SHOP_TOKEN" not in resolved(tmp_path)["services"]["worker"]["environment"]
    (tmp_path / ".env").write_text("SHOP_TOKEN=shop-secret\nAGENT_MODEL=small\nTEMPORAL_ADDRESS=localhost:1\n")
    config = resolved(tmp_path)
    worker = config["services"]["worker"]["environment"]
    assert (worker["SHOP_TOKEN"], worker["AGENT_MODEL"], worker["TEMPORAL_ADDRESS"]) == (
        "shop-secret",
        "small",
        "temporal:7233",
    )
    assert [name for name, service in config["services"].items() if "shop-secret" in json.dumps(service)] == ["worker"]
    assert "limit.maxIDLength: [{value: 255}]" in config["configs"]["tuning"]["content"]


async def test_worker_and_its_health_check_run_as_written(services, temporal, processes, monkeypatch, postgres_url):
    worker = services["worker"]
    monkeypatch.setenv("NAMESPACE", processes.queue)
    monkeypatch.setenv("PATH", f"{temporal_binary().parent}:/usr/bin:/bin")
    for _ in range(2):  # Each `up` runs it again.
        assert (await processes.call(*script_of(services["namespace"]))).returncode == 0
    here = {"TEMPORAL_ADDRESS": temporal, "TEMPORAL_NAMESPACE": processes.queue, "GOALWARD_DATABASE_URL": postgres_url}
    for name, value in (worker["environment"] | here).items():
        monkeypatch.setenv(name, value)
    assert Settings.load().model is not None
    check = worker["healthcheck"]["test"][2:]
    assert (await processes.goalward(*check)).returncode == 1
    await processes.start(*worker["command"]).says("Serving")
    done = await processes.goalward("run", "review", "--task-queue", "goalward", "--input", '{"text": "Fine."}')
    assert done.returncode == 0, done.stderr
    assert (await processes.goalward(*check)).returncode == 0


def test_connections_fit_and_the_image_has_every_extra(services):
    temporal, most = services["temporal"]["environment"], int(services["postgres"]["command"][-1].partition("=")[2])
    of_temporal = 4 * (int(temporal["SQL_MAX_CONNS"]) + int(temporal["SQL_VIS_MAX_CONNS"]))  # It is four services.
    each = int(services["worker"]["environment"]["GOALWARD_DATABASE_CONNECTIONS"])
    assert of_temporal + 12 * each < most  # Eleven workers and the cockpit.
    extras = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]) - {"dev"}
    assert f"[{','.join(sorted(extras))}]" in (ROOT / "Dockerfile").read_text()
