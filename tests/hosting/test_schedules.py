"""A Temporal Schedule starts an agent."""

from support.messages import one_action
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
