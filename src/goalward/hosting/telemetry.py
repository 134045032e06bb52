"""OpenTelemetry, off unless the standard variables name a collector.

A run's spans are made from its trace when it ends. So they are whole however many workers crashed on
the way, and replay cannot repeat them. Their ids are known from the run's start: see `protocol/span_ids.py`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.core.errors import GoalwardError
from goalward.core.settings import export_dotenv
from goalward.core.span_context import context_of, traceparent_of

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricExporter
    from opentelemetry.sdk.trace.export import SpanExporter


class Telemetry:
    """Exports the spans and metrics of the runs that end on one worker."""

    def __init__(self, connection: Connection, spans: "SpanExporter | None", metrics: "MetricExporter | None") -> None:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from goalward.observe.chosen_ids import ChosenIds
        from goalward.observe.spans import SpanWriter

        named = "OTEL_SERVICE_NAME" in os.environ or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        resource = Resource.create({} if named else {"service.name": "goalward"})
        # Providers of our own: the global ones belong to the application.
        ids = ChosenIds()
        self._tracing = TracerProvider(resource=resource, shutdown_on_exit=False, id_generator=ids)
        self.exports_spans = spans is not None
        if spans:
            self._tracing.add_span_processor(
                BatchSpanProcessor(spans, max_queue_size=65_536, schedule_delay_millis=200)
            )
        readers = [PeriodicExportingMetricReader(metrics)] if metrics else []
        self._metering = MeterProvider(readers, resource, shutdown_on_exit=False)
        content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
        with_content = content in ("true", "span_only", "span_and_event")
        self._writer = SpanWriter(
            self._tracing.get_tracer("goalward"), ids, self._metering.get_meter("goalward"), with_content
        )
        self._connection = connection
        # It has the same sampler and exports nothing. Its spans only supply ids, and the decision to sample them.
        self._id_tracer = TracerProvider(self._tracing.sampler, resource, shutdown_on_exit=False).get_tracer("goalward")

    def new_run_span(self, agent: str, caller: str | None) -> str:
        """Return the `traceparent` under which a run that starts now will be exported when it has ended."""
        from opentelemetry.trace import set_span_in_context

        span = self._id_tracer.start_span(f"invoke_agent {agent}", context_of(caller))
        span.end()
        traceparent = traceparent_of(set_span_in_context(span))
        assert traceparent is not None
        return traceparent

    async def export(self, run: str, execution: str) -> None:
        follower = Follower(self._connection, run, execution)
        await follower.catch_up(wait=True)
        if not (follower.reader.resumed and follower.reader.resumed.depth):  # A sub-run is part of its parent's trace.
            self._writer.write(await follower.trace())

    def close(self) -> None:
        self._tracing.shutdown()
        self._metering.shutdown()


def telemetry_from_environment(connection: Connection) -> Telemetry | None:
    export_dotenv("OTEL_")
    traces, metrics = _wanted("TRACES"), _wanted("METRICS")
    if not (traces or metrics):
        return None
    return Telemetry(connection, _exporter(traces, "trace", "Span"), _exporter(metrics, "metric", "Metric"))


def _wanted(signal: str) -> str | None:
    """Return the protocol in which to export "TRACES" or "METRICS", or None if they are not wanted."""
    env = {name: value.strip().lower() for name, value in os.environ.items() if name.startswith("OTEL_")}
    exporter = env.get(f"OTEL_{signal}_EXPORTER")
    endpoint = env.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    if env.get("OTEL_SDK_DISABLED") == "true" or "otlp" not in (exporter or ("otlp" if endpoint else "")).split(","):
        return None
    return env.get(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"


def _exporter(protocol: str | None, module: str, kind: str) -> Any:
    if protocol is None:
        return None
    transport = "grpc" if protocol == "grpc" else "http"
    try:
        return getattr(
            import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}_exporter"),
            f"OTLP{kind}Exporter",
        )()
    except ImportError:
        raise GoalwardError("OTLP over gRPC needs: pip install opentelemetry-exporter-otlp-proto-grpc") from None
