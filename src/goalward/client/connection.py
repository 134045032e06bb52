"""Connects to Temporal and the store."""

import asyncio
import functools
import logging
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from temporalio import client as temporal
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import GrpcCompression, PayloadLimitsConfig, RPCError

from goalward._sdk.converter import data_converter
from goalward.authoring.definition.loading import load_object
from goalward.client.devserver import embedded
from goalward.client.temporal_config import temporal_config
from goalward.core.errors import GoalwardError
from goalward.core.limits import MIB
from goalward.core.retry_loop import retry
from goalward.core.secrets import scrub
from goalward.core.settings import Settings
from goalward.core.text.display import choices, one_line
from goalward.store.accounts import Accounts
from goalward.store.archive import Archive
from goalward.store.large_values import LargeValues
from goalward.store.payloads import Owner, load_payload, save_payload
from goalward.store.run_ids import RunIds
from goalward.store.scratch import Scratch
from goalward.store.store import Store
from goalward.store.turns import Turns

logger = logging.getLogger("goalward")
_LOG_LEVELS = ("off", "error", "warn", "info", "debug")
_first_used_in: dict[Runtime, int] = {}
"""For each default runtime of the SDK, the process whose threads it runs on."""


class Unreachable(GoalwardError):
    """Temporal does not answer."""


@dataclass(frozen=True)
class Connection:
    """What a client or a worker needs in order to reach runs."""

    temporal: temporal.Client
    settings: Settings
    store: Store
    archive: Archive
    is_embedded: bool
    online: bool = True
    """False when only the archive can be read."""

    @property
    def codec(self) -> PayloadCodec | None:
        return self.temporal.data_converter.payload_codec

    @property
    def ids(self) -> RunIds:
        return RunIds(self.store, self.temporal.namespace)

    @property
    def accounts(self) -> Accounts:
        return Accounts(self.store, self.temporal.namespace)

    @property
    def values(self) -> LargeValues:
        return LargeValues(self.store, self.codec)

    def values_of(self, run: str) -> LargeValues:
        """Return the `values` to store with: what they store is kept until this run is erased."""
        return LargeValues(self.store, self.codec, Owner(self.temporal.namespace, run))

    @property
    def scratch(self) -> Scratch:
        return Scratch(self.store, self.codec)

    def turns(self, conversation: str) -> Turns:
        return Turns(self.store, self.codec, self.temporal.namespace, conversation)

    @property
    def address(self) -> str:
        return self.temporal.service_client.config.target_host

    @property
    def ui_url(self) -> str | None:
        local = f"http://localhost:{self.settings.server_port + embedded.UI_PORT_OFFSET}"
        return (self.settings.ui_url or "").rstrip("/") or (local if self.is_embedded else None)

    def ui_url_of(self, run: str) -> str | None:
        return (
            self.ui_url
            and f"{self.ui_url}/namespaces/{quote(self.temporal.namespace, safe='')}/workflows/{quote(run, safe='')}"
        )


async def connect(
    client: temporal.Client | None = None,
    codec: PayloadCodec | None = None,
    *,
    wait: bool = False,
    offline_ok: bool = False,
    offline: bool = False,
    settings: Settings | None = None,
    runtime: Runtime | None = None,
) -> Connection:
    """Connect to `client`'s server, else to the configured one, else to the embedded one, which starts if need be.

    Where Temporal does not answer, `wait` waits for it, and `offline_ok` gives a connection to the archive alone.
    Without either, that raises Unreachable. `offline` gives such a connection without trying.
    """
    if client is None and runtime is None:
        _refuse_inherited_runtime()
    settings = settings or Settings.load()
    store = Store.from_settings(settings)
    codec = codec or configured_codec(settings)
    if client is not None:
        own = client.config()
        own["data_converter"] = _converter(client.data_converter, store, codec)
        return Connection(temporal.Client(**own), settings, store, Archive(store, client.namespace), is_embedded=False)
    config = temporal_config()
    config["runtime"] = runtime
    is_embedded = not config.get("target_host")
    if is_embedded and not offline:
        await asyncio.to_thread(embedded.attach, settings.server_port, settings.home)
    if is_embedded:
        config["target_host"] = f"127.0.0.1:{settings.server_port}"
    config["data_converter"] = _converter(DataConverter.default, store, codec)
    if config["target_host"].startswith(("127.", "localhost:", "[::1]:")):
        config.setdefault("grpc_compression", GrpcCompression.NONE)  # It costs a tenth of a run's CPU.
    config["payload_limits"] = PayloadLimitsConfig(memo_warn_size=MIB)
    try:
        connected, online = await _reach(config | {"lazy": offline}, wait), not offline
    except (RuntimeError, ValueError) as error:
        problem = _problem(config, error)
        if isinstance(error, ValueError) or not offline_ok:
            raise Unreachable(f"{problem}. Start it, or unset TEMPORAL_ADDRESS to use the embedded server.") from None
        logger.warning("%s; reading the archive alone.", problem)
        connected, online = await temporal.Client.connect(**config, lazy=True), False
    return Connection(connected, settings, store, Archive(store, connected.namespace), is_embedded, online)


async def describe_namespace(connection: Connection) -> None:
    """Raise RPCError unless the connection's namespace answers within 5 s."""
    request = DescribeNamespaceRequest(namespace=connection.temporal.namespace)
    await connection.temporal.workflow_service.describe_namespace(request, timeout=timedelta(seconds=5))


async def namespace_problem(connection: Connection) -> RPCError | None:
    """Return what `describe_namespace` raises, or None."""
    try:
        await describe_namespace(connection)
    except RPCError as error:
        return error
    return None


def logging_runtime(level: str) -> Runtime:
    """Return a runtime whose core writes its log from this level, or with "off" not at all."""
    if level.lower() not in _LOG_LEVELS:
        raise GoalwardError(f'The SDK has no log level "{level}". {choices(level, _LOG_LEVELS, "levels")}')
    levels = TelemetryFilter(core_level=level.upper(), other_level="OFF" if level.lower() == "off" else "ERROR")
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(levels)))


def _refuse_inherited_runtime() -> None:
    """Refuse to connect in a process that was forked after its parent had connected.

    The parent's runtime has no threads here, so a call on it would hang. A new runtime is no cure: it shares native
    state with the threads that are gone, and now and then it stalls or crashes the process.
    """
    if _first_used_in.setdefault(Runtime.default(), os.getpid()) != os.getpid():
        raise GoalwardError(
            "This process was forked after its parent had used Goalward, and Temporal's SDK does not survive a fork. "
            "Make the first run or Client after the fork (with gunicorn's --preload, in a post_fork hook), "
            'or start processes with multiprocessing.get_context("spawn").'
        )


def configured_codec(settings: Settings) -> PayloadCodec | None:
    codec = load_object(settings.codec) if settings.codec else None
    if not isinstance(codec, PayloadCodec | None):
        raise GoalwardError(f"GOALWARD_CODEC must name a PayloadCodec instance, and {settings.codec} is none.")
    return codec


async def _reach(config: dict[str, Any], wait: bool) -> temporal.Client:
    return await retry(
        lambda: temporal.Client.connect(**config),
        lambda error: wait and isinstance(error, RuntimeError),
        on_first_pause=lambda error: logger.warning("%s; waiting for it.", _problem(config, error)),
    )


def _problem(config: dict[str, Any], error: Exception) -> str:
    cause = "connection refused" if "refused" in str(error).lower() else one_line(scrub(str(error)))
    return f"Temporal does not answer at {config['target_host']} ({cause})"


def _converter(base: DataConverter, store: Store, codec: PayloadCodec | None) -> DataConverter:
    async def save(payload: Payload, namespace: str, workflow: str) -> str:
        return await save_payload(store, payload, Owner(namespace, workflow))

    return data_converter(base, codec, save, functools.partial(load_payload, store))
