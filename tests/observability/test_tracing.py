"""Spans, JSON logs, and what a step records."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from handrail import Model, ToolContext, ToolError
from tests.support.deployment import Deployment
from tests.support.provider import Provider, chat_reply
from tests.support.waiting import wait_until


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [
                span for resource in sent.resource_spans for scope in resource.scope_spans for span in scope.spans
            ]
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_run_across_two_workers_and_an_approval_is_one_trace(collector, postgres, redis_server, tmp_path):
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "HANDRAIL_LOG_FORMAT": "json", "NO_PROXY": "127.0.0.1"}
    with Deployment(
        "tests.support.traced_app", tmp_path, postgres.new_database(), redis_server.url, **settings
    ) as deployment:
        deployment.scale_to(1)
        with TracerProvider().get_tracer("caller").start_as_current_span("checkout") as caller:
            run = deployment.start_run("settle_order", "SECRET order")
        deployment.wait_until_suspended(run, "waiting_for_approval")
        deployment.kill_worker(deployment.list_running_processes()[0].pid)
        deployment.scale_to(1)
        run.approvals()[0].approve(by="dana", comment="SECRET reason")
        run.result(60)
        wait_until(lambda: "invoke_workflow settle_order" in [span.name for span in collector.spans])
        deployment.stop_all()

    names = {span.span_id: span.name for span in collector.spans}
    names[caller.get_span_context().span_id.to_bytes(8)] = "checkout"
    assert sorted((span.name, names[span.parent_span_id]) for span in collector.spans) == [
        ("chat scripted", "invoke_agent clerk"),
        ("clerk", "invoke_workflow settle_order"),
        ("clerk.map", "invoke_workflow settle_order"),
        ("clerk.setup", "invoke_agent clerk"),
        ("execute_tool read_text", "invoke_workflow settle_order"),
        ("execute_tool send_payment", "invoke_workflow settle_order"),
        ("invoke_agent clerk", "clerk"),
        ("invoke_workflow settle_order", "checkout"),
        ("wait_for_person send_payment", "execute_tool send_payment"),
    ]
    assert {int.from_bytes(span.trace_id) for span in collector.spans} == {caller.get_span_context().trace_id}
    spans = {span.name: span for span in collector.spans}
    attributes = (attribute for event in spans["invoke_workflow settle_order"].events for attribute in event.attributes)
    assert len({attribute.value.string_value for attribute in attributes if attribute.key == "handrail.worker"}) == 2
    chat = {attribute.key: attribute.value for attribute in spans["chat scripted"].attributes}
    assert chat["gen_ai.usage.input_tokens"].int_value == run.usage.input_tokens > 0
    assert "SECRET" not in str(collector.spans) + deployment.log and "dana" not in str(collector.spans)
    [line] = [json.loads(line) for line in deployment.log.splitlines() if "Looking" in line]
    assert (line["run_id"], int(line["trace_id"], 16)) == (run.id, caller.get_span_context().trace_id)


def test_a_crash_and_a_retry_repeat_no_span_and_payloads_are_opt_in(app, harness):
    tracing, answers = app.trace(exporter := InMemorySpanExporter(), payloads=True), [None, "fine"]
    first = app.tool_from_schema("first", {"type": "object"}, lambda text: text, effect="read")

    @app.tool(effect="read")
    def fail_once() -> str:
        if answer := answers.pop(0):
            return answer
        raise ToolError("not yet")

    @app.workflow
    async def traced_workflow() -> str:
        return await first(text="hello") + await fail_once()

    run = harness.start(traced_workflow, crash_after="first")
    run.retry(), harness.drain()
    run.rate("right")
    harness.start(traced_workflow.options(traceparent=f"00-{'1' * 32}-{'2' * 16}-00"))  # its caller is not sampled
    harness.advance("1m")
    assert wait_until(lambda: len(exporter.get_finished_spans()) >= 5) and tracing.flush(30)

    spans = exporter.get_finished_spans()
    assert [(span.name.split()[1], span.attributes.get("error.type")) for span in spans] == [
        ("traced_workflow", "tool_error"), ("first", None), ("fail_once", "tool_error"),
        ("traced_workflow", None), ("fail_once", None),
    ]  # fmt: skip
    assert (len({span.context.trace_id for span in spans}), len({span.context.span_id for span in spans})) == (1, 5)
    assert spans[1].attributes["gen_ai.tool.call.result"] == '"hello"'
    assert f"{spans[0].context.trace_id:032x}" == next(app.rated_runs()).trace_id


def test_a_retry_before_the_exporter_reads_the_run_loses_no_span(app, harness, monkeypatch):
    tracing, has_retried = app.trace(exporter := InMemorySpanExporter()), threading.Event()
    record = tracing._record_runs
    monkeypatch.setattr(tracing, "_record_runs", lambda ended: has_retried.wait(30) and record(ended))

    @app.tool(effect="read")
    def fetch_value(ctx: ToolContext) -> str:
        if ctx.attempt < 3:
            raise ToolError("not yet")
        return "fine"

    @app.workflow
    async def build_report() -> str:
        return await fetch_value()

    run = harness.start(build_report)
    for _ in range(2):
        run.retry()
        harness.drain()
    has_retried.set()
    assert wait_until(lambda: len(exporter.get_finished_spans()) >= 6) and tracing.flush(30)
    failed_spans = [("build_report", "tool_error"), ("fetch_value", "tool_error")]
    spans = [(span.name.split()[1], span.attributes.get("error.type")) for span in exporter.get_finished_spans()]
    assert spans == [*failed_spans, *failed_spans, ("build_report", None), ("fetch_value", None)]


def test_an_event_that_is_dated_before_its_runs_start_is_in_the_trace(app, monkeypatch):
    @app.workflow
    async def traced_workflow() -> None:
        pass

    app.trace(exporter := InMemorySpanExporter())
    now = app._executor.clock.now
    with monkeypatch.context() as patch:
        patch.setattr(app._executor.clock, "now", lambda: now() + 60)
        run = traced_workflow.start()
    run.result(30)
    [span] = wait_until(exporter.get_finished_spans)
    assert [event.name for event in span.events] == [event.kind for event in run.events()]
    assert "claim" in [event.name for event in span.events]


def test_runs_go_on_while_the_collector_hangs_and_after_it_fails(sqlite_app):
    reached, may_fail, sent = threading.Event(), threading.Event(), []

    class FailingExporter:
        def export(self, spans):
            if not reached.is_set():
                reached.set(), may_fail.wait()
                raise ConnectionError
            sent.extend(spans)

    @sqlite_app.workflow
    async def traced_workflow() -> int:
        return 1

    tracing = sqlite_app.trace(FailingExporter())
    assert traced_workflow.run() == 1 and reached.wait(30)
    assert [traced_workflow.run() for _ in range(3)] == [1] * 3 and not tracing.flush(0)
    may_fail.set()
    wait_until(lambda: len(sent) == 3)


EXITING_SCRIPT = """
import atexit, os, sys, threading
from handrail import Handrail
from handrail.observability import tracing

tracing.EXIT_TIMEOUT_SECONDS = 60
app, exiting = Handrail(sys.argv[1]), threading.Event()
# The caller's poll then finds the result before anything else in the process hears of it.
app._executor.listeners.append(lambda changed: changed[0].state == "done" and exiting.wait())
os.environ.update(OTEL_EXPORTER_OTLP_ENDPOINT=sys.argv[2], NO_PROXY="127.0.0.1")
app.trace()

@app.workflow
async def last_run() -> None:
    pass

last_run.run()
atexit.register(exiting.set)
"""


def test_a_script_that_exits_on_its_result_still_sends_the_trace(sqlite_url, collector):
    subprocess.run([sys.executable, "-c", EXITING_SCRIPT, sqlite_url, collector.url], check=True)
    assert [span.name.split()[1] for span in collector.spans] == ["last_run"]


def test_steps_record_log_probabilities_input_hashes_and_error_codes(sqlite_app):
    @sqlite_app.tool(effect="read")
    def raise_error(number: int) -> None:
        raise ToolError("no")

    reply = chat_reply("Yes")
    reply["choices"][0]["logprobs"] = {"content": [{"token": "Yes", "logprob": -0.25, "bytes": [], "top_logprobs": []}]}
    with Provider(reply) as provider:
        model = Model("openai-chat:gpt-4o", base_url=provider.url, api_key="test", logprobs=True)
        run = sqlite_app.agent("sure", model=model).start("Well?")
        assert run.result() == "Yes" and "'logprobs': True" in str(provider.requests[0])
    step = run.steps()[-1]
    assert (step.model, step.stop_reason, step.logprobs[0]["logprob"]) == ("gpt-4o", "stop", -0.25)

    @sqlite_app.workflow
    async def traced_workflow(number: int) -> None:
        await raise_error(number)

    runs = [traced_workflow.start(number) for number in (1, 1, 2)]
    same, again, other = (run.wait() and run.steps()[0] for run in runs)
    assert (same.error_code, same.input_hash == again.input_hash != other.input_hash) == ("tool_error", True)
