"""`goalward eval` and `goalward cases`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from goalward.cli.flags import App, Before, Ended, Json, OfConversation, Since, Tag, Tenant

if TYPE_CHECKING:
    from goalward.authoring.definition.agent_definition import AgentDefinition
    from goalward.evals import Report, Variant

TheAgent = Annotated[str | None, Option("--agent", metavar="NAME", help="Needed if the app has several.")]


def eval(
    cases: Annotated[Path, Argument(metavar="CASES", help="A file of JSON Lines, or of CSV.")],
    app: App = None,
    agent: TheAgent = None,
    scorer: Annotated[list[str] | None, Option(metavar="FILE:NAME", help="Your own. Repeatable.")] = None,
    variant: Annotated[
        list[str] | None, Option(metavar="NAME=OPTIONS", help="Run options as JSON, or an app's file. Repeatable.")
    ] = None,
    repeat: Annotated[int, Option(min=1, help="Tries at each case.")] = 1,
    min_score: Annotated[float | None, Option(help="Fail below this score.")] = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="An earlier --json. Fail on a real drop.")] = None,
    budget: Annotated[float | None, Option(metavar="USD", help="The most to spend in all.")] = None,
    judge_model: Annotated[str | None, Option(metavar="MODEL", help="Judges by a case's rubric.")] = None,
    allow_io: Annotated[list[str] | None, Option(metavar="ACTION", help="Let it do its own I/O. Repeatable.")] = None,
    at_once: Annotated[int, Option(min=1, help="Tries under way at a time.")] = 16,
    timeout: Annotated[float, Option(metavar="SECONDS", help="After this, a try is an error.")] = 600,
    fresh: Annotated[bool, Option("--fresh", help="Do not go on with an interrupted evaluation.")] = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, Option(metavar="DIR", help="Write a page, with each trace.")] = None,
    json: Json = False,
) -> None:
    """Score an agent on cases, with no side effect. Exits 1 on an error, a low score or a drop."""
    from rich.progress import MofNCompleteColumn, Progress

    from goalward.authoring.definition.loading import load_object
    from goalward.cli.common import begin, err, out, print_json, styled, wait_for
    from goalward.core.errors import GoalwardError
    from goalward.evals import evaluate
    from goalward.evals.eval_formats import PAGE_TITLE, as_junit, as_text

    begin()
    with _writing():
        for folder in filter(None, [junit and junit.parent, html]):
            folder.mkdir(parents=True, exist_ok=True)
        if html and (page := html / "index.html").exists() and PAGE_TITLE.encode() not in page.read_bytes():
            raise GoalwardError(f"{page} is no evaluation's, and would be replaced. Name another folder.")
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=err, transient=True)
    with contextlib.redirect_stdout(sys.stderr), bar if err.is_terminal else contextlib.nullcontext():
        chosen, task = _the_agent(app, agent), bar.add_task("Evaluating", total=None)
        evaluating = evaluate(
            chosen,
            cases,
            scorers=[load_object(name) for name in scorer or ()],
            variants=_variants(variant or [], chosen),
            repeat=repeat,
            min_score=min_score,
            baseline=baseline,
            budget_usd=budget,
            judge_model=judge_model,
            allow_io=allow_io or (),
            at_once=at_once,
            timeout=timeout,
            fresh=fresh,
            on_start=lambda total: bar.update(task, total=total),
            on_trial=lambda _: bar.advance(task),
        )
        report = wait_for(evaluating)
    if json:
        print_json(report)
    (err if json else out).print(styled(as_text(report)), soft_wrap=True)
    with _writing():
        if junit:
            junit.write_bytes(as_junit(report))
        if html:
            _write_page(report, html)
    raise typer.Exit(bool(report.failures))


def cases(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN...]", help="Ids; else all that match.")] = None,
    app: App = None,
    agent: TheAgent = None,
    conversation: OfConversation = None,
    state: Ended = None,
    tag: Tag = None,
    since: Since = None,
    before: Before = None,
    tenant: Tenant = None,
    limit: Annotated[int | None, Option(min=1, help="Only this many of the matches, the newest.")] = None,
    recorded: Annotated[list[str] | None, Option(metavar="ACTION", help="Keep its output too. Repeatable.")] = None,
) -> None:
    """Print runs as cases for `goalward eval`, with their tools' results and people's answers."""
    from goalward.cli.common import begin, read_filters, wait_for
    from goalward.client.choosing import Choice
    from goalward.client.client import Client
    from goalward.client.connection import connect
    from goalward.core.errors import GoalwardError
    from goalward.evals import cases_from_runs
    from goalward.replay.chosen_runs import choose_runs
    from goalward.store.run_entries import run_filter

    begin()
    with contextlib.redirect_stdout(sys.stderr):
        chosen = _the_agent(app, agent)
    choice = Choice.of(runs or [], conversation, run_filter(**read_filters(None, state, tag, since, before, tenant)))

    async def read() -> list[Any]:
        client = Client(await connect(offline_ok=True))
        found = await choose_runs(client.connection, choice, {chosen.name: chosen}, limit)
        return [await client.get_run(one.id).trace() for one in found]

    traces = wait_for(read())
    if other := next((trace for trace in traces if trace.is_open or trace.agent != chosen.name), None):
        raise GoalwardError(f"{other.run} is no ended run of {chosen.name}.")
    for case in cases_from_runs(chosen, traces, recorded=recorded or ()):
        print(case.model_dump_json(exclude_unset=True, ensure_ascii=not sys.stdout.isatty()))


def _the_agent(app: str | None, name: str | None) -> "AgentDefinition":
    from goalward.authoring.definition.loading import find_agent, load_agents
    from goalward.core.errors import GoalwardError

    if name is None and len(agents := load_agents(app)) > 1:
        raise GoalwardError(f"Say which agent, by --app and --agent: {', '.join(one.name for one in agents)}.")
    return find_agent(name, app) if name else agents[0]


def _variants(given: list[str], agent: "AgentDefinition") -> dict[str, "Variant"]:
    from goalward.authoring.definition.loading import find_agent
    from goalward.cli.running import read_options
    from goalward.core.errors import GoalwardError
    from goalward.evals import Variant

    variants = {}
    for name, has_value, value in (one.partition("=") for one in given):
        if not (name and has_value) or name in variants:
            raise GoalwardError("Each --variant is NAME={...} or NAME=FILE, with a name of its own.")
        is_options = not value.strip() or value.lstrip()[0] in "{@"
        variants[name] = Variant(read_options(value)) if is_options else Variant(agent=find_agent(agent.name, value))
    return variants


def _write_page(report: "Report", folder: Path) -> None:
    from urllib.parse import quote

    from goalward.evals.eval_formats import as_page
    from goalward.serving.cockpit.site import write_site

    trials = [trial for variant in report.variants for case in variant.cases for trial in case.trials]
    if traces := [trace for trial in trials for trace in trial.traces]:
        write_site(traces, folder / "traces")
    page = as_page(report, lambda run: f"traces/index.html#run={quote(run, safe='')}")
    (folder / "index.html").write_text(page, encoding="utf-8")


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    from goalward.core.errors import GoalwardError

    try:
        yield
    except OSError as error:
        raise GoalwardError(f"Cannot write to {error.filename}: {error.strerror}.") from None
