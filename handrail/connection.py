"""`Client`: a connection to a database and a broker. It is separate from `Handrail` so that it imports no agents."""

import threading
from typing import TYPE_CHECKING, Any

from handrail.alembic import schema
from handrail.client.base import BaseClient
from handrail.client.context import ClientContext
from handrail.core.errors import DefinitionError
from handrail.core.event_loop import run_sync
from handrail.core.forking import release_after_fork
from handrail.core.settings import Settings
from handrail.engine.commands.executor import CommandExecutor
from handrail.observability import tracing
from handrail.workers.celery.broker_url import parse_broker_url
from handrail.workers.celery.publisher import Publisher

if TYPE_CHECKING:
    from fastapi import FastAPI


class Client(BaseClient):
    """Starts, reads and controls runs without importing their code. It connects at first use.

    Args:
        database_url: A SQLite or PostgreSQL URL. The default is `HANDRAIL_DATABASE_URL`.
        broker_url: The Celery broker. The default is `HANDRAIL_BROKER_URL`, and "" selects no broker.
        celery: An existing Celery app to use instead of `broker_url`.
    """

    def __init__(self, database_url: str | None = None, broker_url: str | None = None, *, celery: Any = None) -> None:
        super().__init__(ClientContext(CommandExecutor(database_url or Settings().database_url)))
        self.broker_url = None if celery else Settings().broker_url if broker_url is None else broker_url
        if self.broker_url:
            parse_broker_url(self.broker_url)  # An invalid URL fails here, not at the first start.
        self.has_broker = bool(celery or self.broker_url)
        self._celery, self._celery_lock = celery, release_after_fork(threading.RLock())
        self._publisher = Publisher(self._get_celery)
        if self.has_broker:
            self._executor.listeners.append(self._publisher)
        self._tracing = tracing.create_tracing_from_environment(self._executor)
        if self._tracing:
            self._tracing.attach_hooks()

    @property
    def celery(self) -> Any:
        """The Celery app. Raises `DefinitionError` if there is no broker."""
        return self._get_celery()

    def asgi(self) -> FastAPI:
        """Return the HTTP API and the console as an ASGI app that can be mounted. It executes no runs."""
        from handrail.server.application import create_application

        return create_application(self, self._context, self._describe_tool, has_broker=self.has_broker)

    def trace(self, exporter: Any = None, *, payloads: bool = False) -> tracing.Tracing:
        """Export each run that finishes in this process to an OpenTelemetry span `exporter`, by default OTLP."""
        previous, self._tracing = self._tracing, tracing.Tracing(self._executor, exporter, payloads=payloads)
        if previous:
            previous.detach_hooks()
        self._tracing.attach_hooks()
        return self._tracing

    def upgrade_schema(self) -> tuple[str | None, str]:
        """Migrate the database, and return its revisions before and after."""
        return schema.upgrade_database(self._executor.database)

    async def aclose(self) -> None:
        """Close idle connections. Using the client again opens new ones."""
        self._publisher.close()
        self._executor.database.close()

    def close(self) -> None:
        run_sync(self.aclose())

    def _describe_tool(self, name: str) -> str:
        return ""

    def _get_celery(self) -> Any:
        if not self.has_broker:
            raise DefinitionError("Celery needs a broker. Set HANDRAIL_BROKER_URL, such as redis://localhost:6379/0.")
        with self._celery_lock:
            if self._celery is None:
                from handrail.workers.celery.app import create_celery

                self._celery = create_celery(self.broker_url or "")
        return self._celery
