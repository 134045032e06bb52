"""Real OTLP, received on loopback."""

import asyncio
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from temporalio.client import Client as TemporalClient
from temporalio.contrib.opentelemetry import TracingInterceptor

from goalward import Agent, Context, Fail, tool
from goalward.examples import assistant
from goalward.hosting import in_process
from goalward.hosting.telemetry import telemetry_from_environment
from goalward.workflows.capacity import Capacity
from support.codecs import Salting
from support.gates import Gated
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, tool_call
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


@pytest.fixture
def tracer(collector):
    """The application's own, which sends each span to the same collector as it ends."""
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    yield provider.get_tracer("shop")
    provider.shutdown()


def spans_in(collector):
    batches = [ExportTraceServiceRequest.FromString(body) for body in collector["/v1/traces"]]
    return [span for batch in batches for r in batch.resource_spans for scope in r.scope_spans for span in scope.spans]


def tree(spans, parent=b""):
    return [(span.name, tree(spans, span.span_id)) for span in spans if span.parent_span_id == parent]


def metrics_in(collector):
    (resource,) = ExportMetricsServiceRequest.FromString(collector["/v1/metrics"][-1]).resource_metrics
    return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}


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

    spans = spans_in(collector)
    calls = [("chat gpt-4o-mini", []), ("execute_tool calculate", []), ("chat gpt-4o-mini", [])]
    assert tree(spans) == [("invoke_agent assistant", [("action answer_task", calls)])]
    assert (len(spans), len({span.trace_id for span in spans})) == (5, 1)
    chat = {attribute.key: attribute.value for attribute in spans[0].attributes}
    assert (chat["gen_ai.operation.name"].string_value, chat["gen_ai.usage.output_tokens"].int_value) == ("chat", 45)
    assert not any(secret in body for body in collector["/v1/traces"] for secret in (b"PRIVATE", b"77*77"))

    metrics = metrics_in(collector)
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
    spans = spans_in(collector)
    steps = [("action slow", []), ("action split", []), ("action work", [("action work", [])] * 2), ("action join", [])]
    assert tree(spans) == [("invoke_agent gated", steps)]
    assert spans[1].end_time_unix_nano < spans[0].end_time_unix_nano


def traced_agent(tracer, name):
    """It makes a span of its own in its action, in a plain tool, and in a sub-agent."""

    @tool(name=f"look_{name}")
    def look() -> str:
        """Look."""
        with tracer.start_as_current_span("in tool"):
            return "seen"

    async def inner(ctx):
        with tracer.start_as_current_span("in sub-run"):
            return "done"

    child = one_action(inner, f"{name}-child")

    async def outer(ctx):
        with tracer.start_as_current_span("in action"):
            pass
        return await ctx.call(look), await ctx.run(child, Ask())

    return one_action(outer, name)


def whole_tree(name):
    child = (f"invoke_agent {name}-child", [("action work", [("in sub-run", [])])])
    inside = [("in action", []), (f"execute_tool look_{name}", [("in tool", [])]), child]
    return (f"invoke_agent {name}", [("action work", inside)])


@pytest.mark.parametrize("way", ["start", "turn", "temporal"])
async def test_run_joins_its_caller_and_own_spans_are_inside_their_step(serving, tracer, collector, monkeypatch, way):
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: True)
    agent = traced_agent(tracer, way)
    async with serving(agent, codec=Salting()) as client:
        own = TemporalClient(**client.connection.temporal.config() | {"interceptors": [TracingInterceptor(tracer)]})
        with tracer.start_as_current_span("request") as request:
            if way == "temporal":
                handle = await own.start_workflow(way, {}, id=client.task_queue, task_queue=client.task_queue)
                run = client.get_run(handle.id)
            elif way == "turn":
                run = await client.conversation(agent, client.task_queue).send(Ask())
            else:
                run = await client.start(agent, Ask())
        trace = (await run.outcome()).trace
    spans, trace_id = spans_in(collector), request.get_span_context().trace_id
    inside = ("StartWorkflow:temporal", [whole_tree(way)]) if way == "temporal" else whole_tree(way)
    assert tree(spans) == [("request", [inside])]
    assert {int.from_bytes(span.trace_id) for span in spans} == {trace_id} == {int(trace.span.split("-")[1], 16)}


@pytest.mark.slow
async def test_shared_worker_keeps_each_caller_s_trace_apart(temporal, tracer, collector):
    agent = traced_agent(tracer, "shared")
    with tracer.start_as_current_span("request"):
        await agent.run(Ask())
    await until(lambda: len(spans_in(collector)) == 9)
    await agent.run(Ask())
    await asyncio.wrap_future(in_process._loop.submit(in_process._stop_unused(may_hand_back=False)))
    assert tree(spans_in(collector)) == [("request", [whole_tree("shared")]), whole_tree("shared")]
    assert len({span.trace_id for span in spans_in(collector)}) == 2


async def test_own_spans_are_children_of_the_caller_while_goalward_exports_none(run, tracer, collector, monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    with tracer.start_as_current_span("request"):
        await run(traced_agent(tracer, "quiet"), Ask())
    assert tree(spans_in(collector)) == [("request", [("in action", []), ("in tool", []), ("in sub-run", [])])]


async def test_run_that_is_not_sampled_leaves_no_orphans(run, tracer, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    assert (await run(traced_agent(tracer, "unsampled"), Ask())).status == "completed"
    assert spans_in(collector) == []


async def test_duration_metric_has_the_error_type_of_what_failed(run, model, collector):
    model.say("Fine.", Raw({"error": {"message": "bad request"}}, 400))
    agent = one_action(lambda ctx: ctx.llm.chat("Hello"), supervision=Fail())
    assert [(await run(agent, Ask())).status for _ in range(2)] == ["completed", "failed"]
    found = set()
    for body in collector["/v1/metrics"]:
        for point in metrics_in({"/v1/metrics": [body]})["gen_ai.client.operation.duration"].histogram.data_points:
            labels = {attribute.key: attribute.value.string_value for attribute in point.attributes}
            found.add((labels["gen_ai.operation.name"], labels.get("error.type")))
    assert found == {("invoke_agent", None), ("chat", None), ("invoke_agent", "failed"), ("chat", "model_error")}


async def test_the_calls_of_a_tool_are_inside_its_span(run, model, collector):
    @tool
    async def translate(ctx: Context) -> str:
        """Translate."""
        return (await ctx.llm.chat("Translate")).text

    model.say([tool_call("translate")], "Hallo", "Done.")
    await run(Agent("nesting", system="Work.", tools=[translate]), "Go")
    chat = ("chat gpt-4o-mini", [])
    calls = [chat, ("execute_tool translate", [chat]), chat]
    assert tree(spans_in(collector)) == [("invoke_agent nesting", [("action answer", calls)])]
