"""The search attributes by which Temporal UI filters runs."""

import asyncio
import contextlib
import logging

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from goalward.protocol.status import SEARCH_ATTRIBUTES

logger = logging.getLogger("goalward")

_LONGEST_PAUSE = 300


async def has_search_attributes(client: Client) -> bool:
    """Return whether runs can use the attributes, and ask for them if they are missing. Only a query proves them."""
    try:
        await client.count_workflows(" AND ".join(f'{name} = "-"' for name in SEARCH_ATTRIBUTES))
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            keywords = dict.fromkeys(SEARCH_ATTRIBUTES, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
            with contextlib.suppress(RPCError):  # This worker may not add them, or another one just has.
                request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keywords)
                await client.operator_service.add_search_attributes(request)
        return False
    return True


async def await_search_attributes(client: Client) -> None:
    """Look for the attributes until they are there.

    A server takes some seconds to serve new attributes, and an operator may add them at any time.
    """
    pause, has_said = 0.25, False
    while not await has_search_attributes(client):
        if pause > 10 and not has_said:
            logger.info(
                "This namespace lacks the search attributes %s, so runs go without them.", ", ".join(SEARCH_ATTRIBUTES)
            )
            has_said = True
        await asyncio.sleep(pause)
        pause = min(pause * 1.25, _LONGEST_PAUSE)
