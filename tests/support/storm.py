"""Two workers and a stock server of their own, to be struck by faults while someone watches the runs."""

import asyncio
import contextlib
import os
import signal
import time
from collections import Counter, defaultdict
from random import Random
from urllib.parse import urlsplit

from temporalio.exceptions import TemporalError
from temporalio.service import RPCError
from temporalio.worker import Replayer

from goalward import Client
from goalward.errors import RunExists
from goalward.hosting.worker import WORKFLOWS
from goalward.protocol.status import ENGINE_MEMO

from .link import Link
from .stock_server import StockServer
from .waiting import until

WORKERS = ("worker-1", "worker-2")
SECONDS_TO_RECORD = 3
"""A reply that reached its worker this shortly before a kill or a freeze may not have been recorded anywhere."""


class Storm:
    """The seed fixes the order and the length of the faults. It cannot fix where in a run each one lands.

    A worker that dies is started again. Each has its name as its API key, so that a model can tell who asks.
    With `release`, a folder from `releases.install`, the workers run that release until each gets an `upgrade`.
    `settings` are the server's, and `seconds` are the least and the most that a stall or an outage lasts.
    """

    def __init__(
        self, processes, monkeypatch, apps, seed, faults, postgres_url=None, release=None, settings=(), seconds=(6, 12)
    ):
        self.random, self.strikes, self.is_model_down = Random(seed), Counter(), False
        self.lapses = defaultdict(list)
        """For each worker, the spans of time in which it was dead or frozen."""
        self._processes, self._monkeypatch, self._postgres_url = processes, monkeypatch, postgres_url
        self._apps = {name: processes.write(app, f"app_{name[-1]}.py") for name, app in zip(WORKERS, apps, strict=True)}
        self._faults, self._coming, self._runs = faults, [], []
        self._releases, self._began_older = dict.fromkeys(WORKERS, release), release is not None
        self._settings, self._seconds = settings, seconds

    async def __aenter__(self):
        self._stack = stack = contextlib.ExitStack()
        self._server = stack.enter_context(StockServer(self._processes.folder, *self._settings))
        self._links = {name: stack.enter_context(Link(self._server.port)) for name in WORKERS}
        self._monkeypatch.setenv("TEMPORAL_ADDRESS", self._server.address)
        self._store = {}
        if url := self._postgres_url:
            self._store_link = stack.enter_context(Link(port := urlsplit(url).port))
            self._store = {"GOALWARD_DATABASE_URL": url.replace(str(port), str(self._store_link.port), 1)}
            self._monkeypatch.setenv("GOALWARD_DATABASE_URL", url)
        self._workers = {name: self._spawn(name) for name in WORKERS}
        for worker in self._workers.values():
            await worker.says("Serving")
        self.client = await Client.connect(task_queue=self._processes.queue)
        self._tasks = [asyncio.create_task(one) for one in (self._restart_the_dead(), self._watch())]
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        self.client.connection.store.close()
        self._stack.close()

    async def start(self, agent, input, id, **options):
        async def started():
            with contextlib.suppress(RPCError):
                with contextlib.suppress(RunExists):  # An earlier try did get through.
                    await self.client.start(agent, input, id=id, **options)
                return True

        await until(started)
        self._runs.append(id)

    async def strike(self):
        """Bring about the next fault, and return once it is over. Each comes once before any comes again."""
        self._coming = self._coming or self.random.sample(self._faults, len(self._faults))
        fault = self._coming.pop(0)
        self.strikes[fault] += 1
        await getattr(self, fault.replace(" ", "_"))(self.random.choice(WORKERS), self.random.uniform(*self._seconds))

    async def upgrade(self, name, app):
        """Kill a worker, and return the one that serves `app` on today's release in its place."""
        self._apps[name], self._releases[name] = self._processes.write(app, f"upgraded_{name[-1]}.py"), None
        (killed := self._workers[name]).kill()
        await until(lambda: self._workers[name] is not killed)
        return await self._workers[name].says("Serving")

    def was_just_back(self, worker, at):
        """Whether the worker had only just woken or started. One that was frozen then sends what it was about to."""
        return any(start <= at <= end + SECONDS_TO_RECORD for start, end in self.lapses[worker])

    def was_cut_off(self, worker, began, ended):
        """Whether its worker was dead or frozen at some time between a request's start and its record."""
        return any(
            began - SECONDS_TO_RECORD <= end and start <= ended + SECONDS_TO_RECORD
            for start, end in self.lapses[worker]
        )

    async def kill_worker(self, name, seconds):
        self._workers[name].kill()

    async def kill_server(self, name, seconds):
        self._server.kill()
        await asyncio.to_thread(self._server.start)

    async def freeze_worker(self, name, seconds):
        worker, began = self._workers[name], time.time()
        worker.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        worker.send_signal(signal.SIGCONT)
        self.lapses[name].append((began, time.time()))

    async def stall_link(self, name, seconds):
        self._links[name].stall()
        await asyncio.sleep(seconds)
        self._links[name].mend()

    async def cut_link(self, name, seconds):
        await self._cut(self._links[name], seconds)

    async def store_outage(self, name, seconds):
        await self._cut(self._store_link, seconds)

    async def model_outage(self, name, seconds):
        self.is_model_down = True
        await asyncio.sleep(seconds)
        self.is_model_down = False

    async def open_runs(self):
        """How many of the runs that were started Temporal does not list as ended. Its index can lag."""
        with contextlib.suppress(RPCError):
            ended = "ExecutionStatus != 'Running' AND ExecutionStatus != 'ContinuedAsNew'"
            return len(self._runs) - (await self.client.connection.temporal.count_workflows(ended)).count
        return len(self._runs)

    async def replay_every_history(self):
        """Raises if one does not replay. Those of an older release are carried over, and never replayed."""
        temporal = self.client.connection.temporal

        async def all_are_listed():  # Temporal's index can lag, and a run that it lacks would go unchecked.
            return set(self._runs) <= {listed.id async for listed in temporal.list_workflows()}

        async def histories():
            async for listed in temporal.list_workflows():
                if not self._began_older or ENGINE_MEMO in listed.raw_info.memo.fields:
                    yield await temporal.get_workflow_handle(listed.id, run_id=listed.run_id).fetch_history()

        await until(all_are_listed)
        replayer = Replayer(workflows=WORKFLOWS, data_converter=temporal.data_converter)
        await replayer.replay_workflows(histories())

    async def _cut(self, link, seconds):
        link.cut()
        await asyncio.sleep(seconds)
        link.mend()

    def _spawn(self, name):
        env = {**os.environ, **self._store, "TEMPORAL_ADDRESS": self._links[name].address, "AGENT_API_KEY": name}
        env |= {"PYTHONPATH": str(release)} if (release := self._releases[name]) else {}
        return self._processes.start("worker", self._apps[name], "--task-queue", self._processes.queue, env=env)

    async def _restart_the_dead(self):
        alive_at = time.time()
        while True:
            for name, worker in self._workers.items():
                if worker.poll() is not None:
                    self.lapses[name].append((alive_at, time.time()))
                    self._workers[name] = self._spawn(name)
            alive_at = time.time()
            await asyncio.sleep(0.1)

    async def _watch(self):
        """As Temporal UI does when someone has a run open."""
        random = Random(0)
        while True:
            await asyncio.sleep(0.2)
            if self._runs:
                handle = self.client.connection.temporal.get_workflow_handle(random.choice(self._runs[-50:]))
                with contextlib.suppress(TemporalError):
                    await handle.query("__temporal_workflow_metadata")
