"""The commands that run an agent to its end: run, ask, resume and retry."""

import asyncio
import contextlib
import functools
import json
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from goalward.authoring.chooser import chooser, served_agents
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.check_start import refuse_bad_start
from goalward.authoring.definition.loading import by_name, find_agent, load_agents
from goalward.authoring.definition.read_options import merge_options
from goalward.authoring.serialization.validation import Invalid
from goalward.cli import EXIT_CODES
from goalward.cli.attaching import with_files
from goalward.cli.common import begin, err, out, print_json, read_json, styled, wait_for
from goalward.cli.live import LiveView
from goalward.client.client import Client
from goalward.client.connection import connect
from goalward.client.parking import park, unpark
from goalward.client.presence import has_worker
from goalward.client.run import Run
from goalward.core.errors import GoalwardError
from goalward.core.settings import DEFAULT_TASK_QUEUE, own_task_queue
from goalward.hosting.in_process import hosting
from goalward.protocol.asking import Delegated
from goalward.protocol.result import Result
from goalward.protocol.tenants import checked_tenant

Opener = Callable[[Client], Awaitable[Run]]
"""Given a client, starts a run or finds an existing one."""


class _Ended(NamedTuple):
    result: Result
    retry_command: str


def run(
    name: str,
    app: str | None,
    input: str | None,
    attach: list[str],
    goal: str | None,
    options: str | None,
    id: str | None,
    queue: str | None,
    tenant: str | None,
    as_json: bool,
) -> int:
    """Start a run, follow it to its end and print the result. Returns the exit code.

    `where_to_run` says who serves it.
    """
    begin()
    if name.endswith(".py") and app is None:
        raise GoalwardError(f"Name the agent, and then its file: goalward run AGENT --app {shlex.quote(name)}")
    value = with_files(None if input is None else read_json(input, "--input"), attach)
    chosen = read_options(options, tenant) | ({"goal": goal} if goal else {})

    async def go() -> _Ended:
        agent, place = await where_to_run(name, app, queue)
        if agent and id:  # A run that refuses its input would use the id up.
            refuse_bad_start(agent, value, chosen, "Nothing was started.")
        return await _serve_and_follow(
            agent, place, lambda client: client.start(name, value, id=id, **chosen), app, as_json
        )

    return _report(_quietly(go, as_json), as_json)


def ask(task: str, live: bool, as_json: bool) -> int:
    """Give the bundled assistant a task, and print its answer. Returns the exit code."""
    begin()
    agent, value = find_agent("assistant", None), {"task": task, "mode": "live" if live else "demo"}
    ended = _run_here(agent, lambda client: client.start(agent, value), None, as_json)
    result = ended.result
    if as_json or result.status != "completed":
        return _report(ended, as_json)
    out.print(styled(result.result["text"], "bold"))
    err.print(styled(str(result.usage) if live else "Demo mode: rules, not a model. --live uses your model.", "dim"))
    return 0


def ask_app(text: str, app: str, as_json: bool) -> int:
    """Have a model choose one of an app's agents, and run that here. Returns the exit code, which is 3 if none fits."""
    begin()
    agents = load_agents(app)
    ended = _run_here(_chooser_for(app), lambda client: client.ask(text, agents), app, as_json)
    result = ended.result
    if as_json or result.status != "completed":
        return _report(ended, as_json) or (0 if result.result["agent"] else EXIT_CODES["stuck"])
    done = Delegated.model_validate(result.result)
    err.print(styled(f"{done.agent}: {done.reason}" if done.agent else f"No agent fits. {done.reason}", "bold"))
    if done.agent:
        out.print(styled(json.dumps(done.result, indent=2, ensure_ascii=False)))
    return 0 if done.agent else EXIT_CODES["stuck"]


def _run_here(agent: AgentDefinition, opener: Opener, app: str | None, as_json: bool) -> _Ended:
    return _quietly(lambda: _serve_and_follow(agent, None, opener, app, as_json), as_json)


def _chooser_for(app: str | None) -> AgentDefinition:
    served_agents.update(by_name(load_agents(app)))
    return chooser


def resume(id: str, app: str | None, as_json: bool) -> int:
    """Follow an existing run to its end, serving it here if need be. Returns the exit code."""

    async def reopen(client: Client) -> Run:
        await unpark(client.connection, id)
        return client.get_run(id)

    return _follow_existing(id, app, reopen, as_json)


def retry(id: str, how: dict[str, Any], app: str | None, options: str | None, as_json: bool) -> int:
    """Retry a failed or stuck run, and follow the retry to its end. Returns the exit code."""
    chosen = read_options(options)
    return _follow_existing(id, app, lambda client: client.retry(id, **how, **chosen), as_json)


def _follow_existing(id: str, app: str | None, opener: Opener, as_json: bool) -> int:
    """Follow the run that `opener` gives, on the task queue of the run `id`. Returns the exit code.

    This process serves it if `app` is given, or if the queue is the one that a process uses for its own runs.
    """
    begin()

    async def go() -> _Ended:
        trace = await (await Client.connect()).get_run(id).trace()
        ours = trace.task_queue == own_task_queue(trace.agent)  # No worker is likely to be on that queue.
        find = _chooser_for if trace.agent == chooser.name else functools.partial(find_agent, trace.agent)
        agent = find(app) if app or ours else None
        return await _serve_and_follow(agent, trace.task_queue, opener, app, as_json, resumes=id)

    return _report(_quietly(go, as_json), as_json)


async def where_to_run(name: str, app: str | None, queue: str | None) -> tuple[AgentDefinition | None, str | None]:
    """Return the agent for this process to serve, or None to leave it to other workers, and the task queue."""
    if app is None and (queue is not None or await _served_elsewhere(name)):
        return None, queue or DEFAULT_TASK_QUEUE
    return find_agent(name, app), queue


async def _served_elsewhere(name: str) -> bool:
    """Return whether to leave a run to other workers: the agent is not bundled, and the default queue has a worker."""
    if any(agent.name == name for agent in load_agents(None)):
        return False
    return await has_worker((await Client.connect()).connection, DEFAULT_TASK_QUEUE)


@contextlib.asynccontextmanager
async def client_for(agent: AgentDefinition | None, queue: str | None, resumes: str | None) -> AsyncIterator[Client]:
    """Yield a client for the queue, and meanwhile serve the agent there if one is given."""
    if agent is None:
        yield Client(await connect(), queue or DEFAULT_TASK_QUEUE, is_attended=True)
    else:
        async with hosting(agent, queue, resumes) as (client, _):
            yield client


async def _serve_and_follow(
    agent: AgentDefinition | None,
    queue: str | None,
    opener: Opener,
    app: str | None,
    quiet: bool,
    resumes: str | None = None,
) -> _Ended:
    """Open a run and wait for its result, showing its progress unless `quiet`.

    This process serves `agent` meanwhile; None leaves the run to the queue's workers. Ctrl-C or SIGTERM leaves the run
    open, parks it if it is served here, and prints the command that resumes it.
    """
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # To stop as Ctrl-C does.
    where = f" --app {shlex.quote(app)}" if app else ""
    async with client_for(agent, queue, resumes) as client:
        own, run = client._served_here, None
        try:
            run = await opener(client)
            if own is not None:
                own.add(run.id)
            if not quiet:
                await LiveView(run, err).follow()
            return _Ended(await run.result(), f"goalward retry {shlex.quote(run.id)}{where}")
        except asyncio.CancelledError:
            parked = await park(client.connection, list(own or ()))
            for id in parked or ([run.id] if run else []):
                state = "is parked" if parked else "stays open"
                err.print(styled(f"Stopped. The run {state}; carry on with: goalward resume {shlex.quote(id)}{where}"))
            raise


def _quietly(go: Callable[[], Any], as_json: bool) -> _Ended:
    """Run `go()` to its end. With --json, stdout goes to stderr meanwhile, so that actions cannot spoil the JSON."""
    with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
        ended: _Ended = wait_for(go())
        return ended


def read_options(argument: str | None, tenant: str | None = None) -> dict[str, Any]:
    """Read and validate the --options argument. Raises GoalwardError if it is not an object of valid run options."""
    options = read_json(argument, "--options") if argument else {}
    if not isinstance(options, dict):
        raise GoalwardError('--options must be a JSON object, such as {"max_steps": 50}.')
    try:
        merge_options(None, options)
    except Invalid as error:
        raise GoalwardError(f"--options: {error}") from None
    if tenant is not None and options.setdefault("tenant", checked_tenant(tenant)) != tenant:
        raise GoalwardError("--tenant and --options name different tenants.")
    return options


def _report(ended: _Ended, as_json: bool) -> int:
    """Print a run's result, and return the exit code for its status."""
    result = ended.result
    if as_json:
        print_json(result)
        return EXIT_CODES[result.status]
    if result.status == "completed":
        err.print(styled(f"Completed: {result.goal}", "bold green"))
        out.print(styled(json.dumps(result.result, indent=2, ensure_ascii=False)))
        if result.left_standing:
            err.print(styled(f"Done, not needed and not undone: {', '.join(result.left_standing)}", "yellow"))
    else:
        err.print(styled(f"{result.status.title()}: {result.reason}", "bold red"))
        if result.status in ("failed", "stuck") and result.steps:  # A second `run` would pay for those steps again.
            err.print(styled(f"After a fix, go on from there with: {ended.retry_command}"))
    err.print(styled(f"Usage: {result.usage}", "dim"))
    return EXIT_CODES[result.status]
