"""Passes span descriptions through the OpenTelemetry SDK, which applies its resource, sampler and limits."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from handrail.engine.trace_ids import get_parent_span, get_trace_id
from handrail.observability.spans import Span
from handrail.store.runs import RunSpec

_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


class _PresetIdGenerator(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class SpanRecorder:
    """Not thread-safe: only the export thread uses it."""

    def __init__(self) -> None:
        self._ids, self._finished = _PresetIdGenerator(), InMemorySpanExporter()
        has_name = "OTEL_SERVICE_NAME" in os.environ or "service.name=" in os.getenv("OTEL_RESOURCE_ATTRIBUTES", "")
        resource = Resource.create({} if has_name else {"service.name": "handrail"})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(SimpleSpanProcessor(self._finished))
        self._tracer = self._provider.get_tracer("handrail")

    def record_spans(self, root: RunSpec, spans: Iterable[Span]) -> None:
        """Sample a root run and its descendants together: by the caller's decision if any, else by the trace id."""
        caller, self._ids.trace_id = get_parent_span(root), get_trace_id(root)
        sample = partial(self._provider.sampler.should_sample, Context(), self._ids.trace_id, "")
        if not (caller.sampled if caller else sample().decision == Decision.RECORD_AND_SAMPLE):
            return
        for span in spans:
            context, self._ids.span_id = Context(), span.id
            if parent := span.parent or (caller.span_id if caller else None):
                parent_context = trace.SpanContext(self._ids.trace_id, parent, False, _SAMPLED)
                context = trace.set_span_in_context(trace.NonRecordingSpan(parent_context), context)
            all_attributes = {**span.attributes, "error.type": span.error}
            attributes = {name: value for name, value in all_attributes.items() if value is not None}
            kind = trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL
            sdk_span = self._tracer.start_span(span.name, context, kind, attributes, start_time=int(span.start * 1e9))
            for name, at, event_attributes in span.events:
                sdk_span.add_event(name, event_attributes, int(at * 1e9))
            if span.error:
                sdk_span.set_status(trace.StatusCode.ERROR)
            sdk_span.end(int(max(span.end, span.start) * 1e9))

    def take_spans(self) -> Sequence[ReadableSpan]:
        spans = self._finished.get_finished_spans()
        self._finished.clear()
        return spans
