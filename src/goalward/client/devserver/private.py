"""A Temporal server that only one task uses, and that ends with it."""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import Runtime
from temporalio.service import GrpcCompression, RPCError

from goalward.client.devserver.embedded import free_port, server_command
from goalward.core import launcher
from goalward.core.errors import GoalwardError
from goalward.core.retry_loop import retry
from goalward.core.text.display import one_line

_START_SECONDS = 60


@contextlib.asynccontextmanager
async def private_server(folder: Path, runtime: Runtime) -> AsyncIterator[Client]:
    """Yield a client of a new server on loopback, whose files are in `folder`."""
    port, log = free_port(), folder / "temporal.log"
    command = await asyncio.to_thread(server_command, port, folder / "temporal.db", ui=False, is_temporary=True)
    with log.open("wb") as output:
        start = functools.partial(subprocess.Popen, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        server = start([sys.executable, *launcher.arguments(*command)], start_new_session=True)

    async def connect() -> Client:
        client = await Client.connect(f"127.0.0.1:{port}", runtime=runtime, grpc_compression=GrpcCompression.NONE)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        return client

    try:
        try:
            async with asyncio.timeout(_START_SECONDS):
                client = await retry(connect, lambda _: server.poll() is None, longest_pause=0.1)
        except (RuntimeError, RPCError, TimeoutError):
            said = one_line(" ".join(log.read_text(errors="replace").splitlines()[-2:]), 400)
            raise GoalwardError(f"A private Temporal server did not start: {said}") from None
        yield client
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # What it has committed outlives this.
        server.wait()
