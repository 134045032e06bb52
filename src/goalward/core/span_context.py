"""Reads and sets OpenTelemetry's current span, as a W3C `traceparent`. Nothing here exports anything."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.context import Context


def current_traceparent() -> str | None:
    """Return the span that this code runs in, if any. A program that has not loaded OpenTelemetry is in none."""
    return traceparent_of(None) if "opentelemetry.trace" in sys.modules else None


def traceparent_of(context: "Context | None") -> str | None:
    """Return the span in a context, which by default is the current one."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, context)
    return carrier.get("traceparent")


def context_of(traceparent: str | None) -> "Context":
    """Return a context in which new spans are children of this one. With None, each begins a trace."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})


@contextlib.contextmanager
def inside_span(traceparent: str | None) -> Iterator[None]:
    """Make the spans that start in this block children of the given one. With None, change nothing."""
    if traceparent is None:
        yield
        return
    from opentelemetry import context, trace

    token = context.attach(trace.set_span_in_context(trace.get_current_span(context_of(traceparent))))
    try:
        yield
    finally:
        context.detach(token)
