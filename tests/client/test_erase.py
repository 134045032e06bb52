"""After an erasure, nothing of a customer is left in the store or in Temporal, and nothing of anybody else is lost."""

import json
import shutil
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from conversations.kit import say, talker
from temporalio.common import WorkflowIDReusePolicy

from goalward import Agent, Client, Context, GoalwardError, tool
from goalward.client import erasing
from goalward.errors import NoSuchRun, RunExists
from goalward.hosting.archiver import Archiver
from goalward.hosting.housekeeping import prune
from support.codecs import Salting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.searches import in_files, in_rows, in_temporal
from support.waiting import request_of, until

SHARED = "a brochure " * 30_000
paid = []


@tool
async def note(text: str, ctx: Context) -> str:
    await ctx.memory.scope(ctx.tags["customer"]).update("said", lambda _: text)
    return text


def service(name):
    """Puts its input into a sub-run, a large value, a prompt, a tool call and a fact. It fails the first time."""
    inner, agent, failed = Agent(f"{name}-inner"), Agent(name), set()

    @inner.action
    def enlarge(ask: Ask) -> Report:
        return Report(text=ask.text * 40_000)

    @agent.action
    def brochure(ask: Ask) -> Notes:
        return Notes(text=SHARED)

    @agent.action
    async def help(ask: Ask, notes: Notes, ctx: Context) -> Report:
        large = await ctx.run(inner, ask)
        await ctx.call(note, text=ask.text)
        # Small values that are large together are stored by the SDK, and no history need name them.
        await ctx.llm.chat([{"role": "user", "content": large.text[:100_000] + str(n)} for n in range(4)])
        if ctx.run_id not in failed:
            failed.add(ctx.run_id)
            raise ValueError(ask.text)
        return Report(text=ask.text)

    for one in (inner, agent):
        one.goal("done", Report)
    return agent


async def listed(client, count, **filters):
    async def all_ended():
        return len([run for run in await client.runs(limit=100, **filters) if run.ended_at]) == count

    await until(all_ended)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch, own_folder):
    if request.param == "postgres":
        monkeypatch.setenv("GOALWARD_DATABASE_URL", request.getfixturevalue("postgres_url"))


@pytest.mark.slow
async def test_customer_s_text_is_gone_and_another_s_run_still_opens(database, serving, model, queue):
    model.always = lambda request: f"Dear {request['messages'][-1]['content'][:12]}"
    agent, chatty, runs = service(queue), talker(f"{queue}-chat", tools=[note], max_history_tokens=100), {}
    async with serving(agent, chatty) as client:
        for name in ("Zebedee", "Quentin"):
            tags = {"customer": f"{name}-{queue}"}
            await (await client.start(agent, Ask(text=name), id=f"{name}-{queue}", tags=tags)).result()
            runs[name] = await client.retry(f"{name}-{queue}", tags={"attempt": "2"})
            assert (await runs[name].result()).status == "completed"
            await (await client.start(agent, {"text": [name]}, tags=tags)).result()  # It refuses its input.
            model.say([tool_call("note", "a", text=name)])
            for _ in range(2):
                await say(client.conversation(chatty, name), f"{name} " * 100, tags=tags)
        tags = {"customer": f"Zebedee-{queue}"}
        await listed(client, 5, tags=tags)
        await until(lambda: client.connection.archive.has(runs["Quentin"].id))
        before = (await client.stats(agent=agent)).agents[0].count
        searches = (in_rows, in_files, in_temporal)
        assert all([b"Zebedee" in await search(client) for search in searches])

        planned = await client.erase(tags=tags, facts=tags["customer"], dry_run=True)
        assert b"Zebedee" in await in_rows(client)
        assert await client.erase(tags=tags, facts=tags["customer"], rewrite=True) == planned
        assert (len(planned.runs), len(planned.sub_runs), planned.facts) == (4, 1, {tags["customer"]: 1})
        for search in searches:
            found = await search(client)
            assert (b"Zebedee" in found, b"Quentin" in found) == (False, True), search.__name__
        assert (await runs["Quentin"].trace()).steps[0].output.data == {"text": SHARED}
        assert len(await client.conversation(chatty, "Quentin").messages()) == 6
        assert (await client.stats(agent=agent)).agents[0].count < before
        with pytest.raises(NoSuchRun, match="was erased"):
            await client.get_run(runs["Zebedee"].id).trace()


def paying(name, **action):
    async def pay(ctx):
        paid.append(ctx.run_id)

    return one_action(pay, name, {"side_effect": True, **action})


@pytest.mark.slow
async def test_erased_id_cannot_pay_again_by_any_way_in(serving, model, queue):
    model.always = "Hello"
    async with serving(agent := paying(queue), chatty := talker(f"{queue}-chat")) as client:
        await (await client.start(agent, Ask(), id=queue)).result()
        chat = client.conversation(chatty, "one")
        await say(chat, "first", id="m1")
        await say(chat, "second", id="m2")
        assert (await client.erase(queue, f"{chat.workflow_id}/m1")).turns_left == {chat.workflow_id: 1}
        with pytest.raises(RunExists, match="was erased"):
            await client.start(agent, Ask(), id=queue)
        temporal, reuse = client.connection.temporal, WorkflowIDReusePolicy.REJECT_DUPLICATE
        await temporal.start_workflow(queue, {}, id=queue, task_queue=queue, id_reuse_policy=reuse)
        assert "was erased, and must not run again" in (await client.get_run(queue).result()).reason

        with pytest.raises(RunExists, match="was erased"):
            await say(chat, "first", id="m1")
        signal = {"start_signal": "send", "start_signal_args": [{"text": "first"}, "m1"]}
        await temporal.start_workflow("goalward:conversation", id=chat.workflow_id, task_queue=queue, **signal)
        await say(chat, "third", id="m3")
        assert [message.text for message in await chat.messages()] == ["second", "Hello", "third", "Hello"]
    assert paid.count(queue) == 1 and len(model.requests) == 3


@pytest.mark.slow
async def test_open_runs_sub_runs_alone_and_mistakes_are_refused_and_lose_nothing(serving, queue):
    inner = paying(f"{queue}-inner")
    agent, parent = paying(queue, approval=True), one_action(lambda ctx: ctx.run(inner, Ask()), f"{queue}-parent")
    tags = {"customer": queue}
    async with serving(agent, parent) as client:
        ended = (await (await client.start(parent, Ask(), tags=tags)).outcome()).trace
        await request_of(waiting := await client.start(agent, Ask(), tags=tags))
        foreign = await client.connection.temporal.start_workflow("other", id=f"{queue}-other", task_queue="nobody")
        await foreign.terminate()
        await listed(client, 2, tags=tags)
        await until(lambda: client.runs(tags=tags, state="waiting"))
        refusals = [
            ((), {}, "Say what to erase"),
            ((), {"tags": {}}, "Say what to erase"),
            ((), {"tags": tags}, f"because of 1 open run: {waiting.id}"),
            ((ended.steps[0].sub_runs[0].run,), {}, f'is a sub-run of "{ended.run}"'),
            ((ended.run, "no-such"), {}, 'there is no run "no-such"'),
            ((foreign.id,), {}, "there is no run"),
            ((ended.run,), {"tags": tags}, "not in both ways"),
        ]
        for runs, filters, message in refusals:
            with pytest.raises(GoalwardError, match=message):
                await client.erase(*runs, **filters)
        assert (await client.get_run(ended.run).trace()).steps[0].sub_runs[0].trace
        erased = await client.erase(tags=tags, skip_open=True)
        assert (erased.runs, erased.left_open) == ((ended.run,), (waiting.id,))
        await waiting.approve()
        assert (await waiting.result()).status == "completed"


@pytest.mark.slow
async def test_erasure_that_was_cut_off_is_finished_later_and_no_sweep_brings_it_back(serving, queue, monkeypatch):
    async def crash(*_):
        raise SystemError

    async with serving(agent := paying(queue), codec=Salting()) as client:
        await (await client.start(agent, Ask(), id=queue, tags={"customer": queue})).result()
        await listed(client, 1, agent=agent)
    with pytest.raises(GoalwardError, match=r"tags of a run of .* cannot be read"):
        await (await Client.connect()).erase(agent=agent, tags={"customer": queue})
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(erasing, "_delete_from_temporal", crash)
        await client.erase(agent=agent, tags={"customer": queue})
    await Archiver(client.connection, queue, None)._sweep()
    assert await in_temporal(client) and not await client.connection.archive.has(queue)
    await client.erase(facts="nobody")
    assert await in_temporal(client) == b"" and queue.encode() not in await in_files(client)
    assert (await client.erase(queue)).runs == ()


@pytest.mark.slow
async def test_large_value_of_the_first_release_goes_with_its_run_alone(temporal):
    Path(".goalward").mkdir()
    shutil.copy(Path(__file__).parents[1] / "released/0.1.0/goalward.db", ".goalward/goalward.db")
    client = await Client.connect()
    await client.erase("tools")
    assert len((await client.get_run("large-message").trace()).steps[0].output.data["text"]) == 300_000
    await client.erase("large-message")
    assert b"x" * 1000 not in await in_files(client)
    client.connection.store.close()


async def test_retention_prunes_by_age_and_is_off_by_default(serving, processes, queue, monkeypatch):
    async with serving(agent := paying(queue)) as client:
        for age in ("old", "new"):
            await (await client.start(agent, Ask(), id=f"{queue}-{age}")).result()
    with sqlite3.connect(".goalward/goalward.db") as database:
        database.execute("UPDATE goalward_histories SET closed_at = closed_at - 3 * 86400 WHERE run LIKE '%-old'")
    await prune(client.connection, timedelta(days=4))
    assert client.connection.settings.retention_days is None and await client.connection.archive.has(f"{queue}-old")
    monkeypatch.setenv("GOALWARD_RETENTION_DAYS", "2")
    await (await processes.worker()).says("Erased 1 old run")
    assert [run.run for run in await client.runs(agent=agent)] == [f"{queue}-new"]


async def test_command_lists_asks_and_erases(serving, processes, model, queue):
    model.always = "Hello"
    async with serving(agent := talker(queue)) as client:
        await say(client.conversation(agent, "ada@example.com"), "Hi", id="m1")
    command = ["erase", "--conversation", f"{queue}/ada@example.com"]
    declined, unasked = [await processes.goalward(*command, input=answer) for answer in ("n\n", "")]
    assert f"Runs:\n  {queue}/ada%40example.com/m1" in declined.stderr and "Erase 1 run for good?" in declined.stderr
    assert (declined.returncode, unasked.returncode) == (1, 2) and "Pass --yes" in unasked.stderr
    old = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    assert "Nothing matches" in (await processes.goalward("erase", "--agent", queue, "--before", old)).stdout
    done = await processes.goalward(*command, "--yes", "--json")
    assert json.loads(done.stdout)["runs"] == [f"{queue}/ada%40example.com/m1"] and await in_temporal(client) == b""


async def test_tagged_sub_run_is_not_passed_over_beside_other_filters(serving, queue):
    inner, tags = paying(f"{queue}-inner"), {"customer": queue}
    async with serving(parent := one_action(lambda ctx: ctx.run(inner, Ask(), tags=tags), queue)) as client:
        await (await client.start(parent, Ask())).result()
        await listed(client, 1, tags=tags)
        with pytest.raises(GoalwardError, match="is a sub-run of"):
            await client.erase(tags=tags, agent=inner)
        assert (await client.erase(conversation="nobody/none", dry_run=True)).conversations == ()
