"""What each release offered still works, and what it stored still opens. docs/upgrades.md says how to keep it so."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from goalward import Client, Trace
from goalward.hosting.worker import WORKFLOWS
from goalward.store import tables

from .surface import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/goalward.db"))
TRACES = {"goalward.db": "traces.jsonl.gz", "recoveries.db": "recoveries.jsonl.gz"}
each_database = pytest.mark.parametrize(
    "database", [release / name for release in RELEASES for name in TRACES], ids=lambda p: f"{p.parent.name}-{p.stem}"
)
first_database = pytest.mark.parametrize("database", [RELEASES[0] / "goalward.db"], ids=["first"])


@pytest.fixture
async def stored(database, temporal):
    """A client on a copy of that database, and on a Temporal that has never seen its runs."""
    Path(".goalward").mkdir()
    shutil.copy(database, ".goalward/goalward.db")
    client = await Client.connect()
    yield client
    client.connection.store.close()


def cut_to(old, new):
    """`new` without the keys that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_no_name_parameter_flag_route_or_key_is_lost(release):
    assert set((release / "surface.txt").read_text().splitlines()) - set(surface()) == set()


@first_database
async def test_database_gives_the_same_facts(stored):
    assert [(fact.scope, fact.name, fact.value) for fact in await stored.facts()] == [("assistant", "score", "391")]


@each_database
async def test_database_gives_the_same_traces(database, stored):
    lines = gzip.decompress(database.with_name(TRACES[database.name]).read_bytes()).splitlines()
    assert len(lines) > 10
    for line in lines:
        old = json.loads(line)
        assert Trace.model_validate_json(line).format == old["format"]
        assert cut_to(old, (await stored.get_run(old["run"]).trace()).model_dump(mode="json")) == old


async def replay(client):
    """Every recorded history, and the runs that today's workflow code would break."""
    query = sa.select(tables.histories.c.run, tables.histories.c.execution)
    replayer = Replayer(workflows=WORKFLOWS, data_converter=client.connection.temporal.data_converter)
    histories, broken = [], {}
    for run, execution in await client.connection.store.run(lambda connection: connection.execute(query).all()):
        histories.append(WorkflowHistory(run, (await client.connection.archive.history(run, execution))[1]))
        if failure := (await replayer.replay_workflow(histories[-1], raise_on_replay_failure=False)).replay_failure:
            broken[run] = failure
    return histories, broken


@each_database
async def test_histories_replay(database, stored):
    histories, broken = await replay(stored)
    assert broken == {}
    kinds = {event.WhichOneof("attributes") for history in histories for event in history.events}
    needed = ["update_completed", "signaled", "canceled", "failed"]
    needed += ["continued_as_new" if database.stem == "goalward" else "terminated"]
    assert {f"workflow_execution_{kind}_event_attributes" for kind in needed} <= kinds
    assert {"child_workflow_execution_completed_event_attributes", "timer_fired_event_attributes"} <= kinds


@first_database
async def test_replay_notices_a_changed_planner(stored, monkeypatch):
    monkeypatch.setattr("goalward.planning.work.SLICE", 40_000)
    assert list((await replay(stored))[1]) == ["sliced-search"]
