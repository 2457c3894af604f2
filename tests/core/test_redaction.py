"""An unexpected exception keeps its type, literal text, status fields and frames, and loses its runtime values."""

import json
import logging
import os
import sqlite3
import subprocess

import httpx
import pydantic
import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from handrail import Instructions, RunFailed, ToolError
from handrail.core.error_codec import describe_error, encode_failure
from handrail.testing import ScriptedModel, call
from tests.support.api import Api
from tests.support.waiting import wait_until

SECRET = "correcthorsebattery"  # No pattern can tell it from a word.


class Account(pydantic.BaseModel):
    name: str
    limits: dict[str, int]


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError(SECRET)

    @property
    def response(self):
        raise RuntimeError(SECRET)


def raise_formatted():
    raise RuntimeError(f"Login with {SECRET} failed after {len('abc')} attempts")


def raise_assigned():
    message = "The ledger is closed"
    raise ValueError(message)


def raise_hard_coded_variable():
    password = "correcthorsebattery"
    raise ValueError(password)


def raise_hard_coded_token():
    raise ValueError("Refused sk-live-0123456789abcdef")


def raise_with_cause_and_note():
    try:
        int(SECRET)
    except ValueError as cause:
        error = OSError(SECRET)
        error.add_note(SECRET)
        raise error from cause


def raise_group():
    raise ExceptionGroup(SECRET, [KeyError(SECRET), ValueError(SECRET)])


def raise_unprintable():
    raise UnprintableError


def raise_for_status():
    httpx.Response(404, request=httpx.Request("GET", f"http://127.0.0.1/bot{SECRET}/updates")).raise_for_status()


def read_missing_variable():
    return os.environ["HANDRAIL_TEST_MISSING"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (raise_formatted, "RuntimeError: Login with <redacted> failed after 3 attempts"),
        (raise_assigned, "ValueError: The ledger is closed"),
        (raise_hard_coded_variable, "ValueError"),
        (raise_hard_coded_token, "ValueError: Refused ***"),
        (raise_with_cause_and_note, "OSError"),
        (raise_group, "KeyError; ValueError"),
        (raise_unprintable, f"{__name__}.UnprintableError"),
        (raise_for_status, "httpx.HTTPStatusError (status 404)"),
        (read_missing_variable, "KeyError: 'HANDRAIL_TEST_MISSING'"),
        (lambda: {}[SECRET], "KeyError"),
        (lambda: {}[(SECRET, 1)], "KeyError"),
        (lambda: {}[12345678.5], "KeyError"),
        (lambda: int("correcthorsebattery"), "ValueError"),
        (lambda: getattr(None, SECRET), "AttributeError: 'NoneType' object has no attribute <redacted>"),
        (lambda: SECRET.total, "AttributeError: 'str' object has no attribute 'total'"),
        (lambda: len(SECRET) + SECRET, "TypeError: unsupported operand type(s) for +: 'int' and 'str'"),
        (lambda: len(SECRET) / 0, "ZeroDivisionError: division by zero"),
        (lambda: os.stat(SECRET), "FileNotFoundError (errno 2: No such file or directory)"),
        (
            lambda: subprocess.run(["false", SECRET], check=True),
            "subprocess.CalledProcessError (exit code 1)",
        ),
        (
            lambda: Account.model_validate({"limits": {SECRET: SECRET}}),
            "pydantic_core._pydantic_core.ValidationError (missing name, int_parsing)",
        ),
    ],
)
def test_a_summary_has_only_allowlisted_content(function, expected):
    try:
        function()
    except Exception as error:
        summary, stored = describe_error(error), encode_failure(error)
    assert summary == expected
    assert SECRET not in stored
    assert f'"{__file__}", line' in json.loads(stored)["traceback"]
    assert f"in {function.__name__}" in stored


@pytest.mark.parametrize("source", ["read", "write", "reconcile", "instructions", "handler"])
def test_no_record_notice_span_log_or_prompt_has_the_secret(sqlite_app, sqlite_url, caplog, source):
    caplog.set_level(logging.DEBUG, "handrail")
    tracing = sqlite_app.trace(exporter := InMemorySpanExporter(), payloads=True)

    def raise_secret(*_):
        subprocess.run(["false", SECRET], check=True)

    def send_request() -> None:
        if source != "handler":
            raise_secret()

    options = {"effect": "write", "approval": False} if source in ("write", "reconcile") else {"effect": "read"}
    if source == "reconcile":
        options["reconcile"] = lambda: raise_secret()
    tool = sqlite_app.tool(retries=0, **options)(send_request)
    model = ScriptedModel(call("send_request"), "Done")
    variables = {"plan": lambda ctx: raise_secret() if source == "instructions" else "free"}
    agent = sqlite_app.agent(
        "sender", model=model, tools=[tool], instructions=Instructions(base="{{ plan }}", variables=variables)
    )
    if source == "handler":
        sqlite_app.on("run.ended")(raise_secret)
    with Api() as receiver, sqlite_app.worker():
        sqlite_app.webhook(receiver.url)
        run = agent.start("Send it")
        if run.wait(30) == "waiting_for_approval":
            run.approvals()[0].resolve("failed", by="dana")
        run.outcome(30)
        wait_until(lambda: all(delivery.log for delivery in sqlite_app.deliveries.page().items) and receiver.requests)
    assert wait_until(exporter.get_finished_spans) and tracing.flush(30)

    with sqlite3.connect(sqlite_url.removeprefix("sqlite:///")) as db:
        dump = "\n".join(db.iterdump())
    db.close()
    spans = [span.to_json() for span in exporter.get_finished_spans()]
    assert "CalledProcessError (exit code 1)" in dump
    assert SECRET not in str([dump, spans, caplog.text, model.conversations, [sent.raw for sent in receiver.requests]])


def test_messages_written_for_the_reader_are_kept(sqlite_app, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)

    @sqlite_app.tool(effect="read")
    def get_order(order_id: str) -> str:
        raise ToolError(f"There is no order {order_id}.")

    @sqlite_app.workflow
    async def check_order(order_id: str) -> None:
        try:
            await get_order(order_id)
        except ToolError as error:
            raise ValueError(f"{error} Checked {order_id} with {SECRET}") from None

    with pytest.raises(RunFailed, match=r"ValueError: There is no order A100\. Checked A100 with \*\*\*"):
        check_order.run("A100")


def test_the_full_exception_goes_to_the_log_only_on_request(monkeypatch, caplog):
    monkeypatch.setenv("HANDRAIL_LOG_EXCEPTIONS", "1")
    with pytest.raises(RuntimeError) as raised:
        raise_formatted()
    assert SECRET not in encode_failure(raised.value)
    assert SECRET not in describe_error(raised.value)
    assert caplog.text.count(f"Login with {SECRET}") == 1


def test_a_workflow_keeps_the_messages_of_its_own_package_only():
    library, application = {}, {}
    exec(compile("def fail(text): raise ValueError(text)", "/env/site-packages/client/api.py", "exec"), library)
    source = "def run(fail, text): fail(text)\ndef fail(text): raise ValueError(text)"
    exec(compile(source, "/env/site-packages/shop/flows.py", "exec"), application)
    for namespace, expected in ((application, "ValueError: A100"), (library, "ValueError")):
        with pytest.raises(ValueError, match="A100") as raised:
            application["run"](namespace["fail"], "A100")
        error = raised.value.with_traceback(raised.tb.tb_next)  # A workflow's traceback has no frame of this test.
        assert describe_error(error, from_workflow=True) == expected
