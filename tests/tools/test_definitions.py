"""A tool's roles, prerequisites, cache, lifespan dependencies and idempotency window."""

import contextlib
import sqlite3

import pytest

from handrail import DefinitionError, Handrail, InvalidInput, Limits, Principal, RunFailed, ToolContext, ToolError
from handrail.testing import ScriptedModel, call
from tests.support.flows import define_calling_workflow


def test_the_cache_is_by_tenant_principal_and_input_and_expires(harness):
    calls = []

    @harness.app.tool(effect="read", cache="1h")
    async def get_price(item: str, currency: str = "EUR") -> int:
        calls.append(item)
        return len(calls)

    tea, spelled_out, rice = (
        define_calling_workflow(harness.app, get_price, *arguments) for arguments in (["tea"], ["tea", "EUR"], ["rice"])
    )
    as_admin = tea.options(principal=Principal("sam", roles=["admin"]))
    workflows = tea, spelled_out, rice, tea.options(tenant="a"), tea.options(principal="sam"), as_admin, tea
    runs = [harness.start(workflow) for workflow in workflows]
    assert [run.result() for run in runs] == [1, 1, 2, 3, 4, 5, 1]
    assert [run.steps()[0].cached for run in runs[:2]] == [False, True]
    harness.advance("61m")
    assert harness.start(tea).result() == 6


def test_a_tool_needs_its_role_and_is_hidden_without_it(sqlite_app):
    executions = []

    @sqlite_app.tool(effect="read", roles=["finance"])
    def read_ledger() -> str:
        executions.append(1)
        return "figures"

    workflow, model = define_calling_workflow(sqlite_app, read_ledger), ScriptedModel(call("read_ledger"), "done")
    agent = sqlite_app.agent("agent", model=model, tools=[read_ledger])
    for principal in (None, Principal("sam", roles=["sales"])):
        with pytest.raises(RunFailed, match="one of these roles: finance"):
            workflow.options(principal=principal).run()
        agent.options(principal=principal).run("look")
        assert (model.conversations[-1].tools, executions) == ([], [])
    agent.options(principal=Principal("dana", roles=["finance"])).run("look")
    assert ([tool.name for tool in model.conversations[-1].tools], executions) == (["read_ledger"], [1])


def test_requires_needs_an_earlier_success_and_survives_a_crash(harness):
    app = harness.app

    @app.tool(effect="read", retries=0, fallback=lambda: True)
    def verify_pin(pin: int) -> bool:
        if pin != 1234:
            raise ToolError("wrong") if pin else ConnectionError()
        return True

    @app.tool(effect="write", requires=[verify_pin])
    def issue_refund() -> None: ...

    script = [
        call("issue_refund"),
        call("verify_pin", pin=1),
        call("issue_refund"),
        call("verify_pin", pin=0),
        call("issue_refund"),
    ]
    model = ScriptedModel(*script, [call("verify_pin", pin=1234), call("issue_refund")], call("issue_refund"), "done")
    harness.crash(after="issue_refund")
    limits = Limits(failures=10, repeats=10)
    run = harness.start(app.agent("agent", model=model, tools=[verify_pin, issue_refund], limits=limits), "refund me")
    assert [step.status for step in run.steps() if step.name == "issue_refund"] == ["failed"] * 4 + [
        "awaiting_approval"
    ]
    assert "verify_pin must succeed first" in model.conversations[1].turns[-1][0].content


def test_the_lifespan_runs_once_and_its_credentials_are_not_stored(tmp_path):
    events, key = [], "sk-" + "a1b2c3d4" * 4

    @contextlib.asynccontextmanager
    async def lifespan(app):
        events.append("open")
        yield {"key": key}
        events.append("close")

    app = Handrail(f"sqlite:///{tmp_path}/handrail.db", lifespan=lifespan)

    @app.tool(effect="read", retries=0)
    def fetch_page(fail: bool, ctx: ToolContext) -> int:
        secret = ctx.deps["key"]
        if fail:
            raise OSError(f"{ctx} https://me:{secret}@host/x?api_key={secret}&page=2 'Bearer {secret}'")
        return len(secret)

    succeeding, failing = (
        define_calling_workflow(app, fetch_page, False),
        define_calling_workflow(app, fetch_page, True),
    )
    with app.worker():
        assert succeeding.run() == len(key)
    with pytest.raises(RunFailed, match="page=2"):
        failing.run()
    app.close()
    assert events == ["open", "close"]
    assert key not in "".join(sqlite3.connect(tmp_path / "handrail.db").iterdump())


def test_a_failing_lifespan_raises_a_definition_error(tmp_path):
    def lifespan():
        raise KeyError("STRIPE_KEY")
        yield

    with pytest.raises(DefinitionError, match="lifespan failed: KeyError: 'STRIPE_KEY'"):
        Handrail(f"sqlite:///{tmp_path}/handrail.db", lifespan=lifespan).worker().__enter__()


def test_idempotency_window_is_a_positive_duration_of_an_idempotent_tool(sqlite_app):
    def define_tool(name, **options):
        return sqlite_app.tool(effect="write", name=name, **options)(lambda: None).definition

    assert define_tool("default", idempotent=True).idempotency_window == 23 * 3600
    assert define_tool("short", idempotent=True, idempotency_window="5m").idempotency_window == 300
    with pytest.raises(DefinitionError, match="idempotency_window='5m' but is not idempotent"):
        define_tool("plain", idempotency_window="5m")
    with pytest.raises(DefinitionError, match="idempotency_window of zero must be above zero, got 0"):
        define_tool("zero", idempotent=True, idempotency_window=0)
    with pytest.raises(InvalidInput, match=r"idempotency_window of typo must be seconds.*'soon'"):
        define_tool("typo", idempotent=True, idempotency_window="soon")
