"""A finished trace as OpenTelemetry spans and metrics, under the GenAI conventions."""

import json
from datetime import datetime
from typing import Any

from opentelemetry import trace as otel
from opentelemetry.context import Context
from opentelemetry.metrics import Meter

from goalward.core.span_context import context_of
from goalward.core.text.display import preview
from goalward.observe.chosen_ids import ChosenIds
from goalward.observe.trace import Step, Trace
from goalward.protocol.events import ModelCalled, Replanned, ToolCalled
from goalward.protocol.keys import enclosing_call
from goalward.protocol.span_ids import call_span, step_span
from goalward.protocol.usage import Usage

_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]


class SpanWriter:
    """Turns finished traces into OpenTelemetry spans and metrics, with the times at which things really happened."""

    def __init__(self, tracer: otel.Tracer, ids: ChosenIds, meter: Meter, with_content: bool) -> None:
        """Create the writer and its metrics.

        Args:
            tracer: Makes the spans.
            ids: That tracer's source of ids.
            meter: Makes the metrics for tokens, duration and cost.
            with_content: Whether to send prompts, replies, arguments, results and error messages.
        """
        self._tracer, self._ids = tracer, ids
        self._with_content = with_content
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._cost = meter.create_counter("goalward.cost", "USD", "What model calls cost, where that is known")

    def write(self, trace: Trace, parent: Context | None = None) -> None:
        """Emit a run's span and all the spans inside it, under `parent` or else under the run's caller."""
        labels = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": trace.agent}
        attributes = {
            **labels,
            **_usage(trace.usage),
            "gen_ai.conversation.id": trace.run,
            "goalward.goal": trace.goal.name if trace.goal else None,
            "goalward.status": trace.status,
        }
        ended = trace.ended_at or trace.events[-1].at
        parent = parent or context_of(trace.caller_span)
        span = self._start(f"invoke_agent {trace.agent}", trace.span, parent, trace.started_at, attributes)
        for plan in trace.plans:
            why = {"reason": plan.reason} if isinstance(plan, Replanned) and self._with_content else {}
            span.add_event(plan.type, {"actions": plan.actions, "cost": plan.cost, **why}, _nanoseconds(plan.at))
        for call in (one for one in trace.input_check if isinstance(one, ModelCalled) and one.ran):
            self._chat(call, None, otel.set_span_in_context(span))
        for step in trace.steps:
            if step.started_at:
                self._step(step, trace.span, otel.set_span_in_context(span), step.started_at, step.ended_at or ended)
        self._end(span, ended, trace.reason, trace.status)
        outcome = {"goalward.status": trace.status, **({"error.type": trace.status} if trace.reason else {})}
        self._duration.record((ended - trace.started_at).total_seconds(), labels | outcome)

    def _step(self, step: Step, run_span: str | None, parent: Context, started: datetime, ended: datetime) -> None:
        """Emit a step's span, with those of its calls, items and sub-runs inside it."""
        attributes = {
            "goalward.action": step.action,
            "goalward.step": step.number,
            "goalward.item": step.item,
            "goalward.items": step.item_count and step.item_count.total,
            "goalward.discarded": True if step.discarded else None,
            "goalward.attempts": step.attempts,
        }
        id = run_span and step_span(run_span, step.number, step.item)
        span = self._start(f"action {step.action}", id, parent, started, {**attributes, "goalward.status": step.status})
        inside = otel.set_span_in_context(span)
        # A call that outwaits an outage is sent several times under one `ref`, and only one span can have its id.
        last = {(call.type, call.ref): call for call in step.calls}
        refs, tools = {call.ref for call in step.calls if isinstance(call, ToolCalled)}, dict[str, Context]()
        # A tool ends after its own calls, and its span must be there before theirs.
        for call in sorted(step.calls, key=lambda call: len(enclosing_call(call.ref, refs) or "")):
            kind = "model" if isinstance(call, ModelCalled) else "tool"
            id = call_span(run_span, kind, call.ref) if run_span and last[call.type, call.ref] is call else None
            outer = enclosing_call(call.ref, tools) or ""
            if isinstance(call, ToolCalled):
                tools[call.ref] = self._tool(call, id, tools.get(outer, inside))
            elif call.ran:
                self._chat(call, id, tools.get(outer, inside))
        for spent in step.spent:
            what = {"what": spent.what} if self._with_content else {}
            span.add_event(spent.type, {"goalward.cost_usd": spent.usd, **what}, _nanoseconds(spent.at))
        for compacted in step.compactions:
            sizes = {"tokens_before": compacted.tokens_before, "tokens_after": compacted.tokens_after}
            span.add_event(compacted.type, sizes, _nanoseconds(compacted.at))
        for item in step.items:
            self._step(item, run_span, inside, item.started_at or started, item.ended_at or ended)
        for sub_run in step.sub_runs:
            if sub_run.trace:
                self.write(sub_run.trace, inside)
        self._end(span, ended, step.error, step.status)

    def _chat(self, call: ModelCalled, id: str | None, parent: Context) -> None:
        """Emit a model call's span, and record its duration, and its tokens and cost where they are known."""
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": next(iter(call.spend.providers), "unknown"),
            "gen_ai.request.model": call.model or "unknown",
        }
        attributes = {
            **labels,
            **(_usage(call.usage) if call.usage.models else {}),
            "goalward.attempts": call.tries.count,
        }
        if self._with_content:
            attributes["gen_ai.input.messages"] = _messages("user", call.prompt)
            attributes["gen_ai.output.messages"] = _messages("assistant", call.text)
        span = self._start(
            f"chat {call.model or ''}".strip(), id, parent, call.started_at, attributes, otel.SpanKind.CLIENT
        )
        self._end(span, call.at, call.error, "model_error")
        outcome = {"error.type": "model_error"} if call.error else {}
        self._duration.record((call.at - call.started_at).total_seconds(), labels | outcome)
        for kind, tokens in (("input", call.usage.input_tokens), ("output", call.usage.output_tokens)):
            if tokens is not None and call.usage.models:
                self._tokens.record(tokens, {**labels, "gen_ai.token.type": kind})
        if call.usage.cost_usd is not None and call.usage.models:
            self._cost.add(call.usage.cost_usd, labels)

    def _tool(self, call: ToolCalled, id: str | None, parent: Context) -> Context:
        """Emit a tool call's span, and return it as the parent of the calls that the tool has made."""
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.id,
        }
        if self._with_content:
            attributes["gen_ai.tool.call.arguments"] = preview(call.arguments, 16_000)
            attributes["gen_ai.tool.call.result"] = preview(call.result, 16_000)
        span = self._start(f"execute_tool {call.tool}", id, parent, call.started_at, attributes)
        self._end(span, call.at, call.error, "tool_error")
        return otel.set_span_in_context(span)

    def _start(
        self,
        name: str,
        id: str | None,
        parent: Context,
        at: datetime,
        attributes: dict[str, Any],
        kind: otel.SpanKind = otel.SpanKind.INTERNAL,
    ) -> otel.Span:
        """Start a span at a past time, with the given `id` or a random one. Attributes that are None are left out."""
        self._ids.next_span = id
        known = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(name, parent, kind, known, start_time=_nanoseconds(at))

    def _end(self, span: otel.Span, at: datetime, error: str | None, error_type: str) -> None:
        """End a span at a past time. If there is an `error`, mark the span as failed with `error_type`."""
        if error:
            span.set_attribute("error.type", error_type)
            span.set_status(otel.StatusCode.ERROR, error if self._with_content else None)
        span.end(_nanoseconds(at))


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "goalward.cost_usd": usage.cost_usd,
    }


def _messages(role: str, text: str | None) -> str | None:
    """Return text as the conventions' JSON list with one message, or None if there is no text."""
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}]) if text else None


def _nanoseconds(at: datetime) -> int:
    return round(at.timestamp() * 1e6) * 1000
