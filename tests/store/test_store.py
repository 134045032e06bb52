"""The store, on both databases."""

import asyncio
import datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent

from goalward import GoalwardError
from goalward.authoring.context.memory import Memory
from goalward.store import tables
from goalward.store.archive import Archive
from goalward.store.payloads import Owner, load_payload, save_payload
from goalward.store.run_entries import Entry, RunFilter
from goalward.store.saved_facts import FactCodec, list_facts
from goalward.store.store import Store, StoreError, run_migrations


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else f"sqlite:///{tmp_path}/a b/s.db"


@pytest.fixture
def store(url):
    opened = Store(url)
    yield opened
    opened.close()


@pytest.mark.parametrize("by_migrations", [False, True])
async def test_new_database_and_migrations_both_have_exactly_todays_tables(store, by_migrations):
    def differences(connection):
        if by_migrations:
            tables.metadata.drop_all(connection)
            connection.exec_driver_sql(f"DROP TABLE {tables.VERSION_TABLE}")
            run_migrations(connection)
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        return context.get_current_revision(), compare_metadata(context, tables.metadata)

    assert await store.run(differences) == (tables.REVISION, [])


async def test_facts_are_saved_replaced_scoped_and_forgotten(store, url):
    memory, name = Memory(store, FactCodec(None), "a"), "'; DROP TABLE é🙂 %s"
    await memory.save(name, 1)
    await memory.save(name, {"day": datetime.date(2026, 1, 2), "text": "\0"})
    await memory.scope("b").save("other", None)
    assert await Memory(Store(url), FactCodec(None), "a").all() == {name: {"day": "2026-01-02", "text": "\0"}}
    assert (await memory.recall("other", "none"), await memory.scope("b").recall("other", "none")) == ("none", None)
    await memory.forget(name)
    assert [(fact.scope, fact.name) for fact in await list_facts(store, FactCodec(None))] == [("b", "other")]


@pytest.mark.parametrize(("name", "value"), [("", 1), ("a\0", 1), ("x" * 301, 1), ("big", "x" * 2**20)], ids=range(4))
async def test_bad_fact_is_refused_and_nothing_is_lost(store, name, value):
    memory = Memory(store, FactCodec(None), "a")
    await memory.save("big", "before")
    with pytest.raises(GoalwardError):
        await memory.save(name, value)
    assert await memory.all() == {"big": "before"}


async def test_processes_that_start_together_lose_no_update(url, store, processes):
    processes.write("""
        import asyncio, sys
        from goalward.authoring.context.memory import Memory
        from goalward.store.store import Store
        from goalward.store.saved_facts import FactCodec
        async def main():
            memory = Memory(Store(sys.argv[1]), FactCodec(None), "a")
            await asyncio.gather(*(memory.update("count", lambda n: n + 1, default=0) for _ in range(25)))
        asyncio.run(main())
    """)
    done = await asyncio.gather(*(processes.call(processes.python, "app.py", url) for _ in range(3)))
    assert [process.stderr for process in done] == [""] * 3
    assert await Memory(store, FactCodec(None), "a").recall("count") == 75


async def test_large_payloads_come_back_whole(store):
    payload = Payload(metadata={"encoding": b"x"}, data=b"\0\xff" * 500_000)
    (key,) = {await save_payload(store, payload, Owner("default", "r1")) for _ in range(2)}
    assert await load_payload(store, key) == payload


async def test_archive_lists_each_runs_last_execution(store):
    archive = Archive(store, "default")
    rows = [
        ("e1", "r1", "failed", 1),
        ("e2", "r1", "completed", 2),
        ("e3", "r2", "failed", 3),
        ("e3", "r2", "failed", 3),
    ]
    await archive.add([(Entry(e, r, "a", state, None, 0, at), [HistoryEvent(event_id=at)]) for e, r, state, at in rows])
    assert [entry.execution async for page in archive.recent(RunFilter()) for entry in page] == ["e3", "e2"]
    assert [entry.execution async for page in archive.recent(RunFilter("a", ("failed",))) for entry in page] == ["e3"]
    assert await archive.history("r1", None) == ("e2", [HistoryEvent(event_id=2)])
    assert await archive.lacking(["e1", "e9"]) == {"e9"}
    assert await Archive(store, "other").history("r1", None) is None
    assert await archive.has("r1") and not await archive.has("r9") and not await Archive(store, "other").has("r1")


async def test_store_from_a_newer_release_is_left_alone(store, url):
    await store.run(lambda c: c.exec_driver_sql(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(StoreError, match="newer Goalward"):
        await list_facts(Store(url), FactCodec(None))


async def test_unreachable_database_is_named_without_its_password():
    with pytest.raises(StoreError, match=r"127\.0\.0\.1:1") as error:
        await list_facts(Store("postgresql://me:hunter2secret@127.0.0.1:1/db"), FactCodec(None))
    assert "hunter2" not in str(error.value)
