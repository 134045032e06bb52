"""What an operator sets on a worker, and the worker's own housekeeping."""

import asyncio
import contextlib
import sqlite3

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from goalward import GoalwardError, Retry, serve
from goalward.hosting.archiver import Archiver
from support.agents import Count, counting
from support.apps import HEAD, logged, tell
from support.messages import one_action
from support.waiting import executions, until


async def test_worker_takes_limits_an_interceptor_and_a_log_level(client, processes):
    processes.write(f"""{HEAD}
    from temporalio import activity, worker
    class Logged(worker.ActivityInboundInterceptor):
        async def execute_activity(self, input):
            log("intercepted", activity.info().activity_type)
            return await super().execute_activity(input)
    class Logging(worker.Interceptor):
        def intercept_activity(self, next): return Logged(next)
    interceptor, under_way = Logging(), {{"work": 0, "look": 0}}
    async def counted(what, waiting):
        under_way[what] += 1
        log(what, under_way[what])
        await waiting
        under_way[what] -= 1
    @tool
    async def look(number: int) -> None: await counted("look", told("go"))
    @agent.action
    async def work(ask: Ask, ctx: Context) -> Report:
        await counted("work", asyncio.gather(*(ctx.call(look, number=n) for n in range(4))))
        return Report(text="")
    """)
    flags = ["--max-actions", "2", "--max-calls", "3", "--interceptor", "app.py:interceptor", "--sdk-log", "debug"]
    worker = await processes.worker("app.py", *flags)
    runs = [await client.start("app", {}) for _ in range(4)]
    await until(lambda: {"work 2", "look 3"} <= set(logged(processes)))
    tell(processes, "go")
    assert [(await run.result()).status for run in runs] == ["completed"] * 4
    lines = logged(processes)
    assert "work 3" not in lines and "look 4" not in lines and "temporalio_sdk_core" in worker.output
    assert (lines.count("intercepted work"), lines.count("intercepted look")) == (4, 16)


@pytest.mark.parametrize(
    ("option", "says"),
    [({"max_calls": 0}, "from 1 up"), ({"interceptors": [print]}, "Interceptor"), ({"sdk_log": "warning"}, '"warn"')],
)
async def test_option_that_cannot_work_is_refused_before_connecting(option, says):
    with pytest.raises(GoalwardError, match=says):
        await serve(counting, **option)


async def test_sweep_skips_an_execution_that_has_expired(serving, queue, monkeypatch):
    monkeypatch.setattr("goalward.workflows.capacity.Capacity.should_continue_as_new", lambda self: True)
    with monkeypatch.context() as no_archiving:
        no_archiving.setattr(Archiver, "_save", lambda *_: asyncio.sleep(0))
        async with serving(counting) as client:
            await (run := await client.start(counting, Count(target=2))).result()
    temporal = client.connection.temporal
    first = (await executions(client, run))[0].run_id
    execution = WorkflowExecution(workflow_id=run.id, run_id=first)
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
    )

    async def has_expired():
        with contextlib.suppress(RPCError):
            return not await temporal.get_workflow_handle(run.id, run_id=first).fetch_history()
        return True

    await until(has_expired, 120)
    monkeypatch.setattr("goalward.hosting.archiver._SWEEP_SECONDS", 0.2)
    async with Archiver(client.connection, queue, None):
        await until(lambda: client.connection.archive.has(run.id))


async def test_notes_on_an_execution_are_deleted_once_it_is_archived(serving, monkeypatch):
    monkeypatch.setattr("goalward.hosting.archiver._SWEEP_SECONDS", 0.2)

    def notes():
        with contextlib.closing(sqlite3.connect(".goalward/goalward.db")) as store:
            return store.execute("SELECT count(*) FROM goalward_scratch").fetchone()[0]

    async def body(ctx):
        await ctx.memory.update("visits", lambda _: 1)
        return notes() > 0

    async with serving(agent := one_action(body)) as client:
        assert (await (await client.start(agent, {})).outcome()).result.text == "True"
        await until(lambda: notes() == 0)


async def test_only_failures_wait_out_the_backoff(serving):
    began = []

    async def body(ctx):
        began.append(True)
        if len(began) <= 3:
            await asyncio.Event().wait()
        raise OSError("down")

    agent, run = one_action(body, supervision=Retry(3, backoff=1000)), None
    for handed_back in range(3):
        async with serving(agent) as client:
            run = run or await client.start(agent, {})
            await until(lambda handed_back=handed_back: len(began) > handed_back)
    async with serving(agent) as client:
        handle = client.connection.temporal.get_workflow_handle(run.id)

        async def wait_after_the_failure():
            (pending,) = (await handle.describe()).raw_description.pending_activities
            waits = pending.next_attempt_schedule_time.seconds - pending.last_attempt_complete_time.seconds
            return pending.attempt == 5 and waits

        assert 790 <= await until(wait_after_the_failure) <= 1001  # The server takes up to a fifth off, as jitter.
