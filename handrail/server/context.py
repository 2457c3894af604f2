"""The state that all routes of one server share."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from handrail.client.base import BaseClient
from handrail.client.context import ClientContext
from handrail.core.settings import Settings
from handrail.engine.commands.executor import CommandExecutor
from handrail.observability.metrics import Metrics


@dataclass
class ServerContext:
    client: BaseClient
    client_context: ClientContext
    executor: CommandExecutor
    describe_tool: Callable[[str], str]  # Returns "" for a tool that this process does not define.
    settings: Settings
    metrics: Metrics
    flower_url: str | None
    stream_count: int = 0
    is_stopping: bool = False


def get_server_context(request: HTTPConnection) -> ServerContext:
    context: ServerContext = request.app.state.handrail
    return context
