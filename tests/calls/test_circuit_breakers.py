"""Circuit breakers and fallbacks."""

import httpx
import pytest

from handrail import Breaker, DefinitionError, Model, RunFailed, ToolError, Unavailable
from handrail.testing import ScriptedModel, call
from tests.support.flows import define_calling_workflow
from tests.support.provider import Provider, chat_reply


class FlakyService:
    def __init__(self, harness, error=None, **options):
        self.is_up, self.call_times = False, []

        @harness.app.tool(**{"effect": "read", **options})
        async def fetch_price() -> str:
            self.call_times.append(harness.now.timestamp())
            if not self.is_up:
                raise error or ConnectionError("refused")
            return "fresh"

        self.tool, self.workflow = fetch_price, define_calling_workflow(harness.app, fetch_price)


def build_status_error(status):
    request = httpx.Request("GET", "http://127.0.0.1/")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(status, request=request))


def test_an_outage_opens_the_breaker_and_fails_nothing(harness):
    service = FlakyService(harness)
    runs = [harness.start(service.workflow) for _ in range(20)]
    assert len(service.call_times) == 5
    assert "breaker of fetch_price is open after 5 failures" in runs[-1].reason
    harness.advance("215s")
    probe_delays = [
        round(later - earlier) for earlier, later in zip(service.call_times[4:], service.call_times[5:], strict=False)
    ]
    assert probe_delays == [30, 60, 120]
    service.is_up = True
    harness.advance("5m")
    assert [run.result() for run in runs] == ["fresh"] * 20
    assert len(service.call_times) == 5 + 3 + 20


@pytest.mark.parametrize(
    ("error", "opens"),
    [
        (TimeoutError(), True),
        (httpx.ConnectError("refused"), True),
        (build_status_error(503), True),
        (Unavailable("down"), True),
        (build_status_error(404), False),
        (ToolError("no such order"), False),
        (ValueError("a bug"), False),
    ],
    ids=repr,
)
def test_only_transient_failures_count(sqlite_app, handrail_harness, error, opens):
    harness = handrail_harness(sqlite_app)
    service = FlakyService(harness, error, retries=0)
    for _ in range(7):
        harness.start(service.workflow)
    assert len(service.call_times) == (5 if opens else 7)


def test_a_success_resets_the_failure_count_and_the_breaker_is_configurable(harness):
    service = FlakyService(harness, retries=0, breaker=Breaker(failures=2, wait="1h"))
    for service.is_up in (False, True, False, True, False, False, False):
        last = harness.start(service.workflow)
    assert (len(service.call_times), last.state) == (6, "awaiting_tool")
    without_breaker = FlakyService(harness, name="other", retries=0, breaker=False)
    assert {harness.start(without_breaker.workflow).state for _ in range(7)} == {"failed"}


def test_a_single_failing_call_exhausts_its_retries(harness):
    service = FlakyService(harness, retries=6)
    run = harness.start(service.workflow)
    harness.advance("10m")
    assert (run.state, len(service.call_times)) == ("failed", 7)


def test_a_fallback_follows_the_last_retry_and_then_an_open_breaker(harness):
    service = FlakyService(harness, retries=1, fallback=lambda: "stale", cache="1h")
    first = harness.start(service.workflow)
    harness.advance("1s")
    [step] = first.steps()
    assert (first.result(), step.degraded, step.fallback, len(service.call_times)) == (
        "stale",
        True,
        "fetch_price.fallback",
        2,
    )
    for _ in range(5):
        harness.start(service.workflow)
    harness.advance("1s")
    assert len(service.call_times) == 5
    service.is_up = True
    harness.advance("30s")
    assert harness.start(service.workflow).result() == "fresh"  # The fallback's result was not cached.


def test_the_model_sees_that_a_result_is_degraded(sqlite_app, handrail_harness):
    service = FlakyService(harness := handrail_harness(sqlite_app), retries=0, fallback=lambda: "stale")
    model = ScriptedModel(call("fetch_price"), "ok")
    harness.start(sqlite_app.agent("agent", model=model, tools=[service.tool]), "go")
    [result] = model.conversations[-1].turns[-1]
    assert result.content.startswith("Degraded: fetch_price is unavailable") and result.content.endswith("stale")


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (Unavailable("never connected"), "done"),
        (ConnectionError("lost"), "waiting_for_approval"),
        (ToolError("declined"), "failed"),
    ],
    ids=repr,
)
def test_a_write_falls_back_only_when_it_is_known_not_to_have_happened(harness, error, state):
    payments = []

    @harness.app.tool(effect="write", approval=False)
    def pay_with_backup() -> str:
        payments.append("pay_with_backup")
        return "paid"

    service = FlakyService(harness, error, effect="write", approval=False, fallback=pay_with_backup)
    run = harness.start(service.workflow)
    harness.advance("1m")
    assert (run.state, payments) == (state, ["pay_with_backup"] * (state == "done"))


def test_a_fallback_write_is_in_doubt_after_a_crash(harness):
    @harness.app.tool(effect="write", approval=False)
    async def pay_with_backup() -> str:
        return "paid"

    service = FlakyService(
        harness,
        Unavailable("down"),
        effect="write",
        approval=False,
        idempotent=True,
        retries=0,
        fallback=pay_with_backup,
    )
    harness.crash(during="fetch_price")
    run = harness.start(service.workflow)
    harness.advance("5m")
    assert ([request.kind for request in run.approvals()], len(service.call_times)) == (["in_doubt"], 1)


def test_a_fallback_cannot_bypass_approval(sqlite_app):
    @sqlite_app.tool(effect="write")
    def approved_write() -> str: ...

    with pytest.raises(DefinitionError, match="same approval"):
        sqlite_app.tool(effect="write", name="free", approval=False, fallback=approved_write)(approved_write.fn)


@pytest.mark.parametrize("status", [503, 401])
def test_a_model_falls_back(harness, status):
    with (
        Provider(*[(status, {"error": {"message": "no"}})] * 2) as primary_provider,
        Provider(chat_reply("spare")) as fallback_provider,
    ):
        spare = Model("openai-chat:spare", base_url=fallback_provider.url, price=(1, 10))
        model = Model("openai-chat:main", base_url=primary_provider.url, retries=1, fallback=spare)
        run = harness.start(harness.app.agent("agent", model=model), "hi")
        harness.advance("1s")
        assert (run.result(), run.steps()[-1].fallback) == ("spare", "openai-chat:spare")
        assert (len(primary_provider.requests), run.usage.cost) == (2 if status == 503 else 1, pytest.approx(0.002))


def test_a_failing_fallback_fails_the_call(sqlite_app):
    def raise_tool_error() -> str:
        raise ToolError("nor here")

    @sqlite_app.tool(effect="read", retries=0, fallback=raise_tool_error)
    def fetch_price() -> str:
        raise ConnectionError

    with pytest.raises(RunFailed, match="nor here"):
        define_calling_workflow(sqlite_app, fetch_price).run()
