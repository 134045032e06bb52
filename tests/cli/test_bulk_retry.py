"""Retrying many runs at once, and listing runs by their latest execution."""

import json
from datetime import UTC, datetime

import pytest

from support.messages import one_action
from support.waiting import until


async def test_stuck_runs_are_counted_confirmed_retried_at_a_rate_and_then_no_longer_listed(serving, processes, queue):
    broken = [True]

    async def body(ctx):
        assert not broken

    inner = one_action(body, f"inner-{queue}")
    agent, other = one_action(lambda ctx: ctx.run(inner, {}), queue), one_action(body, f"other-{queue}")
    async with serving(agent, other) as client:

        async def stuck(name=queue):
            return {listed.run for listed in await client.runs(agent=name, state="stuck")}

        async def are_stuck(runs, name=queue):
            return await stuck(name) == {run.id for run in runs}

        await (early := await client.start(agent, {})).result()
        since = datetime.now(UTC).isoformat()
        bystander, *runs = [await client.start(one, {}) for one in (other, agent, agent, agent)]
        await until(lambda: are_stuck([early, *runs]))
        await until(lambda: client.connection.archive.has(runs[-1].id))
        broken.clear()

        retry = ["retry", "--state", "stuck", "--agent", queue, "--since", since]
        declined, unasked = [await processes.goalward(*retry, input=answer) for answer in ("n\n", "")]
        assert f"3 stuck runs: 3 of {queue}." in declined.stderr and "Nothing was retried" in declined.stderr
        assert "Pass --yes" in unasked.stderr and (declined.returncode, unasked.returncode) == (1, 2)
        assert await are_stuck([early, *runs])

        done = await processes.goalward(*retry, "--rate", "2", "--json", input="y\n")
        assert json.loads(done.stdout) == [{"run": run.id, "error": None} for run in runs] and "3/3" in done.stderr
        traces = [(await client.get_run(run.id).outcome()).trace for run in runs]
        assert [trace.status for trace in traces] == ["completed"] * 3
        assert (traces[-1].started_at - traces[0].started_at).total_seconds() > 0.4
        await until(lambda: are_stuck([early]))
        assert await are_stuck([bystander], other.name)

        sub_runs = await processes.goalward(
            "retry", "--state", "stuck", "--agent", inner.name, "--since", "2h", "--yes"
        )
        assert (sub_runs.returncode, sub_runs.stderr) == (0, "0 stuck runs.\n")


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([], "Name one run"),
        (["run-1", "--state", "stuck"], "Name one run"),
        (["--state", "stuck", "--not-applied"], "for one run"),
        (["--state", "running"], "cannot be retried"),
        (["--state", "stuck", "--since", "yesterday"], "such as 30m"),
    ],
)
async def test_mistake_is_refused_before_anything_is_retried(processes, args, says):
    done = await processes.goalward("retry", *args)
    assert done.returncode == 2 and says in done.stderr
