"""Attempts that meet on one worker. tests/faults/test_stalls.py has them meet through real faults."""

import asyncio
from types import SimpleNamespace

from goalward.activities.jobs import Jobs
from goalward.protocol.attempt_progress import JobOutcome, Progress


def attempt(execution, number):
    return SimpleNamespace(
        execution=execution,
        number=number,
        info=SimpleNamespace(activity_id="1-work"),
        facts=SimpleNamespace(lost_workers=number - 1),
        progress=Progress(),
        beat_seconds=0.2,
        work=None,
    )


async def test_attempt_does_the_work_itself_if_the_job_that_it_joined_is_stopped(client, queue):
    jobs, stop, outcome = Jobs(client.connection.temporal, client.connection.scratch), asyncio.Event(), JobOutcome()

    async def work_until_stopped():
        await stop.wait()
        raise asyncio.CancelledError

    async def work():
        return outcome

    first = asyncio.create_task(jobs.outcome(attempt(queue, 1), work_until_stopped, bool))
    second = asyncio.create_task(jobs.outcome(attempt(queue, 2), work, bool))
    await asyncio.sleep(0)  # Each now waits for the first one's job.
    stop.set()
    await asyncio.wait([first, second])
    await jobs.close()
    assert (first.cancelled(), second.cancelled()) == (True, False)
    assert second.result() is outcome
