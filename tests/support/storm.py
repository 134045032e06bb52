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

from .link import Link
from .stock_server import StockServer
from .waiting import until

WORKERS = ("worker-1", "worker-2")


class Storm:
    """The seed fixes the order and the length of the faults. It cannot fix where in a run each one lands.

    A worker that dies is started again. Each has its name as its API key, so that a model can tell who asks.
    """

    def __init__(self, processes, monkeypatch, apps, seed, faults, postgres_url=None):
        self.random, self.strikes, self.is_model_down = Random(seed), Counter(), False
        self.lapses = defaultdict(list)
        """For each worker, the spans of time in which it was dead or frozen."""
        self._processes, self._monkeypatch, self._postgres_url = processes, monkeypatch, postgres_url
        self._apps = {name: processes.write(app, f"app_{name[-1]}.py") for name, app in zip(WORKERS, apps, strict=True)}
        self._faults, self._coming, self._runs = faults, [], []

    async def __aenter__(self):
        self._stack = stack = contextlib.ExitStack()
        self._server = stack.enter_context(StockServer(self._processes.folder))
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
        await getattr(self, fault.replace(" ", "_"))(self.random.choice(WORKERS), self.random.uniform(6, 12))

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
        """Raises if one does not replay."""
        temporal = self.client.connection.temporal

        async def all_are_listed():  # Temporal's index can lag, and a run that it lacks would go unchecked.
            return set(self._runs) <= {listed.id async for listed in temporal.list_workflows()}

        await until(all_are_listed)
        replayer = Replayer(workflows=WORKFLOWS, data_converter=temporal.data_converter)
        await replayer.replay_workflows(temporal.list_workflows().map_histories())

    async def _cut(self, link, seconds):
        link.cut()
        await asyncio.sleep(seconds)
        link.mend()

    def _spawn(self, name):
        env = {**os.environ, **self._store, "TEMPORAL_ADDRESS": self._links[name].address, "AGENT_API_KEY": name}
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
