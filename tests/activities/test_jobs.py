"""Attempts that meet on one worker. tests/faults/test_stalls.py has them meet through real faults."""

import asyncio
from types import SimpleNamespace

import pytest

from goalward.activities.jobs import Jobs
from goalward.protocol.attempt_progress import JobOutcome, Progress
from support.waiting import until


def attempt(execution, number, **progress):
    return SimpleNamespace(
        execution=execution,
        number=number,
        info=SimpleNamespace(activity_id="1-work"),
        facts=SimpleNamespace(lost_workers=number - 1),
        progress=Progress(**progress),
        beat_seconds=0.2,
        work=None,
        note_join=lambda: None,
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


@pytest.mark.parametrize(
    ("since", "is_taken"),
    [({}, True), ({"passes": 2}, True), ({"passes": 1, "restarts": 1}, False), ({"failures": 1}, False)],
)
async def test_lost_attempts_outcome_stands_until_a_later_one_has_done_the_work(client, queue, since, is_taken):
    stalled, other = (Jobs(client.connection.temporal, client.connection.scratch) for _ in range(2))

    async def gives(result):
        return JobOutcome(result=result)

    await stalled.outcome(attempt(queue, 1), lambda: gives("first"), bool)
    await until(lambda: stalled.scratch.read(queue, "job 1-work 0"))
    await stalled.close()
    outcome = await other.outcome(attempt(queue, 4, **since), lambda: gives("again"), bool)
    await other.close()
    assert outcome.result == ("first" if is_taken else "again")
