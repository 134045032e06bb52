"""The commands under `goalward schedule`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer
from typer import Argument, Option

from goalward.cli.flags import AgentName, App, AsTenant, Json, Options, TaskQueue, Tenant

if TYPE_CHECKING:
    from goalward.client.client import Client
    from goalward.client.schedules import ScheduleSummary

T = TypeVar("T")
ScheduleId = Annotated[str, Argument(metavar="ID", help="The schedule's id.")]

app = typer.Typer(help="Start runs at set times.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def add(
    id: ScheduleId,
    agent: AgentName,
    cron: Annotated[str, Option(help='When, such as "30 6 * * MON" or "@every 10m".')],
    timezone: Annotated[str, Option(help="Where those times hold, such as Europe/Berlin.")] = "UTC",
    app: App = None,
    input: Annotated[str | None, Option(metavar="JSON|@FILE|-", help="The input of each run.")] = None,
    options: Options = None,
    overlap: Annotated[Literal["allow", "wait", "skip"], Option(help="If the last run is still open.")] = "allow",
    task_queue: TaskQueue = "goalward",
    tenant: AsTenant = None,
) -> None:
    """Check an agent's input and the times, and make a schedule."""
    from goalward.authoring.definition.loading import find_agent
    from goalward.cli.common import read_json
    from goalward.cli.running import read_options

    async def make(client: "Client") -> "ScheduleSummary":
        value, chosen = None if input is None else read_json(input, "--input"), read_options(options, tenant)
        made = await client.schedule(
            find_agent(agent, app), value, id=id, cron=cron, timezone=timezone, overlap=overlap, **chosen
        )
        return await made.describe()

    _show([_with_client(make, task_queue)])


@app.command("list")
def list_all(tenant: Tenant = None, json: Json = False) -> None:
    """List the schedules, with their next and last firings."""
    from goalward.cli.common import print_json

    found = _with_client(lambda client: (client if tenant is None else client.for_tenant(tenant)).schedules())
    (print_json if json else _show)(found)


@app.command()
def pause(id: ScheduleId) -> None:
    """Start no runs until it is resumed."""
    _with_client(lambda client: client.get_schedule(id).pause())
    print(f"{id}: paused")


@app.command()
def resume(id: ScheduleId) -> None:
    """Start runs again, from the next firing on."""
    _with_client(lambda client: client.get_schedule(id).resume())
    print(f"{id}: resumed")


@app.command()
def remove(id: ScheduleId) -> None:
    """Delete a schedule. The runs that it has started go on."""
    _with_client(lambda client: client.get_schedule(id).remove())
    print(f"{id}: removed")


def _with_client(work: Callable[["Client"], Awaitable[T]], task_queue: str = "goalward") -> T:
    from goalward.cli.common import begin, wait_for
    from goalward.client.client import Client

    async def connected() -> T:
        return await work(await Client.connect(task_queue=task_queue))

    begin()
    return wait_for(connected())


def _show(schedules: list["ScheduleSummary"]) -> None:
    from zoneinfo import ZoneInfo

    from goalward.cli.common import out, print_table

    def row(one: "ScheduleSummary") -> list[str]:
        next_at = f"{one.next_at.astimezone(ZoneInfo(one.timezone)):%Y-%m-%d %H:%M:%S}" if one.next_at else "never"
        when = [one.cron, one.timezone, "paused" if one.is_paused else next_at]
        return [one.id, one.agent, *when, one.last_run or "", str(one.missed)]

    if schedules:
        print_table(["SCHEDULE", "AGENT", "CRON", "TIME ZONE", "NEXT", "LAST RUN", "MISSED"], list(map(row, schedules)))
    else:
        out.print("No schedules. `goalward schedule add` makes one.")
