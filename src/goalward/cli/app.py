"""The commands and their flags."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from goalward.cli import across_runs, answer_commands, eval_commands, limit_command, mcp_command, schedule_commands
from goalward.cli.flags import (
    AgentName,
    App,
    AsTenant,
    Before,
    Goal,
    Json,
    OfAgent,
    Options,
    Port,
    RunId,
    Since,
    Tag,
    Target,
    TaskQueue,
    Tenant,
)

app = typer.Typer(
    help="Goal-directed agents that survive crashes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _add(*commands: Callable[..., None]) -> None:
    """Add commands from other files. The help lists all in the order in which they were added."""
    for command in commands:
        app.command()(command)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"goalward {version('goalward')}")
        raise typer.Exit


@app.callback()
def _every_command(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo() -> None:
    """Plan, fail, replan, kill a worker and finish anyway. Needs no key."""
    from goalward.cli.demo import run_demo

    raise typer.Exit(run_demo())


@app.command()
def new(name: Annotated[Path, Argument(metavar="NAME", help="The folder to write, and the agent's name.")]) -> None:
    """Write a small agent that works, with its test."""
    from goalward.cli.new import new

    new(name)


@app.command()
def doctor(
    task_queue: TaskQueue = "goalward",
    skip: Annotated[list[str] | None, Option(metavar="CHECK", help="temporal, workers, model or store.")] = None,
) -> None:
    """Try Temporal, the workers, the model (one tiny request) and the store."""
    from goalward.cli.doctor import doctor

    raise typer.Exit(doctor(task_queue, skip or []))


@app.command()
def dev(
    target: Target = None,
    task_queue: TaskQueue = "goalward",
    port: Port = 8787,
    reload: Annotated[bool, Option(help="Load the app anew when a file is saved.")] = True,
) -> None:
    """Start Temporal, its UI, a worker and the cockpit."""
    from goalward.cli import serving

    raise typer.Exit(serving.dev(target, task_queue, port, reload))


@app.command()
def worker(
    target: Target = None,
    task_queue: TaskQueue = "goalward",
    max_actions: Annotated[int, Option(min=1, help="How many actions run at once.")] = 100,
    max_calls: Annotated[int, Option(min=1, help="How many model calls and tools run at once.")] = 200,
    interceptor: Annotated[
        list[str] | None, Option(metavar="FILE:NAME", help="An instance of a Temporal worker interceptor.")
    ] = None,
    sdk_log: Annotated[
        str | None, Option(metavar="LEVEL", help="Show Temporal's own log: error, warn, info or debug.")
    ] = None,
) -> None:
    """Serve every agent of a file or module."""
    from goalward.cli import serving

    serving.worker(target, task_queue, max_actions, max_calls, interceptor or [], sdk_log)


@app.command()
def run(
    agent: AgentName,
    app: App = None,
    input: Annotated[str | None, Option(metavar="JSON|@FILE|-", help="The agent's input.")] = None,
    attach: Annotated[
        list[str] | None, Option(metavar="FIELD=FILE", help="Give a field of the input a file. Repeat it for more.")
    ] = None,
    goal: Goal = None,
    options: Options = None,
    id: Annotated[str | None, Option(help="The run's id; else a new one.")] = None,
    task_queue: Annotated[str | None, Option(help="Without --app: leave the run to this queue's workers.")] = None,
    tenant: AsTenant = None,
    json: Json = False,
) -> None:
    """Run an agent and show its steps. Exits 0 when completed, 1 when failed, 3 when stuck."""
    from goalward.cli import running

    raise typer.Exit(running.run(agent, app, input, attach or [], goal, options, id, task_queue, tenant, json))


@app.command()
def chat(
    agent: AgentName,
    app: App = None,
    id: Annotated[str | None, Option(help="The conversation to go on with; else a new one.")] = None,
    options: Options = None,
    task_queue: Annotated[str | None, Option(help="Leave the turns to this queue's workers.")] = None,
    tenant: AsTenant = None,
) -> None:
    """Talk with an agent. Each line is one turn."""
    from goalward.cli import chatting

    chatting.chat(agent, app, id, options, task_queue, tenant)


@app.command()
def ask(
    task: Annotated[str, Argument(metavar="TASK")],
    live: Annotated[bool, Option("--live/--demo", help="Use the configured model, or the demo's rules.")] = False,
    app: Annotated[str | None, Option(metavar="FILE|MODULE", help="Have a model choose one of these agents.")] = None,
    json: Json = False,
) -> None:
    """Give a task to the agent of an app that fits it, or to the bundled assistant."""
    from goalward.cli import running

    raise typer.Exit(running.ask_app(task, app, json) if app else running.ask(task, live, json))


@app.command()
def resume(run: RunId, app: App = None, json: Json = False) -> None:
    """Serve an open run from this process until it ends."""
    from goalward.cli import running

    raise typer.Exit(running.resume(run, app, json))


@app.command()
def retry(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="The run's id. Leave it out to choose by --state.")
    ] = None,
    from_step: Annotated[
        int | None, Option(help="Do this step and later ones again; else keep all that worked.")
    ] = None,
    not_applied: Annotated[
        bool, Option("--not-applied", help="You have checked that the unknown outcome did not happen.")
    ] = False,
    changed_call: Annotated[
        str | None, Option(metavar="same|new", help="The changed call is the earlier effect again, or another one.")
    ] = None,
    app: App = None,
    options: Options = None,
    json: Json = False,
    state: Annotated[
        str | None, Option(help="Retry all runs that are stuck, failed, cancelled, stopped or blocked.")
    ] = None,
    agent: OfAgent = None,
    tag: Tag = None,
    since: Since = None,
    before: Before = None,
    tenant: Tenant = None,
    rate: Annotated[
        float | None, Option(min=0.01, help="With --state: the most retries a second. [default: 5]")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="With --state: do not ask first.")] = False,
) -> None:
    """Carry on a failed or stuck run with today's definition, or all the runs in a state."""
    from goalward.cli import bulk_retry, running
    from goalward.cli.common import read_filters
    from goalward.core.errors import GoalwardError

    if run is None and state is not None and not (from_step or not_applied or changed_call or app):
        raise typer.Exit(
            bulk_retry.retry_all(read_filters(agent, state, tag, since, before, tenant), options, rate or 5, yes, json)
        )
    if run is None or any((state, agent, tag, since, before, tenant, rate, yes)):
        raise GoalwardError(
            "Name one run, or choose many by --state with any of --agent, --tenant, --tag, --since, --before, "
            "--rate and --yes. --from-step, --not-applied, --changed-call and --app are for one run."
        )
    how = {"from_step": from_step, "not_applied": not_applied, "changed_call": changed_call}
    raise typer.Exit(running.retry(run, how, app, options, json))


@app.command()
def runs(
    agent: OfAgent = None,
    state: Annotated[
        str | None, Option(help="running, waiting, completed, stuck, failed, cancelled, stopped or blocked.")
    ] = None,
    waiting: Annotated[bool, Option("--waiting", help="Only those that wait for a person or a message.")] = False,
    tag: Tag = None,
    since: Since = None,
    before: Before = None,
    tenant: Tenant = None,
    limit: Annotated[int, Option(min=1, max=1000)] = 20,
    json: Json = False,
) -> None:
    """List recent runs."""
    from goalward.cli import inspecting
    from goalward.cli.common import read_filters

    inspecting.runs(read_filters(agent, "waiting" if waiting else state, tag, since, before, tenant), limit, json)


@app.command()
def trace(
    run: RunId, json: Json = False, follow: Annotated[bool, Option("--follow", help="Wait for the end.")] = False
) -> None:
    """Show what a run did and why."""
    from goalward.cli import inspecting

    inspecting.trace(run, json, follow)


@app.command()
def facts(
    agent: Annotated[str | None, Option(help="Only this agent's, or this scope's.")] = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """List the facts that agents have saved."""
    from goalward.cli import inspecting

    inspecting.facts(agent, tenant, json)


_add(*answer_commands.COMMANDS)


@app.command()
def cockpit(
    target: Target = None,
    task_queue: TaskQueue = "goalward",
    port: Port = 8787,
    host: Annotated[str, Option(help="The address to bind. On any other than this, it needs a token.")] = "127.0.0.1",
) -> None:
    """Start the cockpit alone, for workers that run elsewhere."""
    from goalward.cli import serving

    serving.cockpit(target, task_queue, host, port)


@app.command()
def export(
    runs: Annotated[list[str] | None, Argument(metavar="RUN...")] = None,
    *,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    conversation: Annotated[str | None, Option(metavar="AGENT/ID", help="Each turn of this conversation.")] = None,
) -> None:
    """Write runs as a static site that opens from disk."""
    from goalward.cli import inspecting

    inspecting.export(runs or [], conversation, out)


@app.command()
def plan(
    agent: AgentName,
    app: App = None,
    goal: Goal = None,
    without: Annotated[list[str] | None, Option(metavar="ACTION", help="What if this fails? Repeatable.")] = None,
    why_not: Annotated[str | None, Option(metavar="ACTION", help="Why is this not in the plan?")] = None,
    format: Annotated[Literal["text", "mermaid", "json"], Option()] = "text",
) -> None:
    """Show an agent's plan, its cost and its assumptions. Needs no server or model."""
    from goalward.cli import planning

    raise typer.Exit(planning.plan(agent, app, goal, without or [], why_not, format))


@app.command()
def check(
    target: Target = None,
    strict: Annotated[bool, Option("--strict", help="Also fail on useless actions and unapproved effects.")] = False,
    json: Json = False,
) -> None:
    """Find goals that cannot be reached and other faults of a definition, for CI."""
    from goalward.cli import planning

    raise typer.Exit(planning.check(target, json, strict))


_add(
    across_runs.replay,
    eval_commands.eval,
    eval_commands.cases,
    across_runs.stats,
    across_runs.erase,
    limit_command.limit,
    mcp_command.mcp,
)
app.add_typer(schedule_commands.app, name="schedule")
