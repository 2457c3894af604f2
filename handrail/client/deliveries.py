"""Notices, and the log of their deliveries."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail.client import shared_settings
from handrail.client.context import resolve_actor
from handrail.client.pagination import Page, build_page, find_by_id, parse_cursor
from handrail.client.records import to_datetime
from handrail.core.errors import InvalidInput, NotFound
from handrail.core.event_loop import make_sync
from handrail.core.principal import Principal
from handrail.core.text import check_name, format_value
from handrail.engine.commands import outbox
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import deliveries
from handrail.store.deliveries import PENDING, STATUSES, DeliveryRow
from handrail.store.settings import list_setting_names
from handrail.store.sql.statements import Connection


@dataclass(frozen=True)
class Notice:
    """An event that is sent to subscribers. `id` is the same in every attempt. `data` is its subject at time `at`."""

    id: str
    type: str
    at: datetime
    data: dict[str, Any]


@dataclass(frozen=True)
class LogEntry:
    """The result of one delivery attempt."""

    at: datetime
    result: str


@dataclass(frozen=True)
class Delivery:
    """The delivery of one notice to one subscriber."""

    id: str
    subscriber: str
    event: str
    subject: str  # The id of the request, run or batch.
    status: str  # One of pending, delivered and failed.
    attempts: int
    created_at: datetime
    next_attempt_at: datetime | None
    log: list[LogEntry]

    @classmethod
    def from_row(cls, row: DeliveryRow) -> Delivery:
        due = to_datetime(row.due_at) if row.status == PENDING else None
        log = [LogEntry(to_datetime(at), result) for at, result in json.loads(row.log)]
        return cls(
            row.id,
            row.subscriber,
            row.event,
            row.subject,
            row.status,
            row.attempts,
            to_datetime(row.created_at),
            due,
            log,
        )


class Deliveries:
    """The delivery log and the webhook secrets, available as `app.deliveries`."""

    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        # For each webhook that this process's app defines, whether its secret is generated.
        self._webhooks: dict[str, bool] = {}

    async def apage(self, *, status: str | None = None, limit: int = 50, cursor: str | None = None) -> Page[Delivery]:
        """Return a page of deliveries, newest first. `cursor` is the `next` of the previous page."""
        if status not in (None, *STATUSES):
            raise InvalidInput(f"status must be one of {', '.join(STATUSES)}, got {format_value(status)}.")
        rows = await self._executor.read(
            deliveries.list_deliveries, limit=limit + 1, status=status, before=parse_cursor(cursor)
        )
        return build_page(rows, limit, Delivery.from_row, lambda row: row.pk)

    async def aredeliver(self, id: str, *, by: Principal | str | None = None) -> Delivery:
        """Send a delivery again now, with a new series of retries. `id` may be a unique prefix."""
        row = await find_by_id(self._executor, "delivery", _list_by_id, id, tenant=None, prefix=True)
        return Delivery.from_row(await self._executor.execute(resolve_actor(by).id, outbox.requeue_delivery, row.pk))

    async def asecret(self, webhook: str | None = None) -> str:
        """Return the generated secret of the webhook with that name, which may be omitted if there is only one."""
        if webhook is not None and self._webhooks.get(check_name("A webhook's name", webhook)) is False:
            raise InvalidInput(
                f"The webhook {webhook} is signed with the secret= in its definition, which is not stored."
            )
        names = await self._list_webhooks_with_generated_secrets()
        if webhook is None and len(names) > 1:
            raise InvalidInput(f"Each webhook has its own secret. Pass the name of one of these: {', '.join(names)}.")
        if webhook is None and names:
            webhook = names[0]
        if webhook not in names:
            raise NotFound(
                f"No webhook{f' named {webhook}' if webhook else ''} has a generated secret. "
                f"Known: {', '.join(names) or 'none'}. Until a worker has started with a new webhook, pass --app."
            )
        setting_name = shared_settings.WEBHOOK_SECRET_PREFIX + webhook
        return f"whsec_{await shared_settings.get_or_create_secret(self._executor, setting_name)}"

    def _register_webhook(self, name: str, *, has_generated_secret: bool) -> None:
        self._webhooks[name] = has_generated_secret

    async def _list_webhooks_with_generated_secrets(self) -> list[str]:
        if self._webhooks:
            return sorted(name for name, is_generated in self._webhooks.items() if is_generated)
        stored_names = await self._executor.read(list_setting_names, shared_settings.WEBHOOK_SECRET_PREFIX)
        return sorted(name.removeprefix(shared_settings.WEBHOOK_SECRET_PREFIX) for name in stored_names)

    page = make_sync(apage)
    redeliver = make_sync(aredeliver)
    secret = make_sync(asecret)


def _list_by_id(db: Connection, *, id: str = "", id_prefix: str = "", **_: object) -> list[DeliveryRow]:
    return [row for row in deliveries.find_deliveries_by_prefix(db, id or id_prefix) if id_prefix or row.id == id]
