"""Service levels, feedback, metrics, and the files in ops/."""

import json
import os
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from handrail import Breaker, InvalidInput, NotAllowed, Principal, ToolError, Unavailable
from handrail.core.event_loop import run_sync
from handrail.observability.metrics import MAX_SERIES, Metrics, Series
from handrail.store import events
from handrail.store.tables import events as events_table
from handrail.store.tables import feedback
from handrail.testing.scripted_model import ScriptedModel, call
from tests.support.deployment import ROOT


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        stop = pytest.fail if os.environ.get("HANDRAIL_TEST_REQUIRE_SERVERS") else pytest.skip
        stop("This needs promtool. Install it with: sudo apt-get install prometheus")

    def run_promtool(*arguments, text=None):
        result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run_promtool


def define_workflows(app):
    @app.tool(effect="read", cache="1d")
    def read_item(id: int) -> int:
        if id < 0:
            raise ToolError("SECRET")
        return id

    @app.tool(effect="write")
    def send_payment() -> None: ...

    @app.workflow
    async def order_workflow(id: int, pays: bool = False) -> None:
        await read_item(id)
        if pays:
            await send_payment()

    return order_workflow, app.agent(
        "support_agent", model=ScriptedModel(call("hand_over", reason="Hard"), price=(1e3, 1e3)), hand_over=True
    )


def read_samples(metrics):
    families = text_string_to_metric_families(run_sync(metrics.scrape()).decode())
    return {
        (sample.name.removeprefix("handrail_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_service_levels_by_workflow_model_and_day_against_targets(app, harness):
    order_workflow, support_agent = define_workflows(app)
    paying, failed = harness.start(order_workflow, 1, pays=True), harness.start(order_workflow, -1)
    first_day = f"{harness.now:%Y-%m-%d}"
    harness.advance("20m")
    paying.approvals()[0].approve(by="dana")
    harness.drain(), harness.advance("23h"), harness.advance("40m")
    harness.start(order_workflow.options(tenant="acme"), 2), harness.start(order_workflow.options(tenant="acme"), 2)
    agent_run = harness.start(support_agent.options(delay="1h"), "Help")
    harness.advance("1h")
    paying.rate("wrong", by="kim"), paying.rate("right", by="kim"), failed.rate("wrong", by="kim")
    app.set_targets(completion_rate=0.7, approval_wait="10m"), app.set_targets("order_workflow", completion_rate=0.9)

    stats = app.stats()

    workflow_stats, agent_stats = stats.groups
    assert (workflow_stats.key, workflow_stats.runs, workflow_stats.completion_rate, workflow_stats.accuracy) == (
        "order_workflow",
        4,
        0.75,
        0.5,
    )
    assert (workflow_stats.approval_wait, workflow_stats.missed, stats.total.missed) == (
        1200, ["completion_rate", "approval_wait"], ["approval_wait"],
    )  # fmt: skip
    assert (agent_stats.hand_over_rate, agent_stats.completion_rate, agent_stats.cost_per_run) == (
        1,
        None,
        agent_run.usage.cost,
    )
    assert 0 < agent_stats.first_response < 60 and workflow_stats.first_response is None
    read_stats, payment_stats = stats.tools
    assert (
        read_stats.calls,
        read_stats.errors,
        read_stats.cache_hits,
        payment_stats.calls,
        payment_stats.p95 < 60,
    ) == (4, {"tool_error": 1}, 1, 1, True)
    assert [(row.key, row.runs) for row in app.stats("model").groups] == [(None, 4), ("scripted", 1)]
    assert [(row.key == first_day, row.runs) for row in app.stats("day").groups] == [(True, 2), (False, 3)]
    assert app.stats(since="2h").total.runs == 3
    tenant_stats = app.stats(tenant="acme")
    assert (
        tenant_stats.total.runs,
        tenant_stats.total.ratings,
        tenant_stats.total.approval_wait,
        tenant_stats.tools[0].calls,
    ) == (
        2,
        0,
        None,
        2,
    )
    assert app.set_targets(approval_wait=None) == {"completion_rate": 0.7}


def test_feedback_is_checked_exported_with_its_steps_and_pruned(app, harness):
    order_workflow, _ = define_workflows(app)
    run = harness.start(order_workflow.options(tenant="acme"), 1)
    harness.start(order_workflow, 2).rate("right")
    run.rate("wrong", comment="Too slow\x00", by="kim")
    invalid_calls = [
        lambda: run.rate("meh"),
        lambda: run.rate("right", comment="x" * 10_001),
        lambda: app.stats("hour"),
    ]
    for attempt in (*invalid_calls, lambda: app.set_targets(accuracy=95), lambda: app.set_targets(speed=1)):
        with pytest.raises(InvalidInput):
            attempt()
    with pytest.raises(NotAllowed):
        run.rate("right", by=Principal("eve", tenant="globex"))

    [rated] = app.rated_runs("wrong")
    assert (rated.id, rated.feedback[0].comment, rated.steps[0].name) == (run.id, "Too slow\x00", "read_item")
    assert (len(list(app.rated_runs())), list(app.rated_runs(tenant="globex"))) == (2, [])
    harness.advance("2d"), app.prune("1d")
    assert app._executor.database.read_now(lambda db: db.execute(feedback.select()).all()) == []


def test_metrics_count_every_thing_once_and_promtool_accepts_them(app, harness, promtool):
    (order_workflow, support_agent), metrics = define_workflows(app), Metrics(app._executor)

    @app.tool(effect="write", approval=False)
    def wire_money() -> None: ...

    @app.tool(effect="read", retries=0, breaker=Breaker(failures=1, wait="1d"))
    def flaky_read() -> None:
        raise Unavailable("down")

    @app.tool(effect="read", rate="1/m")
    def limited_read() -> None: ...

    @app.workflow
    async def call_tool(name: str) -> None:
        await app.tools[name]()

    assert read_samples(metrics)["takeovers_total",] == 0
    paying, agent_run = harness.start(order_workflow, 1, pays=True), harness.start(support_agent, "SECRET")
    harness.start(order_workflow, -1), harness.crash(during="wire_money")
    for name in ("wire_money", "flaky_read", "limited_read", "limited_read"):
        harness.start(call_tool, name)
    early = read_samples(metrics)
    assert (early["step_duration_seconds_count", "read", "read_item"], early["throttled_calls", "limited_read"]) == (
        2,
        1,
    )
    harness.advance("5m"), read_samples(metrics)
    paying.approvals()[0].approve(by="dana"), harness.drain(), read_samples(metrics)

    found = read_samples(metrics)

    expected = {
        ("step_duration_seconds_count", "read", "read_item"): 2,
        ("step_duration_seconds_count", "write", "send_payment"): 1,
        ("runs_ended_total", "done", "order_workflow"): 1,
        ("runs", "waiting_for_approval", "support_agent"): 1,
        ("tool_errors_total", "tool_error", "read_item"): 1,
        ("tokens_total", "input", "scripted"): agent_run.usage.input_tokens,
        ("cost_dollars_total", "scripted"): agent_run.usage.cost,
        ("breaker_open", "flaky_read"): 1,
        ("takeovers_total",): 1,
        ("doubts_total",): 1,
        ("open_requests", "in_doubt"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert (
        found["oldest_open_request_seconds", "question"] >= 300
        and found["throttled_seconds_total", "limited_read"] > 30
    )
    text = run_sync(metrics.scrape()).decode()
    assert "SECRET" not in text and paying.id not in text
    promtool("check", "metrics", text=text)

    dashboard = json.loads((ROOT / "ops/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in (*queries, *re.findall("expr: .*", (ROOT / "ops/alerts.yml").read_text())):
        named = re.findall(r"handrail_(\w+)", query)
        assert named and set(named) <= {key[0] for key in found} | {"model_errors_total"}, query
    assert "# TYPE handrail_model_errors_total" in text


def test_an_event_that_commits_after_a_later_one_is_still_counted(sqlite_app):
    order_workflow, _ = define_workflows(sqlite_app)
    run, metrics = order_workflow.start(1), Metrics(sqlite_app._executor)
    run.result(), read_samples(metrics)
    for id in (1001, 1000):
        event = events.EventRow(run._pk, sqlite_app._executor.clock.now(), "rescue", "pending", "", None)
        insert = events_table.insert().values(id=id, **event._asdict())
        sqlite_app._executor.database.write_now(lambda db, insert=insert: db.execute(insert))
        counted = read_samples(metrics)["takeovers_total",]
    assert counted == 2


def test_labels_are_bounded():
    series = Series("counter", "things", "Things.", "name")
    for number in range(MAX_SERIES + 50):
        series.add_amount(1, str(number))
    *_, other = found = series.to_metric_family().samples
    assert (len(found), other.labels, other.value) == (MAX_SERIES + 1, {"name": "(other)"}, 50)


def test_promtool_accepts_the_alert_rules_and_the_dashboards_queries(promtool, tmp_path):
    panels = json.loads((ROOT / "ops/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    (path := tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", ROOT / "ops/alerts.yml", path)
