"""Two workers and a server of their own, to be killed at random while someone watches the runs."""

import asyncio
import contextlib
from collections import Counter
from random import Random

from temporalio.exceptions import TemporalError
from temporalio.service import RPCError
from temporalio.worker import Replayer

from goalward import Client
from goalward.devserver import embedded
from goalward.errors import RunExists
from goalward.hosting.worker import WORKFLOWS

from .waiting import until


class Storm:
    """The seed fixes the order of the kills. It cannot fix where in a run each one lands."""

    def __init__(self, processes, monkeypatch, app, seed):
        self.random, self.kills = Random(seed), Counter()
        self._processes, self._app, self._port = processes, app, embedded.free_port()
        self._runs, self._victims = [], []
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{self._port}")

    async def __aenter__(self):
        processes = self._processes
        server = await asyncio.to_thread(embedded.server_command, self._port, processes.folder / "temporal.db", False)
        worker = [processes.python, "-m", "goalward", "worker", processes.write(self._app)]
        worker += ["--task-queue", processes.queue]
        self._commands = {"server": server, "worker 1": worker, "worker 2": worker}
        self._alive = {name: processes.spawn(*command) for name, command in self._commands.items()}
        await self._alive["worker 1"].says("Serving")
        self.client = await Client.connect(task_queue=processes.queue)
        self._watchers = [asyncio.create_task(self._watch(Random(number))) for number in range(3)]
        return self

    async def __aexit__(self, *_):
        for watcher in self._watchers:
            watcher.cancel()
        self.client.connection.store.close()

    async def start(self, agent, input, id):
        async def started():
            with contextlib.suppress(RPCError):
                with contextlib.suppress(RunExists):  # An earlier try did get through.
                    await self.client.start(agent, input, id=id)
                return True

        await until(started)
        self._runs.append(id)

    def strike(self):
        self._victims = self._victims or self.random.sample(list(self._commands), 3)
        victim = self._victims.pop(0)
        self._alive[victim].kill()
        self._alive[victim] = self._processes.spawn(*self._commands[victim])
        self.kills[victim] += 1

    async def replay_every_history(self):
        """Raises if one does not replay."""
        temporal = self.client.connection.temporal

        async def all_are_listed():  # Temporal's index can lag, and a run that it lacks would go unchecked.
            return set(self._runs) <= {listed.id async for listed in temporal.list_workflows()}

        await until(all_are_listed)
        replayer = Replayer(workflows=WORKFLOWS, data_converter=temporal.data_converter)
        await replayer.replay_workflows(temporal.list_workflows().map_histories())

    async def _watch(self, random):
        """As Temporal UI does when someone has a run open."""
        while True:
            await asyncio.sleep(0.2)
            if self._runs:
                handle = self.client.connection.temporal.get_workflow_handle(random.choice(self._runs))
                with contextlib.suppress(TemporalError):
                    await handle.query("__temporal_workflow_metadata")
