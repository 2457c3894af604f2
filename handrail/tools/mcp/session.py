"""A process's connections to an MCP server: one per tenant, because a server may keep state for each connection."""

import asyncio
import atexit
import math
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import anyio
from mcp import Client, MCPError, SessionNotFoundError
from mcp import Tool as ListedTool

from handrail.core.error_codec import describe_error
from handrail.core.errors import Unavailable
from handrail.core.event_loop import run_sync, spawn_task
from handrail.engine.log_context import current_run_spec
from handrail.tools.mcp.limits import ConnectionLimits
from handrail.tools.mcp.server import McpCallTrace, McpServer, current_trace
from handrail.tools.remote_errors import redact_message

# The SDK bounds each stage of a shutdown (close stdin, SIGTERM, SIGKILL); this covers their sum.
_SHUTDOWN_SECONDS = 10.0
_process_connections: set[_McpConnection] = set()


class _McpConnection:
    """One task opens and closes the client, as the SDK's cancel scopes require."""

    client: Client

    def __init__(self, server: McpServer, connect_timeout: float, idle_timeout: float) -> None:
        self._idle_timeout = idle_timeout
        self.pid, self.startup_finished = os.getpid(), asyncio.Event()
        self.tools: list[ListedTool] = []
        self.failure_reason: str | None = f"it did not answer within {connect_timeout:g} s"
        self.needs_health_check = False
        self._call_count, self._is_closing = 0, False
        self._is_connected: Callable[[], bool] = lambda: True
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + connect_timeout)
        self.task = spawn_task(self._run_client(server))
        _process_connections.add(self)
        self.task.add_done_callback(lambda _: _process_connections.discard(self))

    @property
    def is_usable(self) -> bool:
        return not (self._is_closing or self.scope.cancel_called) and self._is_connected()

    @property
    def is_idle(self) -> bool:
        return not self._call_count

    @contextmanager
    def track_call(self, on_exit: Callable[[], None]) -> Iterator[None]:
        self._call_count += 1
        self._update_idle_deadline()
        try:
            yield
        finally:
            self._call_count -= 1
            self._update_idle_deadline()
            if self._is_closing:
                self.close_when_idle()
            on_exit()

    def close_when_idle(self) -> None:
        """Close the connection after its calls finish, since interrupting a write would put it in doubt."""
        self._is_closing = True
        if not self._call_count:
            self.scope.cancel()

    def _update_idle_deadline(self) -> None:
        if self.failure_reason is None:  # While the server starts, the deadline is the connect timeout.
            self.scope.deadline = anyio.current_time() + self._idle_timeout if self.is_idle else math.inf

    async def _run_client(self, server: McpServer) -> None:
        current_trace.set(trace := McpCallTrace(acquire_timeout=120))
        try:
            with self.scope:
                async with server.open_client() as (self.client, self._is_connected):
                    # The SDK caches output schemas from this request. Otherwise it would fetch them after a call ran.
                    self.tools = [tool async for tool in _list_tools(self.client)]
                    self.failure_reason = None
                    self._update_idle_deadline()
                    self.startup_finished.set()
                    await anyio.sleep_forever()
        except Exception as error:
            status = trace.statuses[-1] if trace.statuses else 0
            message = redact_message(describe_error(error), server.secrets)
            self.failure_reason = f"it answered {status}" if status >= 400 else message
        finally:
            self._is_closing = True
            self.startup_finished.set()


class McpConnectionPool:
    """The connections of one process to one server. Use it only on the process's event loop."""

    def __init__(self, server: McpServer, connect_timeout: float) -> None:
        self.server, self._connect_timeout = server, connect_timeout
        self.limits = ConnectionLimits()
        self._reset_pool()

    async def list_tools(self) -> list[ListedTool]:
        """List the server's tools and disconnect, so that a process that only defines tools can fork safely."""
        try:
            async with self._use_connection(None) as connection:
                return connection.tools
        finally:
            await self.close()

    @asynccontextmanager
    async def acquire_client(self, timeout: float) -> AsyncIterator[Client]:
        """Raise Unavailable unless the server is ready within `timeout`. A slow server continues to start."""
        async with self._use_connection(timeout) as connection:
            try:
                yield connection.client
            except SessionNotFoundError:
                connection.close_when_idle()
                raise
            except asyncio.CancelledError:
                connection.needs_health_check = True  # The call timed out, so the server may be blocked.
                raise

    async def close(self) -> None:
        if self._pid != os.getpid():
            return
        for connection in self._open_connections:
            connection.close_when_idle()
        if closing := [connection.task for connection in self._open_connections if connection.is_idle]:
            await asyncio.wait(closing, timeout=_SHUTDOWN_SECONDS)

    @asynccontextmanager
    async def _use_connection(self, timeout: float | None) -> AsyncIterator[_McpConnection]:
        spec, deadline = current_run_spec.get(), None if timeout is None else anyio.current_time() + timeout
        try:
            async with asyncio.timeout_at(deadline):
                connection = await self._acquire_connection(spec.tenant if spec else "")
        except TimeoutError:
            raise Unavailable(
                f"All connections to the MCP server {self.server.label} are in use "
                f"(max_connections={self.limits.max_connections}).",
                retry_after=1,
            ) from None
        with connection.track_call(on_exit=self._notify_waiters):
            try:
                async with asyncio.timeout_at(deadline):
                    await connection.startup_finished.wait()
                    if connection.needs_health_check:
                        await connection.client.list_tools()
                        connection.needs_health_check = False
                failure_reason = connection.failure_reason
            except TimeoutError, MCPError:
                failure_reason = "it has stopped answering" if connection.needs_health_check else "it is still starting"
                if connection.needs_health_check:
                    connection.close_when_idle()
            if failure_reason:
                raise Unavailable(f"The MCP server {self.server.label} could not be reached: {failure_reason}")
            yield connection

    async def _acquire_connection(self, tenant: str) -> _McpConnection:
        """Return the tenant's connection. At max_connections, close the least recently used idle one and wait."""
        if self._pid != os.getpid():
            self._reset_pool()
        while not (connection := self._get_or_open_connection(tenant)):
            self._waiter_counts[tenant] += 1
            try:
                self._evict_idle_connection()
                await self._pool_changed.wait()
            finally:
                self._waiter_counts -= Counter([tenant])
        return connection

    def _get_or_open_connection(self, tenant: str) -> _McpConnection | None:
        connection = self._connections_by_tenant.pop(tenant, None)
        if connection and not connection.is_usable:
            connection.close_when_idle()
            connection = None
        if connection is None:
            if len(self._open_connections) >= self.limits.max_connections:
                return None
            connection = _McpConnection(self.server, self._connect_timeout, self.limits.idle_timeout)
            self._open_connections.add(connection)
            connection.task.add_done_callback(partial(self._remove_connection, tenant, connection))
        self._connections_by_tenant[tenant] = connection
        return connection

    def _evict_idle_connection(self) -> None:
        closing_count = sum(connection.scope.cancel_called for connection in self._open_connections)
        if closing_count >= len(self._waiter_counts):
            return
        for connection in self._connections_by_tenant.values():
            if connection.is_idle and not connection.scope.cancel_called:
                connection.close_when_idle()
                return

    def _remove_connection(self, tenant: str, connection: _McpConnection, _task: object) -> None:
        self._open_connections.discard(connection)
        if self._connections_by_tenant.get(tenant) is connection:
            del self._connections_by_tenant[tenant]
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._pool_changed.set()
        self._pool_changed.clear()

    def _reset_pool(self) -> None:
        """A forked child must neither use nor close its parent's connections."""
        self._pid, self._pool_changed = os.getpid(), asyncio.Event()
        self._connections_by_tenant: dict[str, _McpConnection] = {}  # The least recently used is first.
        self._open_connections: set[_McpConnection] = set()  # This includes those that are closing.
        self._waiter_counts = Counter[str]()


async def _list_tools(client: Client) -> AsyncIterator[ListedTool]:
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        if not (cursor := page.next_cursor):
            return


# This is registered on import, so it runs after the exit handler of any later worker has drained its calls.
@atexit.register
def _close_all() -> None:
    async def close_connections(connections: list[_McpConnection]) -> None:
        for connection in connections:
            connection.scope.cancel()
        await asyncio.wait([connection.task for connection in connections], timeout=_SHUTDOWN_SECONDS)

    if owned := [connection for connection in list(_process_connections) if connection.pid == os.getpid()]:
        with suppress(KeyboardInterrupt):
            run_sync(close_connections(owned))
