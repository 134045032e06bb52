"""What a service sees: `Client`, `Run` and `serve`."""

import asyncio
import threading
from dataclasses import replace

import pytest

from goalward import GoalwardError, serve
from goalward.errors import AnswerRefused, NoSuchRun, RunExists, RunIsOver
from goalward.store.run_entries import RunFilter
from support.messages import Ask, one_action
from support.waiting import request_of, until


async def nothing(ctx): ...


async def test_id_starts_once_even_after_temporal_has_forgotten_it(serving, queue):
    async with serving(agent := one_action(nothing)) as client:
        outcome = await (await client.start(agent, Ask(), id=queue)).outcome()
        assert outcome.run_id == queue
        with pytest.raises(RunExists, match="exists already"):
            await client.start(agent, Ask(), id=queue)
    archive, old = client.connection.archive, f"{queue}-old"
    (entry,) = await anext(archive.recent(RunFilter()))
    await archive.add([(replace(entry, run=old, execution=old), (await archive.history(queue, None))[1])])
    with pytest.raises(RunExists):
        await client.start(agent, Ask(), id=old)


async def test_each_refusal_has_a_class_of_its_own(serving, queue):
    async with serving(agent := one_action(nothing, queue, action={"approval": True})) as client:
        with pytest.raises(NoSuchRun):
            await client.get_run("nobody-started-this").cancel()
        run = await client.start(agent, Ask())
        await request_of(run)
        assert [listed.run for listed in await until(lambda: client.runs(agent=agent))] == [run.id]
        with pytest.raises(AnswerRefused):
            await run.answer("yes")
        await run.approve()
        await run.outcome()
        for too_late in (run.approve, run.cancel):
            with pytest.raises(RunIsOver):
                await too_late()


@pytest.mark.parametrize("is_cancelled", [True, False])
async def test_unconfirmed_answer_is_an_error_unless_its_caller_cancelled_it(serving, queue, monkeypatch, is_cancelled):
    async with serving(agent := one_action(nothing, queue, action={"approval": True})) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
    is_sending = asyncio.Event()

    async def worker_goes_after_the_check(*_):
        is_sending.set()

    monkeypatch.setattr("goalward.client.delivery.check_served", worker_goes_after_the_check)
    monkeypatch.setattr("goalward.client.delivery._ANSWER_SECONDS", 60 if is_cancelled else 0.2)
    approving = asyncio.create_task(run.approve())
    await is_sending.wait()
    if is_cancelled:
        approving.cancel()
    await asyncio.wait([approving])
    assert approving.cancelled() if is_cancelled else "sent but not confirmed" in str(approving.exception())


@pytest.mark.parametrize(("drain_seconds", "calls"), [(60, 1), (0, 2)])
@pytest.mark.slow
async def test_cancelled_serve_drains_and_the_trace_counts_what_it_cut_off(
    client, serving, monkeypatch, drain_seconds, calls
):
    monkeypatch.setenv("GOALWARD_DRAIN_SECONDS", str(drain_seconds))
    began, may_finish = [], threading.Event()

    async def pay(ctx):
        began.append(ctx.idempotency_key)
        await until(may_finish.is_set)

    agent = one_action(pay, action={"side_effect": True})
    worker = asyncio.create_task(serve(agent, task_queue=client.task_queue))
    run = await client.start(agent, Ask())
    await until(lambda: began)
    worker.cancel()
    await asyncio.wait([worker], timeout=1 if drain_seconds else None)
    may_finish.set()
    await asyncio.wait([worker])
    async with serving(agent):
        (step,) = (await run.outcome()).trace.steps
    assert began == began[:1] * calls and step.attempts == calls
    assert step.earlier_errors == ("its worker was stopping",) * (calls - 1)


async def test_serve_names_what_is_no_agent():
    with pytest.raises(GoalwardError, match=r"Expected an Agent, not 'app\.py'"):
        await serve("app.py")
