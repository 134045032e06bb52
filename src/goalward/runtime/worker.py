"""A worker: the run workflow and the activities, wired to two task queues."""

import asyncio
import contextlib
import importlib
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Self

from temporalio import worker as temporal
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.service import RPCError, RPCStatusCode

from goalward.activities.dispatch import dynamic_activity
from goalward.activities.host import Host
from goalward.activities.slots import Slots
from goalward.definition.agent import Agent
from goalward.models.connections import close_connections
from goalward.models.model import Model
from goalward.models.throttle import Throttle
from goalward.records.events import Event, RunEnded
from goalward.records.status import SEARCH_ATTRIBUTES
from goalward.records.work import ACTION_QUEUE_SUFFIX
from goalward.runtime.archiver import Archiver
from goalward.runtime.connection import Connection
from goalward.runtime.early_queries import RefusingEarlyQueries
from goalward.runtime.listeners import Listener, Listeners
from goalward.runtime.loading import by_name
from goalward.runtime.telemetry import telemetry_from_environment
from goalward.workflows.reporter import LISTENER
from goalward.workflows.run import RunWorkflow

logger = logging.getLogger("goalward")

WORKFLOWS = [RunWorkflow]
_ACTIONS_AT_ONCE = 100
_CALLS_AT_ONCE = 200
_WORKFLOW_TASKS_AT_ONCE = 12
_serving: set["Worker"] = set()


class Worker:
    """Serves agents while it is entered. Leaving it lets running work finish, for up to `grace` seconds."""

    def __init__(
        self,
        connection: Connection,
        agents: Iterable[Agent],
        task_queue: str,
        listeners: Iterable[Listener] = (),
        only_model: Model | None = None,
    ) -> None:
        self.agents = by_name(list(agents))
        self.grace = 0.0
        self._only_model = only_model
        self._connection = connection
        self._task_queue = task_queue
        self._listeners = Listeners(listeners)
        self._loop = asyncio.get_running_loop()
        self._hurry = asyncio.Event()

    async def __aenter__(self) -> Self:
        connection, settings = self._connection, self._connection.settings
        if settings.model or any(agent.options.model for agent in self.agents.values()):
            await asyncio.to_thread(_load_model_libraries)
        self._telemetry = telemetry_from_environment(connection)
        self._archiver = Archiver(connection, self._task_queue, self._telemetry.export if self._telemetry else None)
        self._host = Host(
            agents=self.agents,
            client=connection.temporal,
            settings=settings,
            store=connection.store,
            throttle=Throttle(settings.calls_at_once, settings.calls_per_minute),
            only_model=self._only_model,
            slots=Slots(_ACTIONS_AT_ONCE),
            searchable=await _search_attributes_work(connection),
        )
        self._workers = self._build()
        await self._listeners.__aenter__()
        self._running = [asyncio.create_task(_run(worker)) for worker in self._workers]
        self._archiving = asyncio.create_task(self._archiver.keep_up())
        self._sweeping = asyncio.create_task(self._archiver.sweep_often())
        _serving.add(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeping.cancel()
        deadline = asyncio.create_task(self._hand_back_in_time())
        # Actions first: the ones that are finishing still need the other worker for their calls.
        for worker, running in zip(self._workers, self._running, strict=True):
            if not running.done():
                await worker.shutdown()
        deadline.cancel()
        self._archiver.stop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._archiving, 10)
        if self._telemetry:
            await asyncio.to_thread(self._telemetry.close)
        await self._listeners.__aexit__()
        _serving.discard(self)
        if not any(worker._loop is self._loop for worker in _serving):
            await close_connections()

    def hurry(self) -> None:
        self._hurry.set()

    async def failure(self) -> BaseException | None:
        """Returns only if a Temporal worker gives up."""
        done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().exception()

    async def _hand_back_in_time(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._hurry.wait(), self.grace)
        while True:
            self._host.hand_back()
            await asyncio.sleep(0.2)

    def _build(self) -> list[temporal.Worker]:
        shared: dict[str, Any] = {
            "activities": [dynamic_activity(self._host)],
            "max_heartbeat_throttle_interval": timedelta(seconds=0.1),  # The activities pace themselves.
            "graceful_shutdown_timeout": timedelta(days=1),  # `hand_back` is what ends them.
        }
        few = temporal.FixedSizeSlotSupplier(2)
        tuner = temporal.WorkerTuner.create_composite(
            workflow_supplier=few,
            activity_supplier=self._host.slots,
            local_activity_supplier=few,
            nexus_supplier=few,
        )
        client = self._connection.temporal
        return [
            temporal.Worker(client, task_queue=self._task_queue + ACTION_QUEUE_SUFFIX, tuner=tuner, **shared),
            temporal.Worker(
                client,
                task_queue=self._task_queue,
                workflows=WORKFLOWS,
                unsandboxed_workflow_runner=RefusingEarlyQueries(),
                interceptors=[_Events(self._on_event)],
                max_concurrent_activities=_CALLS_AT_ONCE,
                # Tasks share the GIL, and the time that one waits for it counts towards the deadlock detector's 2 s.
                max_concurrent_workflow_tasks=_WORKFLOW_TASKS_AT_ONCE,
                workflow_task_executor=ThreadPoolExecutor(2),  # More would keep the GIL from the worker's own loop.
                max_workflow_task_external_storage_concurrency=1,  # Any more makes a task of every small payload.
                # After a kill -9, the next workflow task waits this long for the dead worker.
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
                **shared,
            ),
        ]

    def _on_event(self, event: Event, execution: str) -> None:
        self._listeners.deliver(event)
        if isinstance(event, RunEnded):
            self._loop.call_soon_threadsafe(self._archiver.ended, event.run, execution)


class _Events(temporal.Interceptor):
    def __init__(self, listener: Callable[[Event, str], None]) -> None:
        self._listener = listener

    def workflow_interceptor_class(self, input: temporal.WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[LISTENER] = self._listener


async def _run(worker: temporal.Worker) -> None:
    running = asyncio.create_task(worker.run())
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        # The loop is closing and has cancelled the SDK's pollers too, so its shutdown would wait for ever.
        while (await asyncio.wait([running], timeout=0.5))[1]:
            running.cancel()
        raise


def _load_model_libraries() -> None:
    """Now, so that the first call does not stall the heartbeats for a second."""
    for name in ("openai", "genai_prices"):
        importlib.import_module(name)


async def _search_attributes_work(connection: Connection) -> bool:
    """Registers them if it may. Only a query that names them proves that they are there."""
    client = connection.temporal
    keywords = dict.fromkeys(SEARCH_ATTRIBUTES, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
    for tries_left in (1, 0):
        try:
            await client.count_workflows(" AND ".join(f'{name} = "-"' for name in SEARCH_ATTRIBUTES))
            return True
        except RPCError as error:
            if not tries_left or error.status != RPCStatusCode.INVALID_ARGUMENT:
                break
        with contextlib.suppress(RPCError):
            request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keywords)
            await client.operator_service.add_search_attributes(request)
    logger.info(
        "This namespace lacks the search attributes %s, so runs go without them.",
        ", ".join(SEARCH_ATTRIBUTES),
    )
    return False
