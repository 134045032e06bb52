"""A worker: the run workflow and the activities, wired to three task queues."""

import asyncio
import contextlib
import functools
import importlib
from collections.abc import AsyncIterator, Callable, Container, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from temporalio import activity
from temporalio import worker as temporal
from temporalio.common import RawValue

from goalward._sdk.converter import WORKER_OPTIONS
from goalward._sdk.listener import ProvideListener
from goalward._sdk.payload_walks import skip_needless_walks
from goalward._sdk.query_guard import QueryGuard
from goalward._sdk.single_batch import apply_tasks_whole
from goalward.activities.jobs import Jobs
from goalward.activities.live_text_writer import LiveText
from goalward.activities.playback_interface import Asker as Asker
from goalward.activities.playback_interface import AskForReal as AskForReal
from goalward.activities.playback_interface import FindPlayback
from goalward.activities.playback_interface import Prompt as Prompt
from goalward.activities.playback_interface import StandIn as StandIn
from goalward.activities.referrals import marks_of_this_worker
from goalward.activities.reservations import Reservations
from goalward.activities.resources.body_slots import Slots
from goalward.activities.resources.inbox import Inbox
from goalward.activities.resources.notice_urls import NoticeUrls
from goalward.activities.resources.roster import Roster
from goalward.activities.user_code.deps import ReadyDeps as ReadyDeps
from goalward.activities.user_code.deps import WorkerDeps
from goalward.activities.user_code.deps import given_to_one_run as given_to_one_run
from goalward.activities.work_handlers import dynamic_activity
from goalward.activities.worker_state import WorkerState
from goalward.authoring.chooser import served_agents
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.hook_lists import BaseHooks, read_hooks
from goalward.authoring.definition.loading import by_name
from goalward.client.admitting import Admissions
from goalward.client.connection import Connection
from goalward.client.listeners import Listener, Listeners
from goalward.client.used_ids import why_id_is_used
from goalward.core.errors import GoalwardError
from goalward.hosting.archiver import Archiver
from goalward.hosting.carry_over import fold_source
from goalward.hosting.housekeeping import housekeeping
from goalward.hosting.own_loop import on_own_loop
from goalward.hosting.search_attributes import await_search_attributes
from goalward.hosting.telemetry import telemetry_from_environment
from goalward.hosting.upgrader import Upgrader
from goalward.models.by_name import load_providers
from goalward.models.connections import close_connections
from goalward.models.model import Model
from goalward.protocol.bridge import EXECUTION_ACTIVITY, Deliveries
from goalward.protocol.conversation_records import ADMIT_ACTIVITY, Admission
from goalward.protocol.events import ActionStarted, Event, ModelCalled, RunEnded
from goalward.protocol.record import pack, unpack
from goalward.protocol.upgrade import CARRY_OVER_ACTIVITY
from goalward.protocol.work import ACTION_QUEUE_SUFFIX
from goalward.workflows.conversation_workflow import ConversationWorkflow
from goalward.workflows.entry import RunWorkflow

WORKFLOWS = [RunWorkflow, ConversationWorkflow]
_REFERRED_AT_ONCE = 1000
"""The slots of the inbox, for work that other workers pass on. Deliveries share them, and must always find one."""
_SECONDS_FOR_ATTRIBUTES = 3
_WORKFLOW_TASKS_AT_ONCE = 12
"""Tasks share the GIL, and the time that one waits for it counts towards the deadlock detector's 2 s."""
_LOCAL_ACTIVITIES_AT_ONCE = 100


@dataclass(frozen=True)
class WorkerOptions:
    """What an operator may set. `serve` describes each."""

    max_actions: int = 100
    max_calls: int = 200
    interceptors: Sequence[temporal.Interceptor] = ()
    deps: ReadyDeps | None = None
    hooks: Sequence[BaseHooks] = ()
    own_runs: Container[str] | None = None
    """In a process that serves its own runs, those that it waits for. It leaves parked ones alone."""
    restarts_bodies: bool = False
    """For tests: each action starts again after each of its calls."""
    find_playback: FindPlayback | None = None
    """Makes it a worker for replays, which leave no trace in an archive, an index or telemetry."""

    @classmethod
    def for_playback(cls, find: FindPlayback, deps: ReadyDeps | None, hooks: Sequence[BaseHooks]) -> "WorkerOptions":
        """Return the options for replays and evaluations. Their work may hold its slot while it waits."""
        return cls(max_actions=2000, max_calls=2000, deps=deps, hooks=hooks, find_playback=find)

    def __post_init__(self) -> None:
        for name, limit in (("max_actions", self.max_actions), ("max_calls", self.max_calls)):
            if not isinstance(limit, int) or limit < 1:
                raise GoalwardError(f"{name} must be a whole number from 1 up, not {limit!r}.")
        read_hooks(self.hooks, "serve")
        for one in self.interceptors:
            if not isinstance(one, temporal.Interceptor):
                raise GoalwardError(
                    f"An interceptor must be an instance of temporalio.worker.Interceptor, unlike {one!r}."
                )


class Worker:
    """Serves agents while it is entered. Leaving it lets running work finish, for up to `grace` seconds."""

    def __init__(
        self,
        connection: Connection,
        agents: Iterable[AgentDefinition],
        task_queue: str,
        listeners: Iterable[Listener] = (),
        only_model: Model | None = None,
        skips_time: bool = False,
        options: WorkerOptions | None = None,
    ) -> None:
        """For tests, `only_model` answers in place of every model, and with `skips_time` a sleep ends at once."""
        self.agents = by_name(agents)
        served_agents.update(self.agents)
        self.grace = 0.0
        self._only_model, self._skips_time = only_model, skips_time
        self._options = options or WorkerOptions()
        self._connection = connection
        self._admissions = Admissions(connection)
        self._task_queue = task_queue
        self._listeners = Listeners(listeners, connection.values.leaving_attachments())
        self._hurry = Future[None]()
        self._failure = Future[Exception]()
        # On the caller's loop, blocking code would stop the heartbeats. And the end of `asyncio.run` would cancel
        # the SDK's own tasks, after which its shutdown waits for ever.
        self._on_own_loop = on_own_loop(self._serving(), self.hurry)

    async def __aenter__(self) -> Self:
        await self._on_own_loop.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._on_own_loop.__aexit__(None, None, None)

    def hurry(self) -> None:
        """Stop waiting for running work to finish, and hand it back at once."""
        with contextlib.suppress(InvalidStateError):
            self._hurry.set_result(None)

    async def failure(self) -> Exception:
        """Wait until one of the SDK's workers gives up, and return its error."""
        return await asyncio.wrap_future(self._failure)

    @contextlib.asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        connection, settings, loop = self._connection, self._connection.settings, asyncio.get_running_loop()
        named = [*filter(None, [settings.model]), *(n for agent in self.agents.values() for n in agent.options.model)]
        is_real = self._options.find_playback is None
        if is_real:
            await asyncio.to_thread(_load_model_libraries, named)
        sends_notices = is_real and not self._skips_time and self._only_model is None
        notice_urls = await asyncio.to_thread(NoticeUrls, settings.notify if sends_notices else None)
        telemetry = telemetry_from_environment(connection) if is_real else None
        archiver = Archiver(connection, self._task_queue, telemetry.export if telemetry else None)
        inbox, upgrader = Inbox(self._task_queue), Upgrader(connection, self._task_queue)
        hooks, call_slots = read_hooks(self._options.hooks, "serve"), Slots(self._options.max_calls)
        state = WorkerState(
            hooks=hooks,
            sends_notices=sends_notices,
            notice_urls=notice_urls,
            agents=self.agents,
            client=connection.temporal,
            settings=settings,
            store=connection.store,
            reservations=Reservations(connection.accounts, settings, call_slots),
            only_model=self._only_model,
            skips_time=self._skips_time,
            restarts_bodies=self._options.restarts_bodies,
            check_id=functools.partial(why_id_is_used, connection) if is_real else None,
            own_runs=self._options.own_runs,
            on_older_work=upgrader.look_soon,
            find_playback=self._options.find_playback,
            new_run_span=telemetry.new_run_span if telemetry and telemetry.exports_spans else None,
            slots=Slots(self._options.max_actions),
            call_slots=call_slots,
            inbox=inbox,
            roster=Roster(
                connection.temporal, self._task_queue, inbox.address, marks_of_this_worker(self.agents, hooks)
            ),
            jobs=Jobs(connection.temporal, connection.scratch),
            live_text=LiveText(connection.scratch),
            deps=WorkerDeps(self._options.deps),
            task_queue=self._task_queue,
            searchable=False,
        )
        announcing = asyncio.create_task(state.roster.announce())
        looking = asyncio.create_task(self._look_for_search_attributes(state) if is_real else asyncio.sleep(0))
        await asyncio.wait([looking], timeout=_SECONDS_FOR_ATTRIBUTES)

        def on_event(event: Event | Deliveries, execution: str) -> None:
            if isinstance(event, Deliveries):
                loop.call_soon_threadsafe(inbox.hand_over, event)
                return
            self._listeners.deliver(event)
            if isinstance(event, ActionStarted):
                loop.call_soon_threadsafe(inbox.note_workflow_task, execution)
            elif isinstance(event, ModelCalled) and event.interrupted:
                loop.call_soon_threadsafe(state.hear_of_cancels, execution)
            elif isinstance(event, RunEnded) and is_real:
                loop.call_soon_threadsafe(archiver.ended, event.run, execution)

        workers = self._build(state, on_event)
        async with self._listeners, contextlib.AsyncExitStack() as background:
            for work in (archiver, housekeeping(connection), upgrader) if is_real else ():
                await background.enter_async_context(work)
            running = {worker: asyncio.create_task(self._run(worker)) for worker in workers}
            yield
            state.is_stopping = True
            announcing.cancel()
            looking.cancel()
            leaving = asyncio.create_task(state.roster.announce_leaving())
            deadline = asyncio.create_task(self._hand_back_in_time(state))
            # Actions first: the ones that are finishing still need the other two for their calls.
            for worker, task in running.items():
                if not task.done():
                    await worker.shutdown()
                await task
            deadline.cancel()
            await state.jobs.close()
            await state.reservations.close()
            state.live_text.close()
            await state.deps.close()
            leaving.cancel()
        if telemetry:
            await asyncio.to_thread(telemetry.close)
        await close_connections()

    async def _look_for_search_attributes(self, state: WorkerState) -> None:
        await await_search_attributes(self._connection.temporal)
        state.searchable = True

    async def _run(self, worker: temporal.Worker) -> None:
        try:
            await worker.run()
        except Exception as error:
            with contextlib.suppress(InvalidStateError):  # Another one failed first, or nobody waits.
                self._failure.set_result(error)

    async def _hand_back_in_time(self, state: WorkerState) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._hurry), self.grace)
        while True:
            state.hand_back()
            await asyncio.sleep(0.2)

    @activity.defn(name=ADMIT_ACTIVITY)
    async def _admit(self, admission: RawValue) -> RawValue:
        return pack(await self._admissions.admit(unpack(Admission, admission)))

    @activity.defn(name=CARRY_OVER_ACTIVITY)
    async def _carry_over(self) -> RawValue:
        info = activity.info()
        folding = asyncio.create_task(fold_source(self._connection, info.workflow_id or "", info.workflow_run_id or ""))
        try:
            while not (await asyncio.wait([folding], timeout=1))[0] and not activity.is_worker_shutdown():
                activity.heartbeat()
            return pack(folding.result())
        finally:
            folding.cancel()

    def _build(self, state: WorkerState, on_event: Callable[[Event | Deliveries, str], None]) -> list[temporal.Worker]:
        perform, options = dynamic_activity(state), self._options
        shared: dict[str, Any] = {
            "max_heartbeat_throttle_interval": timedelta(seconds=0.1),  # The activities pace themselves.
            "graceful_shutdown_timeout": timedelta(days=1),  # `hand_back` is what ends them.
        }
        client, guard = self._connection.temporal, QueryGuard()
        actions = temporal.Worker(
            client,
            task_queue=self._task_queue + ACTION_QUEUE_SUFFIX,
            activities=[perform],
            tuner=_tuner(state.slots),
            interceptors=options.interceptors,
            **shared,
        )
        runs = temporal.Worker(
            client,
            task_queue=self._task_queue,
            workflows=WORKFLOWS,
            activities=[perform, self._admit, self._carry_over, _name_execution],
            unsandboxed_workflow_runner=guard,
            interceptors=[ProvideListener(on_event), *options.interceptors],
            tuner=_tuner(state.call_slots),
            workflow_task_executor=ThreadPoolExecutor(2),  # More would keep the GIL from the worker's own loop.
            # After a kill -9, the next workflow task waits this long for the dead worker.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            **WORKER_OPTIONS,
            **shared,
        )
        guard.watch(runs)
        apply_tasks_whole(runs)
        skip_needless_walks()
        inbox = temporal.Worker(
            client,
            task_queue=state.inbox.address,
            activities=[state.inbox.deliver, perform],
            interceptors=options.interceptors,
            max_concurrent_activities=_REFERRED_AT_ONCE,
            activity_task_poller_behavior=temporal.PollerBehaviorSimpleMaximum(2),
            **shared,
        )
        return [actions, runs, inbox]


def _tuner(slots: Slots) -> temporal.WorkerTuner:
    return temporal.WorkerTuner.create_composite(
        workflow_supplier=temporal.FixedSizeSlotSupplier(_WORKFLOW_TASKS_AT_ONCE),
        activity_supplier=slots,
        local_activity_supplier=temporal.FixedSizeSlotSupplier(_LOCAL_ACTIVITIES_AT_ONCE),
        nexus_supplier=temporal.FixedSizeSlotSupplier(2),
    )


@activity.defn(name=EXECUTION_ACTIVITY)
async def _name_execution() -> str:
    return activity.info().workflow_run_id or ""


def _load_model_libraries(models: list[str]) -> None:
    """Import the slow libraries now, so that the first model call does not stall the heartbeats for a second."""
    for name in ("openai", "genai_prices") if models else ():
        importlib.import_module(name)
    load_providers(models)
