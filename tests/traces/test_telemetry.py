"""Real OTLP, received on loopback."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from goalward.examples import assistant
from goalward.hosting.telemetry import telemetry_from_environment
from support.gates import Gated
from support.messages import Ask, Notes, Report
from support.model_server import Hold, tool_call
from support.waiting import until


@pytest.fixture
def collector(own_folder, monkeypatch):
    received = {"/v1/traces": [], "/v1/metrics": []}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield received
        server.shutdown()


def tree(spans, parent=b""):
    return [(span.name, tree(spans, span.span_id)) for span in spans if span.parent_span_id == parent]


async def test_run_is_one_trace_across_a_crash(client, model, collector, processes):
    model.say([tool_call("calculate", expression="77*77")], hold := Hold(), "PRIVATE")
    worker = await processes.worker()
    run = await client.start("assistant", {"task": "PRIVATE", "mode": "live"})
    await until(hold.reached.is_set)
    worker.kill()
    worker = await processes.worker()
    await run.outcome()
    worker.send_signal(signal.SIGTERM)
    await worker.ends()

    batches = [ExportTraceServiceRequest.FromString(body) for body in collector["/v1/traces"]]
    spans = [span for batch in batches for r in batch.resource_spans for scope in r.scope_spans for span in scope.spans]
    calls = [("chat gpt-4o-mini", []), ("execute_tool calculate", []), ("chat gpt-4o-mini", [])]
    assert tree(spans) == [("invoke_agent assistant", [("action answer_task", calls)])]
    assert (len(spans), len({span.trace_id for span in spans})) == (5, 1)
    chat = {attribute.key: attribute.value for attribute in spans[0].attributes}
    assert (chat["gen_ai.operation.name"].string_value, chat["gen_ai.usage.output_tokens"].int_value) == ("chat", 45)
    assert not any(secret in body for body in collector["/v1/traces"] for secret in (b"PRIVATE", b"77*77"))

    (resource,) = ExportMetricsServiceRequest.FromString(collector["/v1/metrics"][-1]).resource_metrics
    metrics = {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
    assert sorted(point.sum for point in metrics["gen_ai.client.token.usage"].histogram.data_points) == [60, 90]
    assert metrics["goalward.cost"].sum.data_points[0].as_double == pytest.approx(0.000063)
    assert sum(point.count for point in metrics["gen_ai.client.operation.duration"].histogram.data_points) == 3


async def test_prompts_are_sent_only_by_opt_in(run, collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await run(assistant.agent, {"task": "what is 77*77"})
    assert b"what is 77*77" in b"".join(collector["/v1/traces"])


def test_it_is_off_unless_set(monkeypatch):
    assert telemetry_from_environment(None) is None
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert telemetry_from_environment(None) is None


async def test_steps_that_overlap_are_siblings_and_items_are_inside_their_step(run, collector):
    gated = Gated("slow")
    gated.step("slow", "In -> Slow")
    gated.agent.action(name="split", inputs=[gated.type("In")], output=list[Ask])(lambda _: [Ask(), Ask()])
    gated.agent.action(name="work", each=Ask, inputs=[Ask], output=Notes)(lambda _: gated.finish("slow") or Notes())
    gated.agent.action(name="join", inputs=[gated.type("Slow"), list[Notes]], output=Report)(lambda *_: Report())
    gated.agent.goal("done", Report)
    await run(gated.agent, {})
    batches = [ExportTraceServiceRequest.FromString(body) for body in collector["/v1/traces"]]
    spans = [span for batch in batches for r in batch.resource_spans for scope in r.scope_spans for span in scope.spans]
    steps = [("action slow", []), ("action split", []), ("action work", [("action work", [])] * 2), ("action join", [])]
    assert tree(spans) == [("invoke_agent gated", steps)]
    assert spans[1].end_time_unix_nano < spans[0].end_time_unix_nano
