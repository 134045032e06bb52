"""The shape of a deployment, as processes: workers with folders of their own, PostgreSQL, encryption and TLS."""

import asyncio
import contextlib
import json
import ssl

import pytest
import trustme

from goalward import Client, GoalwardError
from support.model_server import Hold, Raw
from support.waiting import executions, until

APP = """
    import os
    from pydantic import BaseModel
    from goalward import Agent, Context
    class Ask(BaseModel): text: str
    class Large(BaseModel): text: str
    class Report(BaseModel): text: str
    agent = Agent("app")
    @agent.action
    async def make(ask: Ask, ctx: Context) -> Large:
        await ctx.memory.save("made on", os.path.basename(os.getcwd()))
        return Large(text=ask.text * 500_000)
    @agent.action
    def leak(large: Large) -> Report:
        raise ValueError(large.text[:20])
    @agent.action(cost=2)
    async def read(large: Large, ctx: Context) -> Report:
        reply = await ctx.llm.chat(large.text[:20])
        hosts = await ctx.memory.recall("made on"), os.path.basename(os.getcwd())
        return Report(text=f"{reply.text} {len(large.text)} {' '.join(hosts)}")
    agent.goal("done", Report)
"""
CODEC = """
    from cryptography.fernet import Fernet
    from temporalio.api.common.v1 import Payload
    from temporalio.converter import PayloadCodec
    cipher = Fernet(b"A" * 43 + b"=")
    class Encrypting(PayloadCodec):
        async def encode(self, payloads):
            metadata = {"encoding": b"binary/encrypted"}
            return [Payload(metadata=metadata, data=cipher.encrypt(p.SerializeToString())) for p in payloads]
        async def decode(self, payloads):
            return [
                Payload.FromString(cipher.decrypt(p.data)) if p.metadata["encoding"] == b"binary/encrypted" else p
                for p in payloads
            ]
    codec = Encrypting()
"""


async def test_run_moves_to_another_host_with_its_large_message_and_facts(
    temporal, model, processes, postgres_url, monkeypatch
):
    monkeypatch.setenv("GOALWARD_DATABASE_URL", postgres_url)
    model.say(hold := Hold(), "read")
    one, two = ((processes.folder / processes.write(APP, f"{host}/app.py")).parent for host in ("one", "two"))
    first = await processes.worker("app.py", cwd=one)
    client = await Client.connect(task_queue=processes.queue)
    run = await client.start("app", {"text": "abcdef"})
    await until(hold.reached.is_set)
    await processes.worker("app.py", cwd=two)
    first.kill()
    assert (await run.outcome()).result == {"text": "read 3000000 one two"}
    await until(lambda: client.connection.archive.history(run.id, None))
    assert not list(processes.folder.rglob("goalward.db"))
    client.connection.store.close()


async def test_codec_leaves_no_plain_text_in_history_or_the_stores_payloads(temporal, model, processes, monkeypatch):
    plain = await Client.connect()
    monkeypatch.setenv("GOALWARD_CODEC", f"{processes.write(CODEC, f'codec_{processes.queue[5:]}.py')}:codec")
    model.say(Raw({"error": {"message": "private error"}}, 500), "private reply")
    await processes.worker(processes.write(APP))
    client = await Client.connect(task_queue=processes.queue)
    run = await client.start("app", {"text": "private"})
    outcome = await run.outcome()
    assert outcome.result["text"].startswith("private reply 3500000") and "private" in outcome.trace.steps[1].error
    await until(lambda: client.connection.archive.history(run.id, None))
    assert "private" in next(found for found in await client.runs(agent="app") if found.run == run.id).headline

    (history,) = await executions(plain, run)
    stored = b"".join(path.read_bytes() for path in (processes.folder / ".goalward").glob("goalward.db*"))
    assert len(stored) > 3_500_000 and b"privateprivate" not in stored
    assert [event.event_id for event in history.events if b"private" in event.SerializeToString()] == []
    with pytest.raises(GoalwardError, match="GOALWARD_CODEC"):
        await plain.get_run(run.id).trace()


@contextlib.asynccontextmanager
async def mutual_tls_in_front_of(address, authority):
    """The dev server has no TLS of its own."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.configure_trust(context)
    authority.issue_cert("temporal.test").configure_cert(context)

    async def pump(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        back_reader, back_writer = await asyncio.open_connection(*address.split(":"))
        await asyncio.gather(pump(reader, back_writer), pump(back_reader, writer))

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_mutual_tls_is_set_up_by_temporals_own_variables(temporal, processes, monkeypatch):
    authority = trustme.CA()
    own = authority.issue_cert("worker.test")
    files = {"SERVER_CA_CERT": authority.cert_pem, "CLIENT_CERT": own.cert_chain_pems[0]}
    files["CLIENT_KEY"] = own.private_key_pem
    args = ["run", "review", "--input", '{"text": "Fine."}', "--json"]
    async with mutual_tls_in_front_of(temporal, authority) as address:
        monkeypatch.setenv("TEMPORAL_ADDRESS", address)
        refused = await processes.goalward(*args)
        for name, pem in files.items():
            pem.write_to_path(processes.folder / name)
        lines = [f"TEMPORAL_TLS_{name}_PATH={name}" for name in files]
        processes.write("\n".join([*lines, "TEMPORAL_TLS_SERVER_NAME=temporal.test"]), ".env")
        done = await processes.goalward(*args)
    assert refused.returncode == 2 and "Temporal does not answer" in refused.stderr
    assert json.loads(done.stdout)["status"] == "completed", done.stderr
