"""Delivers the outbox's notices. Each subscriber has its own task, so that a slow one delays no other.

The recipients of notices. Only the app's code can define one.
"""

import asyncio
import contextlib
import inspect
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping

from handrail.calls.invocation import Attempt
from handrail.client.deliveries import Notice
from handrail.client.records import to_datetime
from handrail.core.error_codec import describe_error
from handrail.core.errors import DatabaseUnavailable, DefinitionError
from handrail.core.event_loop import spawn_task
from handrail.core.principal import normalize_names
from handrail.core.text import check_name, to_single_line
from handrail.core.values.callables import get_signature
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.maintenance import prune_deliveries
from handrail.engine.commands.outbox import DeliveryResult, lease_due, record_attempts
from handrail.store import deliveries
from handrail.store.deliveries import EVENTS

TIMEOUT_SECONDS = 20.0  # This must be well below the duration of a delivery's lease.


class Subscriber(ABC):
    def __init__(self, name: str, events: Collection[str]) -> None:
        self.name, self.events = check_name("A subscriber's name", name), normalize_names("An event", events)
        if not self.events or not set(self.events) <= set(EVENTS):
            raise DefinitionError(f"{name} must be given one or more of these events: {', '.join(EVENTS)}.")

    async def prepare_delivery(self) -> None:  # noqa: B027
        """Called when a worker first registers this subscriber."""

    @abstractmethod
    async def deliver_notice(self, notice: Notice) -> DeliveryResult:
        """Attempt one delivery. An exception counts as a failed attempt."""


class Handler(Subscriber):
    def __init__(self, fn: Callable[[Notice], object], events: Collection[str], name: str | None) -> None:
        # The name omits the module, which differs between a script and a worker that imports that script.
        super().__init__(name or getattr(fn, "__name__", ""), events)
        try:
            get_signature(fn).bind(None)
        except TypeError:
            raise DefinitionError(f"{self.name} must take one argument, the notice.") from None
        self._fn = fn

    async def deliver_notice(self, notice: Notice) -> DeliveryResult:
        async with Attempt(self.name, lambda: self._fn(notice), is_async=inspect.iscoroutinefunction(self._fn)) as call:
            await call.call_function({}, TIMEOUT_SECONDS)
        return DeliveryResult(True, "Handled")


log = logging.getLogger("handrail")

POLL_SECONDS = 0.1
MAX_CONCURRENT_DELIVERIES = 20  # The limit applies per subscriber.
FLUSH_TIMEOUT_SECONDS = 5.0
SUBSCRIPTION_TTL_SECONDS, DELIVERY_RETENTION_SECONDS = 7 * 86400, 30 * 86400


class NoticeDispatcher:
    def __init__(self, executor: CommandExecutor, subscribers: Mapping[str, Subscriber]) -> None:
        self._executor, self._subscribers = executor, subscribers
        self._registered: dict[str, Subscriber] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def register_subscribers(self) -> None:
        """Store the subscriptions, so that processes without this app's code also write notices to the outbox."""
        if (current := dict(self._subscribers)) != self._registered:
            for subscriber in current.values():
                await subscriber.prepare_delivery()
            events, now = {name: entry.events for name, entry in current.items()}, self._executor.clock.now()
            await self._executor.database.write(lambda db: deliveries.set_subscriptions(db, events, now))
            self._registered = current

    async def poll_outbox(self) -> None:
        await self.register_subscribers()
        await self._start_delivery_tasks()
        await asyncio.sleep(POLL_SECONDS if self._registered else 1)

    async def flush_deliveries(self) -> None:
        """Deliver once more, as a script may exit right after its run. An interrupted delivery waits out its lease."""
        with contextlib.suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT_SECONDS):
                await asyncio.gather(*self._tasks.values())
                await self._start_delivery_tasks()
                await asyncio.gather(*self._tasks.values())

    async def _start_delivery_tasks(self) -> None:
        self._tasks = {name: task for name, task in self._tasks.items() if not task.done()}
        if idle := self._subscribers.keys() - self._tasks.keys():
            for name in await self._executor.read(
                deliveries.find_subscribers_with_due_deliveries, idle, self._executor.clock.now()
            ):
                self._tasks[name] = spawn_task(self._deliver_due_notices(self._subscribers[name]))

    async def _deliver_due_notices(self, subscriber: Subscriber) -> None:
        try:
            while leased := await self._executor.execute("", lease_due, subscriber.name, MAX_CONCURRENT_DELIVERIES):
                results = await asyncio.gather(*(_attempt_delivery(subscriber, *delivery) for delivery in leased))
                attempts = [(row, result) for (row, _), result in zip(leased, results, strict=True)]
                await self._executor.execute("", record_attempts, attempts)
                if not all(result.ok for result in results):
                    log.warning("A notice did not reach %s. To see why, run: handrail notices list", subscriber.name)
        except Exception as error:
            log.error("Delivering to %s failed with %s; trying again.", subscriber.name, type(error).__name__)


async def clean_up_deliveries(executor: CommandExecutor, subscribers: Mapping[str, Subscriber]) -> None:
    now = executor.clock.now()
    await executor.database.write(lambda db: deliveries.renew_subscriptions(db, subscribers, now))
    await executor.database.write(lambda db: deliveries.delete_stale_subscriptions(db, now - SUBSCRIPTION_TTL_SECONDS))
    await prune_deliveries(executor, now - DELIVERY_RETENTION_SECONDS)


async def _attempt_delivery(subscriber: Subscriber, row: deliveries.DeliveryRow, data: str) -> DeliveryResult:
    try:
        return await subscriber.deliver_notice(Notice(row.id, row.event, to_datetime(row.created_at), json.loads(data)))
    except Exception as error:
        return DeliveryResult(False, to_single_line(describe_error(error), 300))
