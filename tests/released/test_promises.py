"""What each release offered still works, and what it stored still opens. docs/upgrades.md says how to keep it so."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from goalward import Client, Trace
from goalward.errors import RunExists
from goalward.hosting.worker import WORKFLOWS
from goalward.store import tables

from . import long_lived
from .surface import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/goalward.db"))
TRACES = {"goalward": "traces.jsonl.gz", "recoveries": "recoveries.jsonl.gz", "long_lived": "long_lived.jsonl.gz"}
ENDINGS = {"goalward": "continued_as_new", "recoveries": "terminated", "long_lived": "continued_as_new"}
each_database = pytest.mark.parametrize(
    "database", sorted(Path(__file__).parent.glob("*/*.db")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
long_lived_database = pytest.mark.parametrize("database", [RELEASES[1] / "long_lived.db"], ids=["second"])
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
    await has_the_recorded_traces(database, stored)


async def has_the_recorded_traces(database, stored):
    lines = gzip.decompress(database.with_name(TRACES[database.stem]).read_bytes()).splitlines()
    assert len(lines) > 10
    for line in lines:
        old = json.loads(line)
        assert Trace.model_validate_json(line).format == old["format"]
        assert cut_to(old, (await stored.get_run(old["run"]).trace()).model_dump(mode="json")) == old


def rows_of(connection, schema):
    """Every row of the tables and columns in `schema`, but for the schema's own version."""
    kept = [table for table in schema.tables.values() if table.name != tables.VERSION_TABLE]
    return {table: sorted(map(tuple, connection.execute(table.select()))) for table in kept}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("database", sorted(RELEASES[0].glob("*.db")), ids=lambda path: path.stem)
async def test_first_release_s_database_migrates_whole(database, kind, temporal, request, monkeypatch):
    url, schema = "sqlite:///first.db", sa.MetaData()
    shutil.copy(database, "first.db")
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        schema.reflect(connection)
        before = rows_of(connection, schema)
    if kind == "postgres":
        url = request.getfixturevalue("postgres_url").replace("postgresql:", "postgresql+psycopg:")
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(Path(tables.__file__).with_name("migrations")))
            command.upgrade(settings, "0001")
            for table, rows in before.items():
                for row in rows:
                    connection.execute(table.insert().values(row))
    monkeypatch.setenv("GOALWARD_DATABASE_URL", url)
    client = await Client.connect()
    store, version = client.connection.store, sa.text(f"SELECT version_num FROM {tables.VERSION_TABLE}")
    assert await store.run(lambda connection: connection.scalar(version)) == tables.REVISION
    assert await store.run(lambda connection: rows_of(connection, schema)) == before
    await has_the_recorded_traces(database, client)
    stats = await client.stats()
    assert stats.agents and not stats.unreadable
    store.close()


@long_lived_database
async def test_conversation_statistics_and_erased_id_are_kept(stored):
    turns = await stored.conversation("chatting", "ada").turns()
    assert [turn.result and turn.result["text"] for turn in turns[1:]] == [
        *("They said no.", None, "You get 100.", "You are welcome.")
    ]
    assert [(row.name, row.count) for row in (await stored.stats(tags={"customer": "ada"})).agents] == [
        ("overlapping", 1)
    ]
    with pytest.raises(RunExists, match="was erased"):
        await stored.start("billing", id="erased")


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("*/saved")), ids=lambda path: path.parent.name)
def test_saved_runs_still_replay(folder, replay_saved, temporal):
    long_lived.has_priced.clear()
    assert len(replay_saved(long_lived.AGENTS, folder)) == len(long_lived.SAVED)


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
    needed = ["update_completed", "signaled", "canceled", "failed", ENDINGS[database.stem]]
    assert {f"workflow_execution_{kind}_event_attributes" for kind in needed} <= kinds
    assert {"child_workflow_execution_completed_event_attributes", "timer_fired_event_attributes"} <= kinds


@first_database
async def test_replay_notices_a_changed_planner(stored, monkeypatch):
    monkeypatch.setattr("goalward.planning.work.SLICE", 40_000)
    assert list((await replay(stored))[1]) == ["sliced-search"]
