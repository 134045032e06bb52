"""The commands that keep running: worker, dev and cockpit."""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.loading import load_agents, load_object
from goalward.authoring.definition.read_input import example_input
from goalward.cli import reloading
from goalward.cli.common import begin, out, styled, wait_for
from goalward.client.client import Client
from goalward.client.connection import Connection, connect
from goalward.client.devserver.binary import installed_binary
from goalward.client.devserver.embedded import free_port
from goalward.hosting.serve import serve, serve_on
from goalward.observe.event_log import log_event


def worker(
    target: str | None, task_queue: str, max_actions: int, max_calls: int, interceptors: list[str], sdk_log: str | None
) -> None:
    """Serve the agents of a file or module until the process is stopped."""
    begin(verbose=True)
    serving = serve(
        load_agents(target),
        task_queue=task_queue,
        listeners=[log_event],
        max_actions=max_actions,
        max_calls=max_calls,
        interceptors=[load_object(name) for name in interceptors],
        sdk_log=sdk_log,
    )
    wait_for(serving)


def dev(target: str | None, task_queue: str, port: int, reload: bool) -> int:
    """Run a worker and the cockpit until this process is stopped, and print where to find the UIs.

    Returns the exit code.
    """
    if target and reload and not reloading.is_child():
        arguments = ["dev", "--task-queue", task_queue, "--port", str(port or free_port()), "--", target]
        return asyncio.run(reloading.serve_and_reload(target, arguments, dict(os.environ)))
    from goalward.serving.cockpit.server import running_cockpit

    with reloading.loading_for_parent() if reloading.is_child() else contextlib.nullcontext():
        begin(verbose=True)
        agents = load_agents(target)

    async def go() -> None:
        connection = await connect(wait=True)
        async with running_cockpit(Client(connection, task_queue), agents, "127.0.0.1", port) as url:
            out.print(styled(f"Cockpit      {url}", "bold"))
            out.print(styled(f"Temporal UI  {connection.ui_url or 'not known; set GOALWARD_TEMPORAL_UI_URL'}", "bold"))
            out.print(styled(f"Start a run:\n  {_start_command(connection, agents[0], task_queue)}\n"))
            await serve_on(connection, agents, task_queue, [log_event])

    wait_for(go())
    return 0


def cockpit(target: str | None, task_queue: str, host: str, port: int) -> None:
    """Serve the cockpit, without a worker, until the process is stopped."""
    from goalward.serving.cockpit.server import running_cockpit

    begin(verbose=True)
    agents = load_agents(target)

    async def go() -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with running_cockpit(Client(await connect(wait=True), task_queue), agents, host, port) as url:
            out.print(styled(f"Cockpit  {url}", "bold"))
            await stop.wait()

    wait_for(go())


def _start_command(connection: Connection, agent: AgentDefinition, task_queue: str) -> str:
    """Return a `temporal` command line that starts a run of the agent on an example input."""
    program = "temporal" if shutil.which("temporal") else str(installed_binary() or "temporal")
    words = [program, "workflow", "execute", "--task-queue", task_queue, "--type", agent.name]
    words += ["--input", example_input(agent.blueprint())]
    words += [] if connection.address == "127.0.0.1:7233" else ["--address", connection.address]
    words += [] if connection.temporal.namespace == "default" else ["--namespace", connection.temporal.namespace]
    return shlex.join(words)
