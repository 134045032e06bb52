"""Lets the replays of all tests share the session's server, in place of starting one each."""

import contextlib

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

_NAMESPACE = "replays"
"""A replay has the id of the run that it plays, so it cannot be in that run's namespace."""


@contextlib.asynccontextmanager
async def shared_server(address, folder, runtime):
    """Takes the place of `private_server`."""
    client = await Client.connect(address, namespace=_NAMESPACE, runtime=runtime)
    request = RegisterNamespaceRequest(namespace=_NAMESPACE, workflow_execution_retention_period={"seconds": 86400})
    try:
        await client.workflow_service.register_namespace(request)
    except RPCError as error:
        assert error.status == RPCStatusCode.ALREADY_EXISTS, error
    yield client
