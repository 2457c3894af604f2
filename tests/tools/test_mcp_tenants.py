"""Each tenant has its own connection to an MCP server, and with a command, its own server process."""

import asyncio
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from handrail import DefinitionError, Unavailable
from handrail.engine.log_context import current_run_spec
from handrail.tools.mcp.catalog import create_connection_pool
from handrail.tools.mcp.limits import ConnectionLimits
from tests.support.api import Api
from tests.support.waiting import run_concurrently, wait_until

COMMAND = [sys.executable, Path(__file__).parents[1] / "support/minimal_mcp_server.py"]


def define_caller(app, tool):
    @app.workflow
    async def call_tool() -> str:
        return await tool()

    return lambda tenant: call_tool.options(tenant=tenant).run()


def define_get_pid(app, **options):
    [tool] = app.mcp_tools(COMMAND, effect="read", **options)
    call_tool = define_caller(app, tool)
    return lambda tenant: int(call_tool(tenant))


def test_tenants_share_no_connection_and_reuse_their_own(sqlite_app):
    get_pid = define_get_pid(sqlite_app)
    pids = [get_pid(tenant) for tenant in ("acme", "globex", None)]
    assert len(set(pids)) == 3
    assert [get_pid(tenant) for tenant in ("acme", "globex", None)] == pids
    sqlite_app.close()
    assert not any(map(psutil.pid_exists, pids))


def test_the_least_recently_used_connection_closes_at_the_limit(sqlite_app):
    get_pid = define_get_pid(sqlite_app, max_connections=2)
    acme_pid, globex_pid, _, _ = map(get_pid, ("acme", "globex", "acme", "initech"))
    assert not psutil.pid_exists(globex_pid)
    assert get_pid("acme") == acme_pid


def test_more_concurrent_tenants_than_connections_all_finish(sqlite_app):
    get_pid = define_get_pid(sqlite_app, max_connections=2)
    pids = run_concurrently(*(lambda index=index: get_pid(f"tenant-{index}") for index in range(6)))
    assert len(set(pids)) == 6
    assert sum(map(psutil.pid_exists, pids)) <= 2


def test_an_idle_connection_closes_and_the_next_call_opens_another(sqlite_app):
    get_pid = define_get_pid(sqlite_app, idle_timeout=0.05)
    pid = get_pid("acme")
    wait_until(lambda: not psutil.pid_exists(pid))
    assert get_pid("acme") != pid


def test_a_connection_in_use_is_neither_evicted_nor_closed_as_idle():
    pool = create_connection_pool(COMMAND, None, None, None, 30)
    pool.limits = ConnectionLimits(max_connections=1, idle_timeout=0.01)

    async def call_as_two_tenants():
        async with pool.acquire_client(30) as client:
            current_run_spec.set(SimpleNamespace(tenant="acme"))
            with pytest.raises(Unavailable, match="max_connections=1"):
                async with pool.acquire_client(0.1):
                    pass
            result = await client.call_tool("get_pid", {})
        await pool.close()
        return result

    assert asyncio.run(call_as_two_tenants()).content[0].text.isdecimal()


@pytest.mark.parametrize("value", [0, True, "4"])
def test_an_invalid_connection_limit_is_refused(sqlite_app, value):
    with pytest.raises(DefinitionError, match=f"max_connections must be a positive integer, got {value!r}"):
        sqlite_app.mcp_tools(COMMAND, max_connections=value)


def test_an_http_tool_passes_no_cookie_or_cached_result_to_another_tenant(sqlite_app):
    with Api() as api:
        api.answers = [(200, "for acme", {"Set-Cookie": "session=acme"}), (200, "for globex")]
        tool = sqlite_app.http_tool("get_account", "GET", api.url, effect="read", cache="1h")
        results = list(map(define_caller(sqlite_app, tool), ("acme", "globex", "acme")))
    assert results == ["for acme", "for globex", "for acme"]
    assert [request.headers["Cookie"] for request in api.requests] == [None, None]
