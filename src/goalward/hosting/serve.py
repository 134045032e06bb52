"""Serves agents until the process is told to stop."""

import asyncio
import contextlib
import functools
import gc
import logging
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from temporalio import client
from temporalio.converter import PayloadCodec
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Interceptor

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.declarations import listed
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.authoring.definition.loading import by_name
from goalward.client.connection import Connection, connect, describe_namespace, logging_runtime, namespace_problem
from goalward.client.devserver import embedded
from goalward.client.listeners import Listener
from goalward.core.errors import GoalwardError
from goalward.core.retry_loop import retry
from goalward.core.settings import DEFAULT_TASK_QUEUE, export_dotenv
from goalward.core.text.display import one_line
from goalward.hosting.worker import ReadyDeps, Worker, WorkerOptions
from goalward.identity.registry import twins_declared

logger = logging.getLogger("goalward")
CTRL_C_SECONDS = 3
_REFUSED = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)


async def serve(
    agents: AgentDefinition | Iterable[AgentDefinition],
    *,
    task_queue: str = DEFAULT_TASK_QUEUE,
    listeners: Iterable[Listener] = (),
    temporal: client.Client | None = None,
    codec: PayloadCodec | None = None,
    max_actions: int = 100,
    max_calls: int = 200,
    interceptors: Iterable[Interceptor] = (),
    sdk_log: str | None = None,
    deps: Any = ...,
    hooks: Iterable[BaseHooks] = (),
) -> None:
    """Serve agents until SIGTERM, Ctrl-C or a cancel, and then let running work finish. A second one ends that wait.

    Open runs go on when a worker next starts.

    The first call in a process runs `gc.freeze()`, so that the garbage collector does not walk all that is imported. A
    cycle among the objects that exist by then is never collected.

    Args:
        agents: The agents that runs on this task queue may name.
        task_queue: The Temporal task queue to poll.
        listeners: Functions that get each event of the runs that this worker carries out.
        temporal: A Temporal client of your own. By default, the configured server or else the embedded one.
        codec: Encrypts payloads. By default, the one that `GOALWARD_CODEC` names.
        max_actions: How many actions this worker takes from the task queue at once.
        max_calls: How many model calls, tool calls and checks it takes at once.
        interceptors: Temporal's worker interceptors, for every workflow and activity.
        sdk_log: The level from which Temporal's core writes its own log: "error", "warn", "info" or "debug". With
            `temporal=`, that client's runtime decides instead.
        deps: What actions and tools get as `ctx.deps`, in place of what `Agent(deps=...)` would open. Their async code
            then runs on the caller's event loop, so it can share that loop's pools and clients.
        hooks: Instances of `Hooks` for every agent. They run after an agent's own.

    Raises:
        GoalwardError: Temporal refuses this worker, or the worker cannot go on.
    """
    export_dotenv()
    named = by_name([agents] if isinstance(agents, AgentDefinition | str) else agents)
    ready = None if deps is ... else ReadyDeps(deps, asyncio.get_running_loop(), named.values())
    options = WorkerOptions(max_actions, max_calls, tuple(interceptors), ready, listed(hooks))
    # Not an error as in `load_agents`: here the twins may be another app's, or those of an earlier test.
    for twins in twins_declared():
        logger.warning("%s Until then, a run that uses one of them fails there if this process stops.", twins)
    if sdk_log and temporal:
        raise GoalwardError("sdk_log= cannot change a client of your own. Give that client a Runtime with the level.")
    connection = await connect(temporal, codec, wait=True, runtime=logging_runtime(sdk_log) if sdk_log else None)
    await serve_on(connection, named.values(), task_queue, listeners, options)


async def serve_on(
    connection: Connection,
    agents: Iterable[AgentDefinition],
    task_queue: str,
    listeners: Iterable[Listener],
    options: WorkerOptions | None = None,
) -> None:
    """As `serve`, on a connection that is open already."""
    await _await_namespace(connection)
    worker = Worker(connection, agents, task_queue, listeners, options=options)
    worker.grace, stop = connection.settings.drain_seconds, asyncio.Event()
    with _signals(worker, stop):
        async with worker:
            _spare_loaded_modules_from_collection()
            logger.info(
                'Serving %s on the task queue "%s" at %s.',
                ", ".join(worker.agents),
                task_queue,
                connection.address,
            )
            tasks = [asyncio.create_task(c) for c in (worker.failure(), stop.wait(), _watch(connection))]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
    if not stop.is_set():
        cause = next(task.exception() or task.result() for task in tasks if not task.cancelled())
        raise GoalwardError(f"The worker stopped: {one_line(str(getattr(cause, '__cause__', None) or cause), 500)}")
    logger.info("Stopped. Open runs go on when a worker next starts.")


@functools.cache
def _spare_loaded_modules_from_collection() -> None:
    """Keep the garbage collector from walking all that is imported, which would stall the worker every few runs."""
    gc.freeze()


@contextlib.contextmanager
def _signals(worker: Worker, stop: asyncio.Event) -> Iterator[None]:
    """Set `stop` at the first SIGTERM or Ctrl-C, and hurry the worker at the second."""
    loop = asyncio.get_running_loop()

    def on_signal(number: int) -> None:
        if stop.is_set():
            return worker.hurry()
        if number == signal.SIGINT:
            worker.grace = min(worker.grace, CTRL_C_SECONDS)
        logger.info("Stopping: running work gets up to %g s to finish.", worker.grace)
        return stop.set()

    # A service that hosts this worker may have handlers of its own; then stopping is its business.
    ours = [signal.SIGTERM] if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL else []
    ours = [*ours, signal.SIGINT] if ours and threading.current_thread() is threading.main_thread() else []
    before = [signal.signal(n, lambda number, _: loop.call_soon_threadsafe(on_signal, number)) for n in ours]
    try:
        yield
    finally:
        for number, handler in zip(ours, before, strict=True):
            signal.signal(number, handler)


async def _await_namespace(connection: Connection) -> None:
    """Wait until the namespace answers. A deployment may create it after its workers start."""
    try:
        await retry(
            lambda: describe_namespace(connection),
            lambda error: isinstance(error, RPCError) and error.status not in _REFUSED,
            on_first_pause=lambda error: logger.warning(
                'The namespace "%s" is not ready (%s); waiting for it.',
                connection.temporal.namespace,
                one_line(str(error)),
            ),
        )
    except RPCError as error:
        raise GoalwardError(
            f"Temporal refuses this worker: {one_line(error.message)}. Check TEMPORAL_API_KEY and TLS."
        ) from None


async def _watch(connection: Connection) -> None:
    """Log when Temporal is lost and when it is back. The SDK reconnects, but says nothing that a person can read."""
    lost = False
    while True:
        await asyncio.sleep(2)
        # Asked twice, since the server renews each connection every five minutes and that can fail one request.
        error = await namespace_problem(connection) and await namespace_problem(connection)
        if error and not lost:
            logger.warning("Lost Temporal at %s; waiting for it to come back.", connection.address)
        elif lost and not error:
            logger.warning("Temporal is back.")
        lost = error is not None
        if lost and connection.is_embedded:
            await asyncio.to_thread(embedded.attach, connection.settings.server_port, connection.settings.home)
