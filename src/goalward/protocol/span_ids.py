"""The ids of a run's OpenTelemetry spans, each written as a W3C `traceparent`.

A run's spans are exported when it ends, but the spans that users make inside its actions and tools need their parent's
id at once. So the run's own id is drawn at its start, and the workflow and the exporter both derive the rest from it.
"""

import contextlib
import json
import re
from collections.abc import Mapping

from temporalio.api.common.v1 import Payload

from goalward.protocol.record import digest
from goalward.protocol.tool_work import ScreenWork, ToolWork
from goalward.protocol.work import AnyWork, BodyWork, ModelWork

_TEMPORAL_HEADER = "_tracer-data"
"""Where the SDK's own `TracingInterceptor` puts the caller's context."""


def valid_traceparent(value: object) -> str | None:
    """Return the value if it is a `traceparent`. Anything else is ignored, as W3C's Trace Context asks."""
    pattern = r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    return value if isinstance(value, str) and re.fullmatch(pattern, value) else None


def caller_span(memo: Payload | None, headers: Mapping[str, Payload]) -> str | None:
    """Return the span that started a run: the one in Goalward's memo, or else the one in Temporal's header."""
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        if memo is not None:
            return valid_traceparent(json.loads(memo.data))
        if _TEMPORAL_HEADER in headers:
            return valid_traceparent(json.loads(headers[_TEMPORAL_HEADER].data).get("traceparent"))
    return None


def step_span(run_span: str, step: int, item: int | None) -> str:
    """Return the span of a step, or of one item of its list."""
    return _derived(run_span, "step", step, item)


def call_span(run_span: str, kind: str, ref: str) -> str:
    """Return the span of a call, whose `kind` is "model" or "tool"."""
    return _derived(run_span, kind, ref)


def span_around(run_span: str, work: AnyWork) -> str:
    """Return the span inside which an activity does its work."""
    match work:
        case BodyWork():
            return step_span(run_span, work.step, work.item)
        case ScreenWork():
            return step_span(run_span, work.use.step, work.use.item)
        case ToolWork():
            return call_span(run_span, "tool", work.use.ref)
        case ModelWork():
            return call_span(run_span, "model", work.ref)
    return run_span


def _derived(run_span: str, *place: object) -> str:
    version, trace_id, _, flags = run_span.split("-")
    return "-".join((version, trace_id, digest(run_span, *place)[:16], flags))
