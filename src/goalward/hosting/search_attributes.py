"""The search attributes by which Temporal UI filters runs."""

import contextlib
import logging

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.connection import Connection
from goalward.records.status import SEARCH_ATTRIBUTES

logger = logging.getLogger("goalward")


async def register_search_attributes(connection: Connection) -> bool:
    """Add the attributes if they are missing, and return whether runs can use them. Only a query proves that."""
    client = connection.temporal
    keywords = dict.fromkeys(SEARCH_ATTRIBUTES, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
    for tries_left in (1, 0):
        try:
            await client.count_workflows(" AND ".join(f'{name} = "-"' for name in SEARCH_ATTRIBUTES))
            return True
        except RPCError as error:
            if not tries_left or error.status != RPCStatusCode.INVALID_ARGUMENT:
                break
        with contextlib.suppress(RPCError):
            request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keywords)
            await client.operator_service.add_search_attributes(request)
    logger.info(
        "This namespace lacks the search attributes %s, so runs go without them.",
        ", ".join(SEARCH_ATTRIBUTES),
    )
    return False
