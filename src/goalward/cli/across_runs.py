"""The flags of the commands that work across runs: replay, stats and erase."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from goalward.cli.flags import App, Before, Ended, Json, OfAgent, OfConversation, Since, Tag, Tenant


def replay(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[RUN...]", help="Ids, or files or folders of saved runs; else all that match."),
    ] = None,
    app: App = None,
    conversation: OfConversation = None,
    agent: OfAgent = None,
    state: Ended = None,
    tag: Tag = None,
    since: Since = None,
    before: Before = None,
    tenant: Tenant = None,
    limit: Annotated[int | None, Option(min=1, help="Only this many of the matches, the newest.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="REGEX", help="Text that may differ. Repeatable.")] = None,
    recorded: Annotated[
        list[str] | None, Option(metavar="ACTION", help="Take its recorded output, and do not run it. Repeatable.")
    ] = None,
    allow_io: Annotated[
        list[str] | None, Option(metavar="ACTION", help="Let it do its own I/O, for real. Repeatable.")
    ] = None,
    live: Annotated[bool, Option("--live", help="Send changed prompts to the real model, and carry on.")] = False,
    budget: Annotated[float | None, Option(metavar="USD", help="With --live: the most to spend in all.")] = None,
    judge: Annotated[
        str | None, Option(metavar="FILE:FUNCTION", help="With --live: scores the old trace against the new.")
    ] = None,
    save: Annotated[Path | None, Option(metavar="DIR", help="Write each run there, as a file for tests.")] = None,
    json: Json = False,
) -> None:
    """Run today's code on recorded runs, and show where it differs. No side effect runs. Exits 1 if any differs."""
    from goalward.cli import replay_command
    from goalward.cli.common import read_filters

    chosen = {"conversation": conversation, **read_filters(agent, state, tag, since, before, tenant), "limit": limit}
    how = {
        "ignore": ignore or (),
        "recorded": recorded or (),
        "allow_io": allow_io or (),
        "live": live,
        "budget_usd": budget,
        "save": save,
    }
    raise typer.Exit(replay_command.replay(runs or [], app, judge, json, {**chosen, **how}))


def stats(
    agent: OfAgent = None,
    state: Ended = None,
    tag: Tag = None,
    since: Since = None,
    before: Before = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Show counts, failures, times and spend, by agent, action, tool and model."""
    # Most of this command's time goes to imports, and a third of that to looking for garbage among them.
    gc.disable()
    atexit.register(gc.freeze)
    from goalward.cli import stats_command
    from goalward.cli.common import read_filters

    stats_command.stats(read_filters(agent, state, tag, since, before, tenant), json)


def erase(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN...]", help="Ids; else choose by the flags.")] = None,
    conversation: OfConversation = None,
    agent: OfAgent = None,
    state: Ended = None,
    tag: Tag = None,
    since: Since = None,
    before: Before = None,
    tenant: Tenant = None,
    facts: Annotated[list[str] | None, Option(metavar="SCOPE", help="This scope's saved facts. Repeatable.")] = None,
    skip_open: Annotated[bool, Option("--skip-open", help="Leave open runs alone, in place of refusing.")] = False,
    rewrite: Annotated[
        bool | None, Option(help="Write the database's files anew, while writers wait; by default, for SQLite alone.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    json: Json = False,
) -> None:
    """Delete runs for good, from Temporal and the store. It lists what will go, and asks first."""
    from goalward.cli import erase_command
    from goalward.cli.common import read_filters

    filters = read_filters(agent, state, tag, since, before, tenant)
    erase_command.erase(runs or [], conversation, filters, facts or [], skip_open, rewrite, yes, json)
