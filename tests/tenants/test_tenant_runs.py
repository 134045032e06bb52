"""A run's tenant: where it comes from, what inherits it, and what it keeps apart."""

import random

import pytest
from temporalio.client import WorkflowFailureError

from goalward import Agent, Attachment, Context, DefinitionError, GoalwardError
from goalward.errors import RunExists
from goalward.protocol.tenants import tenant_of, within, without_tenant
from goalward.replay import replay as replay_runs
from goalward.store.payloads import PayloadMissing
from support.waiting import attributes, history_of, replay, sub_runs_of, until

from .kit import Note, Seen, inner, keeper, talker


async def kept(client, text, **options):
    return (await (await client.start(keeper, Note(text=text), **options)).outcome()).result


def test_no_name_leads_out_of_a_tenant():
    chance, pieces = random.Random(1), ["tenant=", "acme", "Acme", "acme.b", ":", "/", "@", "x", "\n"]
    for _ in range(5000):
        name, tenant = "".join(chance.choices(pieces, k=chance.randint(0, 7))), chance.choice(["acme", "acme.b"])
        whole = within(tenant, name)
        assert tenant_of(whole) == tenant
        assert within(tenant, whole) == whole
        assert name in (whole, without_tenant(whole))


async def test_two_tenants_use_one_id_and_keep_their_facts_apart(serving):
    async with serving(keeper) as client:
        acme, globex = client.for_tenant("acme"), client.for_tenant("globex")
        id = f"job-{client.task_queue}"
        firsts = [await kept(one, text, id=id) for one, text in ((acme, "a"), (globex, "g"), (client, "none"))]
        assert [(one.tenant, one.inner) for one in firsts] == [("acme", "acme"), ("globex", "globex"), (None, None)]
        assert [one.earlier for one in firsts] == [[None] * 3] * 3
        assert (await kept(client, "again", tenant="acme")).earlier == ["a"] * 3
        with pytest.raises(RunExists):
            await acme.start(keeper, Note(text="b"), id=id)
        assert {(fact.tenant, fact.value) for fact in await client.facts("user-1")} == {
            ("acme", "again"),
            ("globex", "g"),
            (None, "none"),
        }
        assert {fact.value for fact in await globex.facts()} == {"g"}
        await replay(client, acme.get_run(id))


async def test_tenant_and_priority_reach_temporal_for_a_run_its_activities_and_its_sub_runs(serving):
    async with serving(keeper) as client:
        run = await client.start(keeper, Note(text="a"), tenant="acme", priority=2)
        await run.outcome()
        for one in (run, *await sub_runs_of(client, run)):
            events = await history_of(client, one)
            given = attributes(events, "workflow_execution_started") + attributes(events, "activity_task_scheduled")
            assert len(given) > 1
            assert {(one.priority.fairness_key, one.priority.priority_key) for one in given} == {("acme", 2)}


async def test_retry_keeps_its_tenant(serving):
    async with serving(keeper) as client:
        acme = client.for_tenant("acme")
        await (run := await acme.start(keeper, Note(text="fail"), id=client.task_queue)).outcome()
        with pytest.raises(GoalwardError, match="no run"):
            await client.retry(run.id, tenant="globex")
        outcome = await (await acme.retry(client.task_queue)).outcome()
        assert (outcome.trace.run, bool(outcome.trace.retry_of)) == (run.id, True)


async def test_later_turns_inherit_the_tenant_and_see_only_its_history(model, serving):
    model.always = "Noted."
    async with serving(talker) as client:
        chat, other = client.conversation(talker, client.task_queue), client.for_tenant("globex")
        await (await chat.send("one", tenant="acme")).outcome()
        await (await other.conversation(talker, chat.id).send("secret")).outcome()
        second = await (await chat.send("two")).outcome()
        assert tenant_of(second.trace.run) == "acme"
        assert [one["content"] for one in model.requests[-1]["messages"][1:]] == ["one", "Noted.", "two"]
        with pytest.raises(GoalwardError, match="tenant cannot change"):
            await chat.send("three", tenant="globex")


async def test_start_from_temporal_takes_the_tenant_from_the_id_and_refuses_another(serving):
    async with serving(inner) as client:
        start, queue = client.connection.temporal.execute_workflow, client.task_queue
        result = await start(inner.name, {"text": "a"}, id=f"tenant=acme:{queue}", task_queue=queue)
        assert result["result"] == {"tenant": "acme"}
        with pytest.raises(WorkflowFailureError) as refused:
            await start(inner.name, args=[{"text": "a"}, {"tenant": "acme"}], id=queue, task_queue=queue)
        assert 'its id must begin with "tenant=acme:"' in str(refused.value.cause)


async def test_code_cannot_name_its_way_into_another_tenant(run):
    agent = Agent("reaching", supervision="fail")
    agent.goal("done", Seen)

    @agent.action
    async def reach(note: Note, ctx: Context) -> Seen:
        if note.text == "run":
            return await ctx.run(inner, note, tenant="acme")
        return Seen(tenant=await ctx.memory.scope("tenant=acme:user-1").recall("note"))

    assert "keep the tenant that they inherit" in (await run(agent, Note(text="run"), tenant="globex")).reason
    assert "cannot begin as a tenant's does" in (await run(agent, Note(text="fact"))).reason


@pytest.mark.parametrize("name", ["", "a b", "a:b", "a/b", "-a", "é", "a" * 65, "acme\n", 7])
async def test_bad_name_is_refused(client, name):
    with pytest.raises(GoalwardError, match="A tenant's name is"):
        await client.start(keeper, Note(text="a"), tenant=name)


async def test_id_alone_does_not_make_a_run_a_tenants(client):
    with pytest.raises(GoalwardError, match="is a tenant's"):
        await client.start(keeper, Note(text="a"), id="tenant=acme:1")
    with pytest.raises(DefinitionError, match="chosen for each run"):
        Agent("fixed", tenant="acme")


async def test_stored_value_is_found_only_by_the_tenant_that_stored_it(client):
    values = client.connection.values_of
    reference = await values("tenant=acme:1").put("x" * 300_000)
    assert len(await values("tenant=acme:2").get(reference)) == 300_000
    for other in ("tenant=Acme:1", "tenant=globex:1"):
        with pytest.raises(PayloadMissing):
            await values(other).get(reference)


@pytest.mark.slow
async def test_tenants_run_is_replayed_with_its_own_facts_and_files(serving):
    async with serving(keeper) as client:
        acme, file = client.for_tenant("acme"), Attachment(b"hello", name="a.txt", media_type="text/plain")
        await (run := await acme.start(keeper, Note(text="a", file=file))).outcome()
        await kept(client, "other")
        assert [one.verdict for one in await replay_runs([keeper], without_tenant(run.id), client=acme)] == ["same"]


@pytest.mark.slow
async def test_erasing_a_tenant_takes_all_of_it_and_nothing_else(model, serving, queue):
    model.always = "Noted."
    async with serving(keeper, talker) as client:
        going, staying = (client.for_tenant(name) for name in (queue, queue.upper()))
        for one in (going, staying):
            await kept(one, "a", id="job")
            await (await one.conversation(talker, "chat").send("hi")).outcome()

        async def is_archived():
            return sum(row.count for row in (await client.stats()).agents) == 6 and len(await going.runs()) == 3

        await until(is_archived)
        schedule = await going.schedule(keeper, Note(text="a"), id="daily", cron="0 12 1 1 *")
        await until(going.schedules)
        with pytest.raises(GoalwardError, match="schedules hold"):
            await client.erase(tenant=queue, everything=True)
        await schedule.remove()
        with pytest.raises(GoalwardError, match="Say what to erase"):
            await client.erase(*[], tenant=queue)
        assert (await going.erase(facts="user-1", dry_run=True)).runs == ()
        erased = await client.erase(tenant=queue, everything=True)
        assert (len(erased.runs), len(erased.sub_runs), sum(erased.facts.values())) == (2, 1, 2)
        assert (await going.runs(), await going.facts(), (await going.stats()).agents) == ([], [], [])
        assert (len(await staying.runs()), len(await staying.facts())) == (3, 2)
        assert len(await staying.conversation(talker, "chat").messages()) == 2


async def test_commands_take_a_tenant(temporal, processes, queue):
    async def goalward(*args):
        done = await processes.goalward(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    task = '{"task": "Calculate 2 + 2 and save it as four", "mode": "demo"}'
    await goalward("run", "assistant", "--input", task, "--id", "job", "--tenant", queue)

    async def is_listed():
        return f"tenant={queue}:job" in await goalward("runs", "--tenant", queue)

    await until(is_listed)
    assert "No runs match" in await goalward("runs", "--tenant", "other")
    assert f"tenant={queue}:assistant" in await goalward("facts", "--tenant", queue)
    assert "No facts" in await goalward("facts", "--tenant", "other")
    await goalward("limit", queue, "--usd", "50", "--per", "week")
    shown = (await goalward("limit", queue, "--calls-at-once", "3")).splitlines()[1].split()
    assert (shown[:4], shown[-3:]) == ([queue, "$0.00", "$50.00", "week"], ["0", "of", "3"])
    assert "none" in await goalward("limit", queue, "--remove")
    assert "Erased 1 run, 1 fact" in await goalward("erase", "job", "--tenant", queue, "--yes")
