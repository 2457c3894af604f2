"""Feedback, service levels, metrics and evaluations over HTTP."""

from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from handrail import Case, evaluate
from tests.support.waiting import wait_until


def test_a_run_joins_its_callers_trace_and_is_rated_and_measured(shop):
    api, console, exporter = (
        shop.create_api_client("bot", "submit", "read"),
        shop.create_console_client("dana", "admin"),
        InMemorySpanExporter(),
    )
    shop.app.trace(exporter), api.get("/metrics"), shop.app.set_targets(accuracy=0.9)
    headers = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    api.post("/v1/runs", json={"workflow": "echo", "id": "r", "input": "hi"}, headers=headers)
    [span] = wait_until(exporter.get_finished_spans)
    assert (span.context.trace_id, span.parent.span_id) == (int("a" * 32, 16), int("b" * 16, 16))

    assert api.post("/v1/runs/r/feedback", json={"verdict": "right"}).json()["by"] == "bot"
    assert api.post("/v1/runs/r/feedback", json={"verdict": "meh"}).status_code == 422
    console.post("/runs/r/feedback", data={"csrf": console.csrf, "verdict": "wrong", "comment": "<b>No</b>"})

    assert "&lt;b&gt;No" in console.get("/runs/r").text
    [rated] = api.get("/v1/feedback", params={"verdict": "wrong"}).json()["items"]
    assert (rated["trace_id"], len(rated["feedback"])) == ("a" * 32, 2)
    assert api.get("/v1/stats").json()["total"]["missed"] == ["accuracy"]
    assert "50.0% missed" in console.get("/stats").text
    assert 'handrail_runs_ended_total{state="done",workflow="echo"} 1.0' in api.get("/metrics").text


def test_metrics_need_a_reader_of_every_tenant(shop):
    callers = (
        shop.create_http_client(),
        shop.create_api_client("a", "submit"),
        shop.create_api_client("b", "admin", tenant="acme"),
        shop.create_api_client("c", "read"),
    )
    assert [http.get("/metrics").status_code for http in callers] == [401, 403, 403, 200]


def test_the_console_shows_an_evaluation_until_it_is_pruned(shop):
    report = evaluate(shop.app, [Case(id="c1", workflow="settle", input={})])
    console = shop.create_console_client("dana", "admin")
    assert report.id in console.get("/evaluations").text
    assert "has no recording" in console.get(f"/evaluations/{report.id}").text
    assert (shop.effects, shop.app.approvals()) == ([], [])
    shop.app.prune(0)
    assert console.get(f"/evaluations/{report.id}").status_code == 404
