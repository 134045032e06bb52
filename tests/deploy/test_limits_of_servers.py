"""A Temporal server that takes short ids alone, and PostgreSQL behind a pooler."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from conversations.kit import echo, say, talker

from goalward import Client
from goalward.activities.resources.inbox import Inbox
from goalward.activities.resources.roster import Roster, mark
from goalward.client.devserver.embedded import free_port
from goalward.store.store import Store
from support.stock_server import StockServer
from support.waiting import listens, until


@pytest.mark.parametrize("task_queue", ["short", "ü" * 110])
@pytest.mark.slow
async def test_worker_with_many_agents_is_on_the_roster_whole(tmp_path, monkeypatch, task_queue):
    with StockServer(tmp_path, "limit.maxIDLength=255") as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        temporal, marks = (await Client.connect()).connection.temporal, {mark("agent", str(n)) for n in range(100)}
        big, other = (Roster(temporal, task_queue, Inbox(task_queue).address, own) for own in (marks, {"x"}))
        announcing = asyncio.create_task(big.announce())

        async def is_listed():
            return [peer.marks for peer in await other.peers()] == [marks]

        await until(is_listed)
        announcing.cancel()


@pytest.fixture
async def pooled_url(postgres_url, processes):
    if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
        pytest.skip("pgbouncer is not installed")
    url, port = urlsplit(postgres_url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port} user=test\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\n"
        )
        processes.spawn(program, settings, user="postgres" if os.geteuid() == 0 else None)  # It refuses to run as root.
        await until(lambda: listens(port))
        yield f"postgresql://test@127.0.0.1:{port}{url.path}"


async def test_conversations_work_behind_pgbouncer_in_transaction_mode(
    pooled_url, serving, model, queue, monkeypatch, caplog
):
    monkeypatch.setenv("GOALWARD_DATABASE_URL", pooled_url)
    model.always = echo
    async with serving(agent := talker(queue)) as client:

        async def talk(id):
            return [(await say(client.conversation(agent, id), str(number))).result.text for number in range(8)]

        assert await asyncio.gather(*map(talk, "abcdef")) == [[f"re {number}" for number in range(8)]] * 6
        assert (await client.stats()).unreadable == 0
    assert "prepared statement" not in caplog.text


async def test_store_keeps_to_its_number_of_connections(postgres_url):
    store = Store(postgres_url, connections=2)
    query = "SELECT pg_backend_pid(), pg_sleep(0.02)"
    used = await asyncio.gather(*(store.run(lambda one: one.exec_driver_sql(query).scalar()) for _ in range(20)))
    store.close()
    assert len(set(used)) == 2
