"""Runs an agent on a worker in this process.

All calls of `agent.run` and `agent.run_sync` for one agent share a worker, from whichever thread or loop they come.
It outlives each call. It may be in the middle of another caller's action, even another process's, and stopping it
then would start that action a second time.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import shlex
import threading
from collections.abc import AsyncIterator, Iterable
from types import SimpleNamespace
from typing import Any, cast

from goalward._sdk.exit_hook import before_exit
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.client.client import Client
from goalward.client.connection import connect, namespace_problem
from goalward.client.listeners import Listener
from goalward.client.new_runs import new_run_id
from goalward.client.outcome import Outcome
from goalward.client.parking import announce_open_runs, park
from goalward.core.background_loop import BackgroundLoop
from goalward.core.errors import GoalwardError
from goalward.core.settings import environment, export_dotenv, own_task_queue
from goalward.hosting.worker import ReadyDeps, Worker, WorkerOptions, given_to_one_run

logger = logging.getLogger("goalward")

IDLE_SECONDS = 60.0
"""How long a worker stays after its last call."""
_STOP_SECONDS = 15
"""How long an exit or a fork waits for a worker that has nothing left to finish."""
_LONGEST_GRACE = 86_400.0

_loop = BackgroundLoop("goalward-runs")
"""The hosts live on this loop and are touched from no other, so they need no locks."""
_current: dict[str, "_Host"] = {}
"""By agent name, the host that the next call joins."""
_hosts: set["_Host"] = set()
_calls: dict[concurrent.futures.Future[Outcome], bool] = {}
"""The calls under way, and for each whether Python waits for its thread before it exits."""
_calling: set["asyncio.Task[Outcome]"] = set()
"""The tasks of those calls, which outlive a cancel for a moment."""
_inherited: list["_Host"] = []
_exit = SimpleNamespace(lock=threading.Lock(), is_past=False)
"""Whether the exiting interpreter has waited for its last call."""


@contextlib.asynccontextmanager
async def hosting(
    agent: AgentDefinition, task_queue: str | None = None, resumes: str | None = None
) -> AsyncIterator[tuple[Client, Worker]]:
    """Yield a client, and the worker that serves its runs. After an error or a cancel, the worker stops at once.

    Any other open run on the queue is announced, but for the run or conversation that the caller `resumes`.
    """
    agent.blueprint()
    client = Client(await connect(), task_queue or own_task_queue(agent.name), is_attended=True)
    client._served_here = set()
    try:
        await announce_open_runs(client.connection, client.task_queue, resumes)
        options = WorkerOptions(own_runs=client._served_here)
        async with Worker(client.connection, [agent], client.task_queue, options=options) as worker:
            yield client, worker
            worker.grace = worker.grace or client.connection.settings.drain_seconds
    finally:
        client.connection.store.close()


def start_call(
    agent: AgentDefinition,
    input: Any,
    listeners: Iterable[Listener],
    deps: Any,
    options: dict[str, Any],
    *,
    blocks_thread: bool,
) -> concurrent.futures.Future[Outcome]:
    """Start a run on the agent's shared worker, and return its outcome to come. Cancelling that parks the run."""
    agent.blueprint()
    export_dotenv()
    ready = None if deps is ... else ReadyDeps(deps, None if blocks_thread else asyncio.get_running_loop(), [agent])
    with _exit.lock:
        if _exit.is_past:  # Python's thread pools take no more work, so the run would hang.
            raise GoalwardError("Python is exiting, so no run can start. Let the main thread join this one.")
        call, thread = _loop.submit(_call(agent, input, listeners, ready, options)), threading.current_thread()
        _calls[call] = blocks_thread and not thread.daemon and thread is not threading.main_thread()
    call.add_done_callback(_calls.pop)
    return call


class _Host:
    """One worker, and the calls that use it."""

    def __init__(self, agent: AgentDefinition, process_state: object) -> None:
        self.name, self.process_state = agent.name, process_state
        self.users = 0
        self.opened: asyncio.Future[tuple[Client, Worker]] = asyncio.get_running_loop().create_future()
        self.drain_seconds = 0.0
        self._stopping = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._serve(agent))
        _hosts.add(self)
        self.task.add_done_callback(lambda _: _hosts.discard(self))

    def join(self) -> None:
        self.users += 1
        if self._idle:
            self._idle.cancel()

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            seconds = IDLE_SECONDS if _current.get(self.name) is self else 0
            self._idle = asyncio.get_running_loop().call_later(seconds, self.stop)

    def retire(self) -> None:
        """Take no more calls."""
        if _current.get(self.name) is self:
            del _current[self.name]

    def stop(self) -> None:
        """Stop the worker once its running work has finished."""
        self.retire()
        self._stopping.set()

    def hurry(self) -> None:
        """Stop the worker, and hand its running work back."""
        self.retire()
        self.task.cancel()

    async def _serve(self, agent: AgentDefinition) -> None:
        try:
            async with hosting(agent) as (client, worker):
                self.drain_seconds = client.connection.settings.drain_seconds
                self.opened.set_result((client, worker))
                failing = asyncio.create_task(worker.failure())
                failing.add_done_callback(lambda _: self.retire())
                try:
                    await self._stopping.wait()
                finally:
                    failing.cancel()
                worker.grace = _LONGEST_GRACE
        except Exception as error:
            if not self.opened.done():
                self.opened.set_exception(error)
        finally:
            self.retire()
            self.opened.cancel()


async def _call(
    agent: AgentDefinition, input: Any, listeners: Iterable[Listener], deps: ReadyDeps | None, options: dict[str, Any]
) -> Outcome:
    host = await _host_for(agent)
    host.join()
    _calling.add(task := cast("asyncio.Task[Outcome]", asyncio.current_task()))
    task.add_done_callback(_calling.discard)
    try:
        client, worker = await asyncio.shield(host.opened)
        worker.agents[agent.name] = agent  # Runs that others started get the newest definition.
        own, chosen, new_id = client._served_here, options.pop("id", None), new_run_id(agent)
        assert own is not None
        id = client._new_id(chosen or new_id, options)
        is_first = id not in own
        try:
            with given_to_one_run(deps) as given_deps:
                run = await client._start_new(agent, input, chosen, options, given_deps, new_id)
                return await run.outcome(listeners=listeners)
        except asyncio.CancelledError:
            if host.users == 1:  # As after Ctrl-C: nobody is left to wait for the action that is running.
                host.hurry()
            for parked in await park(client.connection, own & {id} if is_first else ()):
                logger.warning("Stopped. The run is parked; carry on with: goalward resume %s", shlex.quote(parked))
            raise
        finally:
            if is_first:
                own.discard(id)
    finally:
        host.leave()


async def _host_for(agent: AgentDefinition) -> _Host:
    """Return the agent's host, or a new one if the settings have changed or the server no longer answers."""
    process_state, host = (os.getcwd(), environment()), _current.get(agent.name)
    is_lost = host is not None and host.opened.done() and await namespace_problem(host.opened.result()[0].connection)
    outdated = [one for one in _hosts if one.process_state != process_state or (is_lost and one is host)]
    for one in outdated:
        one.retire()
        if not one.users:
            one.hurry()
    if leaving := [one.task for one in outdated if one.name == agent.name and not one.users and not is_lost]:
        await asyncio.wait(leaving, timeout=_STOP_SECONDS)  # Or it could take this call's work.
    if agent.name not in _current:
        _current[agent.name] = _Host(agent, process_state)
    return _current[agent.name]


async def _stop_unused(may_hand_back: bool) -> None:
    """Stop the workers that no call uses, and wait until they have finished their running work."""

    async def stop(host: _Host) -> None:
        host.stop()
        if may_hand_back and not (await asyncio.wait([host.task], timeout=host.drain_seconds))[0]:
            host.hurry()
        await asyncio.wait([host.task], timeout=_STOP_SECONDS)

    if may_hand_back and _calling:  # They have been cancelled, and are parking their runs.
        await asyncio.wait(_calling, timeout=_STOP_SECONDS)
    await asyncio.gather(*(stop(host) for host in _hosts if may_hand_back or not host.users))


def _at_exit() -> None:
    while not _exit.is_past:
        with _exit.lock:
            awaited = [call for call, is_awaited in list(_calls.items()) if is_awaited]
            _exit.is_past = not awaited
        concurrent.futures.wait(awaited)
    for call in list(_calls):
        call.cancel()
    if _hosts or _calling:
        _loop.submit(_stop_unused(may_hand_back=True)).result()


def _before_fork() -> None:
    """Stop the unused workers, since neither SQLite's connections nor the SDK's threads survive a fork."""
    if _hosts and not threading.current_thread().name.startswith("goalward-"):
        _loop.submit(_stop_unused(may_hand_back=False)).result()


def _after_fork() -> None:
    """Forget the parent's hosts. They are kept alive, since cleaning them up here would act on the parent's files."""
    _inherited.extend(_hosts)
    _exit.lock, _exit.is_past = threading.Lock(), False
    for known in (_current, _hosts, _calls, _calling):
        known.clear()


before_exit(_at_exit)
os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
