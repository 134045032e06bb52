import asyncio
import inspect
import socket
import time

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.worker import Replayer

from goalward.hosting.worker import WORKFLOWS


async def until(condition, seconds=60):
    """Wait for a condition, plain or async, and return its value."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.05)


async def request_of(run):
    """The request that a run waits on, once it does."""

    async def open_request():
        trace = await run.trace()
        assert trace.is_open, trace.reason
        return next((asked.request for asked in trace.requests if asked.answer is None), None)

    return await until(open_request)


async def take_task(temporal, queue):
    """Take a workflow task or a query, as a worker would."""
    poll = PollWorkflowTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=queue))
    return await temporal.workflow_service.poll_workflow_task_queue(poll)


def steps(outcome):
    """Each step's action, with a "!" if it did not complete."""
    return [step.action + ("" if step.status == "completed" else "!") for step in outcome.trace.steps]


async def reset(processes, client, run, before=None):
    """`temporal workflow reset`, to the task that scheduled the activity `before`, or to the start."""
    history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
    scheduled = [event.activity_task_scheduled_event_attributes for event in history.events]
    point = next(s for s in scheduled if s.activity_id and before in (None, s.activity_type.name))
    args = ["--workflow-id", run.id, "--event-id", str(point.workflow_task_completed_event_id), "--reason", "test"]
    args += ["--identity", "tester"]  # The default names the machine.
    done = await processes.temporal("workflow", "reset", *args)
    assert done.returncode == 0, done.stderr
    return client.get_run(run.id)


async def executions(client, run):
    """The history of each execution of a run, oldest first."""
    found, execution = [], None
    while execution != "":
        found.insert(0, await client.connection.temporal.get_workflow_handle(run.id, run_id=execution).fetch_history())
        execution = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


async def history_size(client, run):
    return sum(event.ByteSize() for history in await executions(client, run) for event in history.events)


def failed_checks(trace):
    return [check.name for check in trace.checks if not check.passed]


async def open_requests(run):
    return [asked.request for asked in (await run.trace()).requests if asked.answer is None]


async def sub_runs_of(client, run):
    return [client.get_run(sub.run) for step in (await run.trace()).steps for sub in step.sub_runs]


async def history_of(client, run):
    """The events of the run's latest execution."""
    return (await client.connection.temporal.get_workflow_handle(run.id).fetch_history()).events


def attributes(events, kind):
    """The attributes of each event of one kind, such as "activity_task_scheduled"."""
    field = f"{kind}_event_attributes"
    return [getattr(event, field) for event in events if event.HasField(field)]


async def replay(client, *runs):
    """Raises unless every execution of these runs replays."""
    converter = client.connection.temporal.data_converter
    replayer = Replayer(
        workflows=WORKFLOWS, data_converter=converter, debug_mode=True
    )  # A busy machine is no deadlock.
    for run in runs:
        for history in await executions(client, run):
            await replayer.replay_workflow(history)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
