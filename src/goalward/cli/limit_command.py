"""`goalward limit`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from goalward.cli.flags import Json

if TYPE_CHECKING:
    from goalward.store.accounts import TenantLimit


def limit(
    tenant: Annotated[str | None, Argument(metavar="[TENANT]", help="Leave it out to show all.")] = None,
    usd: Annotated[float | None, Option(help="The most that its model calls may cost in each period.")] = None,
    per: Annotated[
        Literal["day", "week", "month", "total"] | None, Option(help="The period, in UTC. At first, a month.")
    ] = None,
    calls_at_once: Annotated[int | None, Option(help="How many of its model calls may be under way.")] = None,
    remove: Annotated[bool, Option("--remove", help="Lift the limits that this command does not give.")] = False,
    json: Json = False,
) -> None:
    """Set a tenant's limits, and keep those that are not given. With no amounts, show use against each limit."""
    from goalward.cli.common import begin, out, print_json, print_table, wait_for
    from goalward.client.client import Client
    from goalward.client.connection import connect
    from goalward.core.errors import GoalwardError

    async def go() -> list["TenantLimit"]:
        client = Client(await connect(offline=True))
        if (usd, per, calls_at_once, remove) == (None, None, None, False):
            return await client.limits(tenant)
        if tenant is None:
            raise GoalwardError("Name the tenant whose limits are to change, as in: goalward limit acme --usd 50")
        (old,) = await client.limits(tenant)
        cap = old.usd if usd is None and not remove else usd
        at_once = old.calls_at_once if calls_at_once is None and not remove else calls_at_once
        return [await client.set_limit(tenant, usd=cap, per=per or old.per, calls_at_once=at_once)]

    begin()
    found = wait_for(go())
    if json:
        print_json(found)
    elif found:
        print_table(["TENANT", "SPENT", "CAP", "PER", "RESETS (UTC)", "RESERVED", "CALLS NOW"], list(map(_row, found)))
    else:
        out.print("No tenant has a limit, or has called a model.")


def _row(one: "TenantLimit") -> list[str]:
    from goalward.core.text.display import dollars

    cap, resets = (
        "none" if one.usd is None else dollars(one.usd),
        str(one.resets_at.date()) if one.resets_at else "never",
    )
    calls = f"{one.calls_under_way} of {one.calls_at_once}" if one.calls_at_once else str(one.calls_under_way)
    return [one.tenant, dollars(one.spent_usd), cap, one.per, resets, dollars(one.reserved_usd), calls]
