import asyncio
import gzip
import logging
import socket
import subprocess
import sys
import time
import tracemalloc
from decimal import Decimal
from email.utils import formatdate

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from handrail import DefinitionError, Handrail, RunFailed, ToolContext, ToolError, Unavailable
from handrail.testing import ScriptedModel, call
from handrail.tools.http import pool
from handrail.tools.remote_errors import RemoteFailure
from tests.support.api import DROP, HANG, Api
from tests.support.flows import define_calling_workflow
from tests.support.waiting import wait_until

CTX = ToolContext("key", "run")
WRITE = {"effect": "write", "approval": False}
TOKEN = "tok-5ecret-value"


class Refund(BaseModel):
    """Send money back."""

    order_id: str
    amount: Decimal
    from_: str = Field("till", alias="from")
    note: str | None = None


class Search(TypedDict, total=False):
    q: str
    tags: list[str]
    open: bool
    after: int | None


class Receipt(BaseModel):
    id: int


@pytest.fixture
def api():
    with Api() as server:
        yield server


def call_directly(tool, **arguments):
    return asyncio.run(tool.fn(ctx=CTX, **arguments))


def get_call_error(tool, **arguments):
    with pytest.raises(Exception) as caught:
        call_directly(tool, **arguments)
    return caught.value


def test_a_write_sends_what_was_approved_and_returns_its_type(sqlite_app, api):
    api.answers = [(201, {"id": 7})]
    url = api.url + "/orders/{order_id}/refunds"
    refund = sqlite_app.http_tool("refund", "post", url, input=Refund, output=Receipt, effect="write")

    @sqlite_app.workflow
    async def refund_order() -> int:
        return (await refund("A 1", "9.90")).id

    run = refund_order.start()
    assert (run.wait(), api.requests) == ("waiting_for_approval", [])
    [request] = run.approvals()
    request.approve(by="dana", arguments={**request.arguments, "amount": "5.00"})
    assert run.result() == 7
    [sent] = api.requests
    assert (sent.method, sent.path, sent.body) == ("POST", "/orders/A%201/refunds", {"amount": "5.00", "from": "till"})


@pytest.mark.parametrize("method", ["GET", "DELETE", "HEAD"])
def test_other_arguments_join_the_query(sqlite_app, api, method):
    tool = sqlite_app.http_tool("find", method, api.url + "/find?v=2", input=Search, effect="read")
    define_calling_workflow(sqlite_app, tool, q="a&v=3#", tags=["x", "y"], open=True, after=None).run()
    assert [(request.path, request.body) for request in api.requests] == [
        ("/find?v=2&q=a%26v%3D3%23&tags=x&tags=y&open=true", None)
    ]


@pytest.mark.parametrize("input_type", [Search, {"properties": {"q": {"type": "string"}}}])
def test_a_model_sees_the_input_and_cannot_add_to_it(sqlite_app, api, input_type):
    tool = sqlite_app.http_tool("find", "GET", api.url, input=input_type, description="Find orders.", effect="read")
    model = ScriptedModel([call("find", q="tea", admin=True), call("find", q="tea")], "done")
    sqlite_app.agent("a", model=model, tools=[tool]).run("go")
    [spec] = model.conversations[0].tools
    assert (spec.description, spec.schema["properties"]["q"]["type"]) == ("Find orders.", "string")
    assert [result.outcome for result in model.conversations[1].turns[-1]] == ["failed", "success"]
    assert [request.path for request in api.requests] == ["/?q=tea"]


def test_an_argument_may_be_called_ctx_or_self(sqlite_app, api):
    tool = sqlite_app.http_tool("t", "GET", api.url + "/{ctx}/{self}", effect="read")
    define_calling_workflow(sqlite_app, tool, ctx="a", self=2).run()
    assert api.requests[0].path == "/a/2"


@pytest.mark.parametrize(
    ("value", "escaped"),
    [
        ("a?b#c", "a%3Fb%23c"),
        ("a\r\nX: y", "a%0D%0AX%3A%20y"),
        ("%2e%2e", "%252e%252e"),
        ("@é;{id}", "%40%C3%A9%3B%7Bid%7D"),
    ],
)
def test_an_argument_is_escaped_in_the_url(sqlite_app, api, value, escaped):
    call_directly(sqlite_app.http_tool("t", "GET", api.url + "/a/{id}/b?x={id}", effect="read"), id=value)
    assert api.requests[0].path == f"/a/{escaped}/b?x={escaped}"


@pytest.mark.parametrize(
    "value", ["", ".", "..", "a/b", "a\\b", "/", None, ["a"], pytest.param("x" * 70_000, id="long")]
)
def test_an_argument_that_could_reshape_the_path_is_never_sent(sqlite_app, api, value):
    error = get_call_error(sqlite_app.http_tool("t", "GET", api.url + "/a/{id}/b", effect="read"), id=value)
    assert (type(error), api.requests) == (ToolError, [])


def test_allow_slashes_still_rejects_parent_segments(sqlite_app, api):
    tool = sqlite_app.http_tool("t", "GET", api.url + "/projects/{id}", effect="read", allow_slashes=True)
    call_directly(tool, id="group/name")
    assert type(get_call_error(tool, id="group/../x")) is ToolError
    assert [request.path for request in api.requests] == ["/projects/group%2Fname"]


def test_an_open_schema_cannot_override_the_urls_own_query(sqlite_app, api):
    tool = sqlite_app.http_tool("t", "GET", api.url + "?tenant=a", input={"additionalProperties": True}, effect="read")
    assert (type(get_call_error(tool, tenant="b")), api.requests) == (ToolError, [])


def test_an_idempotent_write_is_repeated_with_the_same_key(sqlite_app, api):
    api.answers = [(502, b""), (200, {})]
    workflow = define_calling_workflow(sqlite_app, sqlite_app.http_tool("t", "POST", api.url, idempotent=True, **WRITE))
    workflow.run(), workflow.run()
    first, again, other = (request.headers["Idempotency-Key"] for request in api.requests)
    assert first == again != other


BROKEN_RESPONSES = {
    "empty": (200, b""),
    "html": (200, b"<html>"),
    "binary": (200, b"\xff\xfe"),
    "off-schema": (200, {"id": "x"}),
    "cut short": (200, {"id": 1}, {"Content-Length": 99}),
    "bad gzip": (200, gzip.compress(b'{"id": 1}')[:-4], {"Content-Encoding": "gzip"}),
    "500": (500, {}),
    "dropped": DROP,
}


@pytest.mark.parametrize("response", BROKEN_RESPONSES.values(), ids=BROKEN_RESPONSES)
def test_a_broken_response_fails_a_read_and_puts_a_write_in_doubt(sqlite_app, api, response):
    api.answers = [response]
    read = sqlite_app.http_tool("r", "GET", api.url, output=Receipt, effect="read", retries=0)
    with pytest.raises(RunFailed) as caught:
        define_calling_workflow(sqlite_app, read).run()
    assert caught.value.error["code"] == "step_failed"
    run = define_calling_workflow(
        sqlite_app, sqlite_app.http_tool("w", "POST", api.url, output=Receipt, **WRITE)
    ).start()
    run.wait()
    assert [request.kind for request in run.approvals()] == ["in_doubt"]
    assert [request.method for request in api.requests] == ["GET", "POST"]


@pytest.mark.parametrize(("response", "options"), [((204, b""), {}), ((200, b"OK"), {"output": None})])
def test_a_body_can_be_absent_or_ignored(sqlite_app, api, response, options):
    api.answers = [response]
    assert (
        define_calling_workflow(sqlite_app, sqlite_app.http_tool("t", "DELETE", api.url, **WRITE, **options)).run()
        is None
    )


@pytest.mark.parametrize(
    ("status", "error_type"),
    [(404, ToolError), (422, ToolError), (429, Unavailable), *((code, RemoteFailure) for code in (408, 499, 503))],
)
def test_the_status_determines_whether_the_call_was_executed(sqlite_app, api, status, error_type):
    api.answers = [(status, {"error": "why"})]
    error = get_call_error(sqlite_app.http_tool("t", "POST", api.url, **WRITE))
    assert (type(error), f"got {status}" in str(error), "why" in str(error)) == (error_type, True, True)
    assert getattr(error, "status_code", None) == (status if error_type is RemoteFailure else None)


def test_408_retries_a_read_and_an_idempotent_write_but_no_other_write(harness, api):
    app, api.answers = harness.app, [(408, {})]
    tools = (
        app.http_tool("read", "GET", api.url, effect="read", retries=1),
        app.http_tool("keyed", "PUT", api.url, idempotent=True, retries=1, **WRITE),
        app.http_tool("plain", "POST", api.url, **WRITE),
    )
    read, keyed, plain = (harness.start(define_calling_workflow(app, tool)) for tool in tools)
    harness.advance("1m")
    assert sorted(request.method for request in api.requests) == ["GET", "GET", "POST", "PUT", "PUT"]
    assert (read.state, read.details().error["code"]) == ("failed", "unavailable")
    assert [request.kind for run in (keyed, plain) for request in run.approvals()] == ["in_doubt"] * 2


def test_retry_after_is_seconds_or_a_date(sqlite_app, api):
    values = ["7", formatdate(time.time() + 600, usegmt=True), formatdate(0, usegmt=True), "9" * 400, "nan", "-1", ""]
    api.answers = [(429, b"", {"Retry-After": value}) for value in values]
    tool = sqlite_app.http_tool("t", "GET", api.url, effect="read")
    delays = [get_call_error(tool).retry_after for _ in values]
    assert delays == [7, pytest.approx(600, abs=30), 0, 86400, None, None, None]


def test_a_write_that_never_connected_did_not_happen(sqlite_app):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        tool = sqlite_app.http_tool("t", "POST", f"http://127.0.0.1:{unlistening.getsockname()[1]}", **WRITE)
        assert type(get_call_error(tool)) is Unavailable


@pytest.mark.parametrize("limit", ["read_timeout", "timeout"])
def test_a_silent_server_times_out(sqlite_app, api, limit):
    api.answers = [HANG]
    tool = sqlite_app.http_tool("t", "GET", api.url, effect="read", retries=0, **{limit: 1})
    with pytest.raises(RunFailed, match="did not finish"):
        define_calling_workflow(sqlite_app, tool).run()


def test_a_call_that_finds_every_connection_busy_is_not_sent(sqlite_app, api, monkeypatch):
    monkeypatch.setattr(pool, "MAX_CONNECTIONS", 1)
    api.answers = [HANG, (200, 1)]
    slow = sqlite_app.http_tool("slow", "GET", api.url, effect="read")
    quick = sqlite_app.http_tool("quick", "POST", api.url, timeout=1, **WRITE)

    async def exhaust_pool():
        slow_call = asyncio.create_task(slow.fn(ctx=CTX))
        await asyncio.to_thread(wait_until, lambda: api.requests)
        with pytest.raises(Unavailable, match="busy"):
            await quick.fn(ctx=CTX)
        slow_call.cancel()

    asyncio.run(exhaust_pool())
    assert (call_directly(slow), len(api.requests)) == (1, 2)


def test_a_body_is_capped_before_and_after_it_is_inflated(sqlite_app, api):
    zipped = {"Content-Encoding": "gzip"}
    gzip_bomb = gzip.compress(b" " * 50_000_000)
    api.answers = [
        (200, gzip.compress(b"[1]"), zipped),
        (200, "x" * 100_000),
        (404, "x" * 100_000),
        (200, gzip_bomb, zipped),
    ]
    tool = sqlite_app.http_tool("t", "GET", api.url, effect="read", max_response_bytes=100_000)
    assert call_directly(tool) == [1]
    assert "over max_response_bytes" in str(get_call_error(tool))
    assert type(get_call_error(tool)) is ToolError
    tracemalloc.start()
    error, (_, peak) = get_call_error(tool), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "over max_response_bytes" in str(error) and peak < 5_000_000


@pytest.mark.parametrize(
    ("effect", "status", "error_type"),
    [("read", 302, ToolError), ("write", 307, ToolError), ("write", 303, RemoteFailure)],
)
def test_redirects_are_not_followed_by_default(sqlite_app, api, effect, status, error_type):
    api.answers = [(status, b"", {"Location": "/there"})]
    assert (type(get_call_error(sqlite_app.http_tool("t", "POST", api.url, effect=effect))), len(api.requests)) == (
        error_type,
        1,
    )


def test_redirects_can_be_followed_within_the_origin(sqlite_app, api):
    tool = sqlite_app.http_tool("t", "POST", api.url, input=Search, follow_redirects=True, **WRITE)
    api.answers = [(307, b"", {"Location": "/moved"}), (303, b"", {"Location": api.url + "/result"}), (200, 5)]
    assert call_directly(tool, q="a") == 5
    assert [(request.method, request.path, request.body) for request in api.requests[1:]] == [
        ("POST", "/moved", {"q": "a"}),
        ("GET", "/result", None),
    ]
    with Api() as other:
        for location in (other.url, "/loop"):
            api.answers = [(307, b"", {"Location": location})]
            assert "not followed" in str(get_call_error(tool))
        assert other.requests == []


def test_an_error_after_a_303_redirect_leaves_the_write_in_doubt(sqlite_app, api):
    api.answers = [(303, b"", {"Location": "/result"}), (429, b"")]
    assert (
        type(get_call_error(sqlite_app.http_tool("t", "POST", api.url, follow_redirects=True, **WRITE)))
        is RemoteFailure
    )


@pytest.mark.parametrize("style", ["sync", "async"])
def test_every_tenant_sends_its_own_credentials_and_no_cookies(sqlite_app, api, style):
    def get_headers(ctx):
        return {"Authorization": f"Bearer {ctx.tenant}"}

    async def get_headers_async(ctx):
        return get_headers(ctx)

    api.answers = [(200, {}, {"Set-Cookie": "login=first"})]
    tool = sqlite_app.http_tool(
        "t", "GET", api.url, effect="read", headers=get_headers if style == "sync" else get_headers_async
    )
    workflow = define_calling_workflow(sqlite_app, tool)
    for tenant in ("a", "b"):
        workflow.options(tenant=tenant).run()
    sent = [(request.headers["Authorization"], request.headers["Cookie"]) for request in api.requests]
    assert sent == [("Bearer a", None), ("Bearer b", None)]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (lambda ctx: {"Authorization": f"Bearer {TOKEN}"}, 401),
        (lambda ctx: {"Authorization": f"Bearer {TOKEN}"}, 500),
        (lambda ctx: {"Authorization": f"Bearer {TOKEN}\n"}, 200),
        (lambda ctx: {}[TOKEN], 200),
    ],
)
def test_credentials_reach_neither_the_journal_nor_the_log(sqlite_app, api, tmp_path, caplog, headers, status):
    caplog.set_level(logging.INFO)
    api.answers = [(status, {"error": f"{TOKEN} and key-in-the-url are wrong"})]
    tool = sqlite_app.http_tool("t", "GET", api.url + "?key=key-in-the-url", effect="read", headers=headers, retries=0)
    run = define_calling_workflow(sqlite_app, tool).start()
    assert run.wait() == "failed"
    recorded = caplog.text.encode() + b"".join(path.read_bytes() for path in tmp_path.glob("handrail.db*"))
    assert b"t got" in recorded or b"header" in recorded
    assert TOKEN.encode() not in recorded and b"key-in-the-url" not in recorded


def test_the_environments_proxy_is_used(sqlite_app, api, monkeypatch):
    with Api() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        call_directly(sqlite_app.http_tool("t", "GET", api.url + "/a", effect="read"))
    pool._get_pool.cache_clear()  # A later server may reuse the port.
    assert ([request.path for request in proxy.requests], api.requests) == ([api.url + "/a"], [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": "http://{host}/a"}, "placeholder in its host"),
        ({"url": "http://127.0.0.1{path}"}, "placeholder in its host"),
        ({"url": "{base}/a"}, "placeholder in its host"),
        ({"url": "/orders"}, "such as https://"),
        ({"url": None}, "such as https://"),
        ({"url": "http://me:pw@127.0.0.1/"}, "with headers="),
        ({"url": "http://127.0.0.1/{id"}, "stray brace"),
        ({"url": "http://127.0.0.1/?{key}=1"}, "parameter's name"),
        ({"url": "http://127.0.0.1/{id}", "input": Refund}, "no such field"),
        ({"url": "http://127.0.0.1/{q}", "input": Search}, "Make it required"),
        ({"url": "http://127.0.0.1/?q=1", "input": Search}, "in both"),
        ({"method": "FETCH"}, "method of t must be 'GET', .*got 'FETCH'"),
        ({"input": int}, "Pydantic model"),
        ({"input": {"type": "array"}}, '"type": "object"'),
        ({"output": socket.socket}, "output="),
        ({"output": {"type": "object"}}, "output="),
        ({"headers": {"Key": None}}, "Key header"),
        ({"headers": lambda: {"Key": "k"}}, "one argument"),
        ({"timeout": 5, "connect_timeout": 5}, "below its timeout"),
        ({"max_response_bytes": 0}, "from 1 to"),
        ({"effect": None}, "needs effect="),
        ({"retry": 1}, "not an option"),
    ],
)
def test_an_invalid_definition_is_rejected_with_its_fix(change, message):
    with pytest.raises(DefinitionError, match=message):
        Handrail().http_tool("t", **{"method": "GET", "url": "http://127.0.0.1/", "effect": "read", **change})


def test_an_app_without_these_tools_imports_neither_library():
    program = "import sys, handrail; handrail.Handrail(); print({'httpx', 'mcp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
