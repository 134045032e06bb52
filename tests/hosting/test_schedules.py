"""Schedules start agents, whether Goalward or the Temporal CLI has made them."""

import json
from datetime import datetime, timedelta

import pytest
from temporalio.client import ScheduleBackfill, ScheduleOverlapPolicy

from goalward import GoalwardError
from support.codecs import Salting
from support.messages import Ask, one_action
from support.waiting import until


async def test_each_firing_is_a_run_with_keys_of_its_own(serving, processes, queue):
    seen = {}

    async def body(ctx):
        seen[ctx.run_id] = ctx.idempotency_key

    async with serving(agent := one_action(body, action={"side_effect": True})) as client:
        start = ["--task-queue", queue, "--type", agent.name, "--workflow-id", queue]
        inputs = ["--input", '{"text": "nightly"}', "--input", '{"max_steps": 3}']
        made = await processes.temporal(
            "schedule", "create", "--schedule-id", queue, "--interval", "1s", *start, *inputs
        )
        assert made.returncode == 0, made.stderr
        try:
            await until(lambda: len(seen) >= 2)
        finally:
            await client.connection.temporal.get_schedule_handle(queue).delete()
        runs = list(seen)[:2]
        outcomes = [await client.get_run(run).outcome() for run in runs]
    assert [(outcome.status, outcome.trace.options) for outcome in outcomes] == [("completed", {"max_steps": 3})] * 2
    assert seen[runs[0]] != seen[runs[1]] and runs[0].startswith(f"{queue}-20")


@pytest.mark.slow
async def test_a_firing_pays_once_though_it_is_fired_again(serving, queue):
    paid = []

    async def body(ctx):
        paid.append((ctx.run_id, ctx.mailbox.last(Ask).text, ctx.tags["team"]))

    async def has_run_twice():
        return len([one async for one in client.connection.temporal.list_workflows(f'WorkflowId = "{run.id}"')]) == 2

    async with serving(agent := one_action(body, queue, action={"side_effect": True}), codec=Salting()) as client:
        schedule = await client.schedule(agent, Ask(text="é"), id=queue, cron="@every 1s", tags={"team": "a"})
        try:
            await until(lambda: paid)
            await schedule.pause()
            run = client.get_run(paid[0][0])
            assert (await run.outcome()).status == "completed"
            at = datetime.fromisoformat(run.id.removeprefix(f"{queue}-"))
            again = ScheduleBackfill(at - timedelta(milliseconds=1), at, ScheduleOverlapPolicy.ALLOW_ALL)
            await client.connection.temporal.get_schedule_handle(queue).backfill(again)
            await until(has_run_twice)
            assert "side effects that stand" in (await client.get_run(run.id).outcome()).reason
            found = await schedule.describe()
        finally:
            await schedule.remove()
    assert paid.count((run.id, "é", "a")) == 1
    assert (found.agent, found.cron, found.is_paused, found.next_at) == (queue, "@every 1s", True, None)


async def nothing(ctx): ...


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"input": {"text": 5}}, "text"),
        ({"input": Ask(text="x" * 300_000)}, "under 256 KiB"),
        ({"max_step": 3}, 'Did you mean "max_steps"'),
        ({"timezone": "Europe/Berln"}, 'Did you mean "Europe/Berlin"'),
        ({"timezone": "../../etc/passwd"}, "no time zone"),
        ({"cron": "61 * * * *"}, "five fields"),
        ({"cron": "daily"}, "five fields"),
        ({"cron": ""}, "five fields"),
        ({"cron": "0 0 31 2 *"}, "never comes"),
        ({"cron": "CRON_TZ=Europe/Berlin 0 3 * * *"}, "by itself"),
        ({"cron": "30 2 * 10 *", "timezone": "Europe/Berlin"}, "02:30 comes twice"),
        ({"cron": "0 2 * * SUN", "timezone": "America/New_York"}, "02:00 is skipped"),
        ({"cron": "45 1 * * *", "timezone": "Australia/Lord_Howe"}, "01:45 comes twice"),
        ({"cron": "0 3 1 * MON"}, "both"),
        ({"overlap": "never"}, "overlap is"),
        ({"id": "a@b"}, "id is up to"),
    ],
)
async def test_a_wrong_schedule_is_refused_and_leaves_nothing(client, queue, given, problem):
    with pytest.raises(GoalwardError, match=problem):
        await client.schedule(one_action(nothing, queue), **{"input": Ask(), "id": queue, "cron": "0 3 * * *", **given})

    async def is_gone():
        try:
            await client.get_schedule(queue).describe()
        except GoalwardError as error:
            return "There is no schedule" in str(error)

    await until(is_gone)


@pytest.mark.parametrize("cron", ["30 2 * * MON-FRI", "0 3 * * *", "*/30 * * * *"])
async def test_times_that_no_change_of_the_clocks_touches_are_taken(client, queue, cron):
    agent = one_action(nothing, queue)
    schedule = await client.schedule(agent, Ask(), id=queue, cron=cron, timezone="Europe/Berlin")
    try:
        with pytest.raises(GoalwardError, match="exists already"):
            await client.schedule(agent, Ask(), id=queue, cron="0 5 * * *")
        found = await schedule.describe()
    finally:
        await schedule.remove()
    assert (found.cron, found.is_paused, found.next_at.minute % 30) == (cron, False, 0)


async def test_the_commands_add_list_pause_and_remove(processes, temporal, queue):
    async def command(*args):
        done = await processes.goalward("schedule", *args)
        return done.returncode, done.stdout + done.stderr

    async def listed():
        return [one for one in json.loads((await command("list", "--json"))[1]) if one["id"] == queue]

    when = ["--cron", "30 6 1 1 *", "--timezone", "Asia/Tokyo", "--task-queue", queue]
    code, said = await command("add", queue, "assistant", *when, "--input", '{"task": "Hi"}')
    assert code == 0 and "-01-01 06:30:00" in said, said
    assert await command("pause", queue) == (0, f"{queue}: paused\n")
    assert [(one["agent"], one["is_paused"]) for one in await until(listed)] == [("assistant", True)]
    assert (await command("resume", queue))[0] == 0 and not (await listed())[0]["is_paused"]
    assert (await command("remove", queue))[0] == 0
    code, said = await command("pause", f"{queue}-none")
    assert code == 2 and "There is no schedule" in said
