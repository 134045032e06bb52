"""The real engine on a private server and store, on which recordings are played."""

import asyncio
import contextlib
import functools
import json
import secrets
import tempfile
import warnings
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from temporalio.service import RPCError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.authoring.definition.read_options import split_identities
from goalward.client.client import Client
from goalward.client.connection import Connection, connect, logging_runtime
from goalward.client.devserver.private import private_server
from goalward.client.histories import Follower
from goalward.client.raw_history import latest_execution
from goalward.core.copying import with_fields
from goalward.core.errors import RunIsOver
from goalward.core.limits import HEARTBEAT_TIMEOUT
from goalward.core.settings import Settings
from goalward.hosting.worker import ReadyDeps, Worker, WorkerOptions
from goalward.observe.trace import Trace
from goalward.protocol.checkpoint import pack_checkpoint
from goalward.protocol.events import Event, MessageReceived, RunEnded, SubRunStarted, Waiting
from goalward.protocol.record import raw_json
from goalward.replay.playback import Playback
from goalward.replay.recorded_answers import People
from goalward.replay.recording import Recording
from goalward.store.payloads import Owner, restore_payloads

# A replay that has found a difference is stopped while its activities end, and the SDK warns of each such race.
warnings.filterwarnings("ignore", "Cannot find activity to cancel", module=r"temporalio\.")

_TASK_QUEUE = "replay"
_quiet_runtime = functools.cache(lambda: logging_runtime("off"))


@contextlib.asynccontextmanager
async def private_engine(
    agents: Sequence[AgentDefinition], settings: Settings, deps: Any, hooks: Sequence[BaseHooks] = ()
) -> AsyncIterator["PrivateEngine"]:
    """Yield an engine whose server and store are deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="goalward-replay-") as folder:
        async with private_connection(Path(folder), settings) as connection:
            engine = PrivateEngine(connection)
            ready = None if deps is ... else ReadyDeps(deps, asyncio.get_running_loop(), agents)
            options = WorkerOptions.for_playback(engine.find, ready, hooks)
            async with Worker(connection, agents, _TASK_QUEUE, [engine.listen], skips_time=True, options=options):
                yield engine


@contextlib.asynccontextmanager
async def private_connection(folder: Path, settings: Settings) -> AsyncIterator[Connection]:
    """Yield a connection that has the user's settings for models, and a server and a store of its own in `folder`."""
    own = {"home": folder, "database_url": None, "codec": None, "heartbeat_timeout": HEARTBEAT_TIMEOUT}
    async with private_server(folder, _quiet_runtime()) as temporal:
        connection = await connect(temporal, settings=settings.model_copy(update=own))
        with contextlib.closing(connection.store):
            yield connection


class PrivateEngine:
    """Plays recordings on the private server.

    A replay has its recording's id and keys, so that code and prompts which use those see no change.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._loop = asyncio.get_running_loop()
        self._playbacks: dict[str, Playback] = {}
        """By the ids of their runs and sub-runs."""
        self._events: dict[Playback, asyncio.Queue[Event]] = {}
        self._one_at_a_time: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, run: str) -> Playback | None:
        """Return the playback that a run belongs to. A sub-run with another input has an id of its own."""
        if run not in self._playbacks and (known := await latest_execution(self.connection, run)):
            playback = self._playbacks.get(known.root_execution.workflow_id)
            self._playbacks.update({run: playback} if playback else {})
        return self._playbacks.get(run)

    def listen(self, event: Event) -> None:
        """Hand an event to its replay, from the listener's thread."""

        async def pass_on() -> None:
            if (playback := await self.find(event.run)) in self._events and playback:
                self._events[playback].put_nowait(event)

        if playback := self._playbacks.get(event.run):
            playback.progress.note_activity()
            if isinstance(event, SubRunStarted):
                playback.counterparts.note_start(event)
        if isinstance(event, Waiting | MessageReceived | RunEnded):
            asyncio.run_coroutine_threadsafe(pass_on(), self._loop)

    async def play(self, playback: Playback) -> Trace:
        """Return the replay's trace. It is still open if the replay could not go on."""
        run = playback.recording.trace.run
        async with self._one_at_a_time[run]:
            self._playbacks.update(dict.fromkeys((one.run for one in playback.recording.trace.with_sub_runs), playback))
            self._events[playback] = asyncio.Queue()
            has_ended = False
            try:
                follower = Follower(self.connection, run, await self._start(playback.recording))
                has_ended = await self._attend(playback)
                await follower.catch_up(wait=has_ended)
                return await follower.trace()
            finally:
                if not has_ended:
                    with contextlib.suppress(RPCError):
                        await self.connection.temporal.get_workflow_handle(run).terminate()
                playback.progress.is_over = True
                del self._events[playback]
                for id in [id for id, one in list(self._playbacks.items()) if one is playback]:
                    del self._playbacks[id]

    async def _start(self, recording: Recording) -> str:
        """Give the store what the run reads from it, start the run, and return its execution."""
        connection, trace, start = self.connection, recording.trace, recording.start
        stored = {key: raw_json(to_json(one)).payload for key, one in recording.stored.items()}
        await restore_payloads(connection.store, stored, Owner(connection.temporal.namespace, trace.run))
        if (turn := start.turn) and recording.earlier_turns:
            turn = with_fields(turn, conversation=secrets.token_hex(8), is_withdrawn=False)
            await connection.turns(turn.conversation).restore(
                turn.position, recording.earlier_turns, recording.earlier_calls
            )
        start = with_fields(start, turn=turn, given_deps=None, traceparent=None, unread=())
        values = connection.values_of(trace.run)
        input = await values.put(await values.get(recording.input or trace.input))
        args = [raw_json(json.dumps(input)), raw_json(json.dumps(split_identities(trace.options)[0]))]
        args += pack_checkpoint(await values.put_checkpoint(await values.get_checkpoint(start)))
        handle = await connection.temporal.start_workflow(trace.agent, args=args, id=trace.run, task_queue=_TASK_QUEUE)
        return handle.result_run_id or ""

    async def _attend(self, playback: Playback) -> bool:
        """Settle the run's requests. Return True once it has ended, or False once it can get no further."""
        people, run = People(Client(self.connection), playback), playback.recording.trace.run

        async def hear(event: Waiting | MessageReceived) -> None:
            known = await latest_execution(self.connection, event.run)
            with contextlib.suppress(RunIsOver, RPCError):  # Another step has ended the run.
                await people.hear(event, known.type.name if known else "")

        async def follow(group: asyncio.TaskGroup) -> None:
            while not (isinstance(event := await self._events[playback].get(), RunEnded) and event.run == run):
                if isinstance(event, Waiting | MessageReceived):
                    tasks.append(group.create_task(hear(event)))

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(follow(group)), group.create_task(playback.progress.until_stuck())]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                has_ended = tasks[0].done()
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return has_ended
