"""What every route needs."""

import asyncio
from datetime import timedelta
from typing import Annotated, Any

from fastapi import Depends, Query, Response
from pydantic_core import to_json
from temporalio.service import RPCError

from goalward.client.connection import Unreachable
from goalward.client.raw_history import PASSING
from goalward.protocol.tenants import TENANT_PATTERN
from goalward.serving.cockpit.permissions import Viewer, Visitor
from goalward.serving.cockpit.request_bodies import MAX_ID

Id = Annotated[str, Query(min_length=1, max_length=MAX_ID)]
Tenant = Annotated[str | None, Query(pattern=f"^{TENANT_PATTERN}$")]


def _filtered(visitor: Viewer, tenant: Tenant = None) -> Visitor:
    return visitor.only_of(tenant)


Filtered = Annotated[Visitor, Depends(_filtered)]
"""The visitor of a route that lists things, narrowed to the parameter `tenant`."""


def as_json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, media_type="application/json")


async def reach(visitor: Visitor) -> None:
    """Raise Unreachable if Temporal does not answer a health check in three tries.

    This fails sooner than the client's other calls, which retry for many seconds before they say that Temporal is down.
    """
    for pause in (0, 0.1, 0.3):  # One call can fail on a connection that a healthy server is renewing.
        await asyncio.sleep(pause)
        try:
            await visitor.connection.temporal.service_client.check_health(retry=False, timeout=timedelta(seconds=3))
            return
        except (RPCError, RuntimeError) as error:
            if isinstance(error, RPCError) and error.status not in PASSING:
                return
    raise Unreachable(f"Temporal does not answer at {visitor.connection.address}.")
