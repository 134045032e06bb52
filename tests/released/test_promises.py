"""What each release offered still works, and what it stored still opens. docs/upgrades.md says how to keep it so."""

import copy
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
from goalward.client.fold_history import FoldReader
from goalward.client.listing import list_runs
from goalward.core.limits import ENGINE
from goalward.errors import RunExists
from goalward.evals import Report
from goalward.evals.kept_reports import KeptReports
from goalward.hosting.worker import WORKFLOWS, Worker
from goalward.ledger.state import Ledger
from goalward.protocol import events
from goalward.protocol.checkpoint import pack_checkpoint, unpack_checkpoint
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW
from goalward.protocol.inputs import untyped
from goalward.protocol.keys import before_declines
from goalward.replay import replay
from goalward.store import tables
from goalward.store.run_entries import RunFilter

from . import long_lived, recoveries
from .surface import is_promised, surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/goalward.db"))
ENGINES = {"0.1.0": 1, "0.2.0": 2, "0.3.0": 3}
ENDINGS = {"goalward": "continued_as_new", "recoveries": "terminated", "long_lived": "continued_as_new"}
each_database = pytest.mark.parametrize(
    "database", sorted(Path(__file__).parent.glob("*/*.db")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
long_lived_database = pytest.mark.parametrize(
    "database", [one / "long_lived.db" for one in RELEASES[1:]], ids=lambda p: p.parent.name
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
    lost = set((release / "surface.txt").read_text().splitlines()) - set(surface())

    assert {line for line in lost if is_promised(line)} == set()


@first_database
async def test_database_gives_the_same_facts(stored):
    assert [(fact.scope, fact.name, fact.value) for fact in await stored.facts()] == [("assistant", "score", "391")]


@each_database
async def test_database_gives_the_same_traces(database, stored):
    await has_the_recorded_traces(database, stored)


async def has_the_recorded_traces(database, stored):
    name = "traces" if database.stem == "goalward" else database.stem
    lines = gzip.decompress(database.with_name(f"{name}.jsonl.gz").read_bytes()).splitlines()
    assert len(lines) > 10
    for line in lines:
        old = with_plain_inputs(json.loads(line))
        assert Trace.model_validate_json(line).format == old["format"]
        new = (await stored.get_run(old["run"]).trace()).model_dump(mode="json")
        # Until 0.2, a retry's trace showed the undos of the attempt before it, too.
        if old["undone"] and old["retry_of"] and database.parent in RELEASES[:2]:
            earlier = (await stored.get_run(old["retry_of"]).trace()).model_dump(mode="json")
            new["undone"] = earlier["undone"] + new["undone"]
        assert cut_to(old, new) == old


def with_plain_inputs(old):
    """A trace of 0.1 or 0.2 showed an input of message objects under their classes' names."""
    if isinstance(old, dict):
        return {key: untyped(value) if key == "input" else with_plain_inputs(value) for key, value in old.items()}
    return list(map(with_plain_inputs, old)) if isinstance(old, list) else old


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


@pytest.mark.parametrize("database", [one / "steered.db" for one in RELEASES[2:]], ids=lambda path: path.parent.name)
async def test_limits_facts_words_and_evaluations_are_kept(database, stored):
    assert [(one.tenant, one.usd, one.per) for one in await stored.limits()] == [
        ("acme", 5, "month"),
        ("globex", 1e-6, "total"),
    ]
    assert [fact.value for fact in await stored.for_tenant("acme").facts()] == ["Mallory asks."]
    assert [run.run for run in await list_runs(stored.connection, RunFilter(text="ada@example.org"), 9)] == ["hooked"]
    kept = KeptReports(database.parent, None)
    report = await kept.report(name := (await kept.summaries())[0].name)
    assert report == Report.model_validate_json(database.with_name("baseline.json").read_text())
    assert (await kept.trace(name, report.variants[1].cases[0].trials[0].runs[0])).result == {"text": "Paid."}


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("*/saved")), ids=lambda path: path.parent.name)
def test_saved_runs_still_replay(folder, replay_saved, temporal):
    long_lived.has_priced.clear()
    assert len(replay_saved(long_lived.AGENTS, folder)) == len(long_lived.SAVED)


async def recorded(client):
    """Every recorded history, with the id of its execution."""
    query = sa.select(tables.histories.c.run, tables.histories.c.execution)
    rows = await client.connection.store.run(lambda connection: connection.execute(query).all())
    archive = client.connection.archive
    return [(execution, WorkflowHistory(run, (await archive.history(run, execution))[1])) for run, execution in rows]


def is_conversation(history):
    return history.events[0].workflow_execution_started_event_attributes.workflow_type.name == CONVERSATION_WORKFLOW


@each_database
async def test_only_a_history_of_this_engine_or_of_a_conversation_is_taken_as_it_is(database, stored):
    """A worker must fail the tasks of an older run until that is carried over, and never misread it."""
    is_this_engine = ENGINES[database.parent.name] == ENGINE
    replayer = Replayer(workflows=WORKFLOWS, data_converter=stored.connection.temporal.data_converter)
    for _, history in await recorded(stored):
        failure = (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure
        assert (failure is None) == (is_this_engine or is_conversation(history)), (history.workflow_id, failure)


@each_database
async def test_history_cut_at_any_task_folds_into_a_checkpoint_with_the_keys_that_it_had(database, stored):
    connection, cuts, kinds = stored.connection, 0, set()
    for _, history in await recorded(stored):
        if is_conversation(history):
            continue
        reader = FoldReader(history.workflow_id, connection.temporal.data_converter, connection.values)
        for event in history.events:
            kinds.add(kind := event.WhichOneof("attributes"))
            if kind in ("workflow_task_scheduled_event_attributes", "workflow_task_started_event_attributes"):
                check_keys(reader, unpack_checkpoint(pack_checkpoint(copy.deepcopy(reader.fold).checkpoint())))
                cuts += 1
            await reader.read(event)

    needed = ["update_completed", "signaled", "canceled", "failed", ENDINGS.get(database.stem, "completed")]
    assert {f"workflow_execution_{kind}_event_attributes" for kind in needed} <= kinds and cuts > 100


def check_keys(reader, checkpoint):
    """Each key that the run has handed out is in the checkpoint, with the result or the request that goes with it."""
    ledger = Ledger(checkpoint)
    steps = {step.number: step.key for step in (*checkpoint.steps, *(one.step for one in checkpoint.open_steps))}
    frames = {(one.work.step, one.work.item): one.work.key for one in checkpoint.frames if one.work.kind == "action"}
    dropped = {one.step for one in reader.events if isinstance(one, events.Discarded)}
    for event in reader.events:
        if isinstance(event, events.ActionStarted) and event.step not in dropped:
            key = before_declines(event.key)
            if event.item is None and key not in ledger.undone:
                assert steps[event.step] == key, (reader.run, event)
            assert frames.get((event.step, event.item), event.key) == event.key
        elif (
            isinstance(event, events.ActionCompleted) and event.item and checkpoint.manifest.policies[event.action].undo
        ):
            assert any((item.step, item.item) == (event.step, event.item) for item in checkpoint.items)
        elif isinstance(event, events.ToolCalled) and event.effect_key and not event.error:
            assert ledger.entries[before_declines(event.effect_key)].outcome.value == event.result
    asked = {one.request.id: one.request for one in reader.events if isinstance(one, events.Waiting)}
    answered = {one.request for one in reader.events if isinstance(one, events.Answered)}
    held = [*checkpoint.requests, *(one.request for one in checkpoint.open_steps)]
    done = {step.number for step in checkpoint.steps}  # A question's step completes just before its answer is noted.
    still_open = [request for id, request in asked.items() if id not in answered and request.step not in done]
    held = {(request.id, request.text, request.deadline) for request in held if request}
    assert checkpoint.ending or all((request.id, request.text, request.deadline) in held for request in still_open)


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
@pytest.mark.slow
async def test_stored_runs_can_be_retried_and_replayed(release, temporal, monkeypatch):
    shutil.copy(release / "recoveries.db", "released.db")
    monkeypatch.setenv("GOALWARD_DATABASE_URL", "sqlite:///released.db")
    client = await Client.connect()
    before = await client.get_run("unknown-outcome").trace()

    names = ("model-call-retried", "large-payloads", "unknown-outcome")
    reply_repr = r"usage=Usage\(.*"  # One agent reports `str(reply)`, and replies have more fields today.
    results = await replay(recoveries.AGENTS, *names, client=client, ignore=reply_repr)
    assert [str(result) for result in results if result.verdict != "same"] == []

    async with Worker(client.connection, recoveries.AGENTS, before.task_queue):
        after = (await (await client.retry("unknown-outcome")).outcome()).trace
    await client.erase("unknown-outcome")  # The other release has a run with this id too.
    client.connection.store.close()
    (reserved, paid), (reserved_again, paid_again) = before.steps, after.steps
    assert (after.status, reserved.status, paid.idempotency_key) == ("completed", "undone", paid_again.idempotency_key)
    assert reserved.idempotency_key != reserved_again.idempotency_key
