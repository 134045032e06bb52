"""Whose a saved fact is, who can read it, and what erases it."""

import shutil
import stat
from datetime import timedelta
from pathlib import Path

import pytest

from goalward import Agent, Client, Context, GoalwardError
from goalward.hosting.housekeeping import prune
from goalward.replay import replay
from support.codecs import Salting
from support.messages import Ask, Report
from support.waiting import until


def keeper(name):
    """Takes "VERB SET NAME VALUE". With "inner" in front, a sub-agent does that."""
    agents = [Agent(name), Agent(f"{name}-inner")]
    for agent in agents:

        @agent.action
        async def keep(ask: Ask, ctx: Context) -> Report:
            verb, where, *rest = ask.text.split()
            if verb == "inner":
                return await ctx.run(agents[1], Ask(text=" ".join([where, *rest])))
            memory = {"own": ctx.memory, "shared": ctx.memory.shared}.get(where) or ctx.memory.scope(where)
            if verb == "save":
                await memory.save(*rest)
            elif verb == "add":
                await memory.update(rest[0], lambda old: old + rest[1], default="")
            return Report(text=" ".join(f"{name}={value}" for name, value in (await memory.all()).items()))

        agent.goal("done", Report)
    return agents[0]


async def turn(client, agent, conversation, text, **options):
    return (
        await (await client.conversation(agent, conversation).send(Ask(text=text), **options)).outcome()
    ).result.text


async def single(client, agent, text, **options):
    return (await (await client.start(agent, Ask(text=text), **options)).outcome()).result.text


async def values(client):
    return sorted(fact.value for fact in await client.facts())


def bytes_on_disk():
    return b"".join(file.read_bytes() for file in Path(".goalward").glob("goalward.db*"))


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch, own_folder):
    if request.param == "postgres":
        monkeypatch.setenv("GOALWARD_DATABASE_URL", request.getfixturevalue("postgres_url"))


@pytest.mark.slow
async def test_facts_belong_to_their_conversation_also_in_a_sub_agent_and_in_a_replay(serving, queue):
    async with serving(agent := keeper(queue)) as client:
        await single(client, agent, "save own hours 9-5")
        for text in ("save own iban DE1", "inner save own pin 1234"):
            await turn(client, agent, "ada", text)
        asked = ("read own", "inner read own", "read shared")
        assert [await turn(client, agent, "bo", text) for text in asked] == ["", "", "hours=9-5"]
        seen = [await turn(client, agent, "ada", text, id=text) for text in asked]
        assert seen == ["iban=DE1", "pin=1234", "hours=9-5"] and await single(client, agent, "read own") == "hours=9-5"
        assert [(f.name, f.conversation) for f in await client.facts(queue)] == [
            ("hours", None),
            ("iban", f"{queue}/ada"),
        ]
        runs = (await client.conversation(agent, "ada").runs())[2:]
        assert {one.verdict for one in await replay(agent, *runs, client=client, save="runs")} == {"same"}
    assert {one.verdict for one in await replay(agent, Path("runs"))} == {"same"}


@pytest.mark.slow
async def test_fact_goes_with_the_conversation_or_runs_that_wrote_it(database, serving, queue):
    async with serving(agent := keeper(queue)) as client:
        for text in (
            "save own a ada1",
            "add own a +",
            "inner save own b ada2",
            "save ada c ada3",
            "save shared d open",
        ):
            await turn(client, agent, "ada", text)
        await turn(client, agent, "bo", "save own a bo1")
        for id, text in [("cy1", "add cy e cy"), ("cy2", "add cy e +"), ("cy3", "add all f x"), ("di", "add all f y")]:
            await single(client, agent, text, id=queue + id)
        erased = await client.erase(conversation=f"{queue}/ada")
        assert (erased.facts, await values(client)) == ({f"{queue}/ada": 2, "ada": 1}, ["bo1", "cy+", "open", "xy"])
        erased = await client.erase(*(f"{queue}cy{number}" for number in (1, 2, 3)))
        assert (erased.facts, erased.facts_left) == ({"cy": 1}, {"all": 1})
        assert await values(client) == ["bo1", "open", "xy"]


@pytest.mark.slow
async def test_pruning_keeps_facts_until_their_conversation_is_gone(serving, queue):
    async with serving(agent := keeper(queue)) as client:
        await single(client, agent, "save own a kept", id=queue)
        await turn(client, agent, "ada", "save own b ada", id="m1")
        await until(lambda: client.connection.archive.has(f"{queue}/ada/m1"))
        await turn(client, agent, "ada", "read own", id="m2")
        before = (await client.get_run(f"{queue}/ada/m2").trace()).started_at
        assert len((await client.erase(agent=agent, before=before)).runs) == 2
        assert await values(client) == ["ada", "kept"]
        await until(lambda: client.connection.archive.has(f"{queue}/ada/m2"))
        await prune(client.connection, timedelta(0))
        assert await values(client) == ["kept"]


@pytest.mark.slow
async def test_released_facts_stay_shared_go_under_the_codec_and_into_a_private_file(serving, queue):
    Path(".goalward").mkdir()
    shutil.copy(Path(__file__).parents[1] / "released/0.1.0/goalward.db", ".goalward/goalward.db")
    Path(".goalward/goalward.db").chmod(0o644)
    async with serving(agent := keeper(queue), codec=Salting()) as client:
        assert await turn(client, agent, "ada", "add assistant score 0", id="m1") == "score=3910"
        assert await turn(client, agent, "bo", "save own iban Zebedee") == "iban=Zebedee"
        await client.erase(conversation=f"{queue}/ada")
        assert await values(client) == ["3910", "Zebedee"] and b"Zebedee" not in bytes_on_disk()
        assert {stat.S_IMODE(file.stat().st_mode) for file in Path(".goalward").iterdir()} == {0o600}
    with pytest.raises(GoalwardError, match="GOALWARD_CODEC"):
        await (await Client.connect()).facts()


async def test_worker_with_a_codec_encodes_the_facts_that_were_saved_without(serving, queue):
    async with serving(agent := keeper(queue)) as clear:
        await single(clear, agent, "save own a old")

    async def is_unreadable():
        try:
            await clear.facts()
        except GoalwardError:
            return True

    async with serving(agent, codec=Salting()) as client:
        await until(is_unreadable)
        assert await values(client) == ["old"]
