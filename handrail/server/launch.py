"""Runs the server in the foreground of this process, for `handrail serve`."""

import contextlib
import os
import socket
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple, Protocol, runtime_checkable

import uvicorn
from fastapi import FastAPI

from handrail.client import shared_settings
from handrail.client.keys import ADMIN, Keys
from handrail.core.errors import InvalidInput
from handrail.core.event_loop import run_sync
from handrail.workers.gc_tuning import raise_gc_thresholds
from handrail.workers.launch import exit_on_signal
from handrail.workers.local import LocalWorker

FIRST_KEY_NAME = "admin"


class ServedClient(Protocol):
    keys: Keys
    has_broker: bool

    def asgi(self) -> FastAPI: ...


@runtime_checkable
class WorkerProvider(Protocol):
    def worker(self) -> LocalWorker: ...


class ServerInfo(NamedTuple):
    url: str
    login_url: str | None  # Set only at the first start of a server on this database.
    works_runs: bool


def run_server(client: ServedClient, host: str, port: int, on_listening: Callable[[ServerInfo], None]) -> None:
    application = client.asgi()

    class StreamClosingServer(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            application.state.handrail.is_stopping = True  # Otherwise open streams would delay the shutdown.
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        application, access_log=False, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=10
    )
    worker = client.worker() if isinstance(client, WorkerProvider) and not client.has_broker else None
    exit_on_signal()
    with _open_listener(host, port) as listener, worker or contextlib.nullcontext():
        url = _get_listener_url(listener)
        is_first_start = run_sync(shared_settings.store_server_url(application.state.handrail.executor, url))
        login_url = _create_first_login_url(client) if is_first_start else None
        raise_gc_thresholds()
        on_listening(ServerInfo(url, login_url, worker is not None))
        StreamClosingServer(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InvalidInput(f"Cannot listen on {host}:{port}: {reason}. Choose another --port or --host.") from None


def _get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _create_first_login_url(client: ServedClient) -> str:
    """The key's secret is discarded, so the key can be used only through login links."""
    with contextlib.suppress(InvalidInput):  # A key with this name already exists.
        client.keys.create(FIRST_KEY_NAME, [ADMIN])
    return client.keys.login_url(FIRST_KEY_NAME, expires="1h")
