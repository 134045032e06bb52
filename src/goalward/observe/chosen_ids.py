"""Lets a span be started under an id that was chosen before."""

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator


class ChosenIds(RandomIdGenerator):
    """Gives a tracer the ids in `next_span`, or random ones while that is None. The SDK takes ids in no other way."""

    next_span: str | None = None
    """A W3C `traceparent`."""

    def generate_trace_id(self) -> int:
        return int(self.next_span.split("-")[1], 16) if self.next_span else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return int(self.next_span.split("-")[2], 16) if self.next_span else super().generate_span_id()
