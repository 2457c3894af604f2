"""Sends wake-ups and Flower events from a thread, so that a slow or unreachable broker delays no commit."""

import atexit
import concurrent.futures.thread  # noqa: F401 (Celery needs it, and it cannot be imported once exit has begun)
import contextlib
import logging
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from handrail.core.forking import ForkBarrier, register_fork_reset
from handrail.statemachine.states import State
from handrail.store.runs import RunRow

if TYPE_CHECKING:
    from handrail.workers.celery.transmitter import BrokerSender

log = logging.getLogger("handrail")

RETRY_SECONDS, GATHER_SECONDS, FLUSH_TIMEOUT_SECONDS = 2.0, 0.25, 1.0
# Kombu computes its cached properties under class-level locks, which a forked child could never release.
_fork_barrier = ForkBarrier(timeout=5.0)


class RunStateEvent(NamedTuple):
    """Everything that the broker and Flower learn about a run. It is sent as a list, so the field order is fixed."""

    pk: int
    label: str
    workflow: str
    queue: str
    state: str
    updated_at: float
    created_at: float

    @classmethod
    def from_row(cls, run: RunRow) -> RunStateEvent:
        label = f"{run.tenant}:{run.id}" if run.tenant else run.id
        return cls(run.pk, label, run.workflow, run.queue, str(run.state), run.updated_at, run.created_at)

    def to_task_event(self) -> dict[str, Any]:
        """Return a Celery task event that shows the run in Flower as a task named after its workflow.

        Non-terminal states are sent as custom states, because Celery would ignore STARTED after any other of its own.
        """
        event = {"uuid": self.label, "name": self.workflow, "routing_key": self.queue, "received": self.created_at}
        if self.state == State.DONE:
            return {**event, "type": "task-succeeded", "runtime": self.updated_at - self.created_at, "result": "done"}
        if self.state == State.FAILED:
            return {**event, "type": "task-failed", "exception": "See: handrail show"}
        return {**event, "type": f"task-{self.state}"}


class Publisher:
    """Its thread starts with the first message, and exits when the publisher is closed or garbage-collected."""

    def __init__(self, get_celery: Callable[[], Any]) -> None:
        self.get_celery = get_celery
        self.worker_name: str | None = None  # Set in a Celery worker, which reports to Flower directly.
        self.reset_after_fork()
        register_fork_reset(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._thread: _PublisherThread | None = None

    def __call__(self, changed: list[RunRow]) -> None:
        self.publish_events([RunStateEvent.from_row(run) for run in changed])

    def publish_events(self, events: list[RunStateEvent]) -> None:
        with self._lock:
            self._thread = self._thread or _PublisherThread(self)
            self._thread.outbox.put(_Message(self, events))

    def flush(self) -> None:
        if thread := self._thread:
            thread.flush()

    def close(self) -> None:
        """Send what is queued, then disconnect, without blocking the caller. A later event starts a new thread."""
        with self._lock:
            if self._thread:
                self._thread.stop()
            self._thread = None


class _Message(NamedTuple):
    publisher: Publisher  # This reference keeps a dropped client alive until its last message is sent.
    events: list[RunStateEvent]


# An Event is set once all earlier items are sent. None stops the thread.
type _OutboxItem = _Message | threading.Event | None


class _PublisherThread(threading.Thread):
    """Holds no reference to its publisher while it is idle."""

    def __init__(self, publisher: Publisher) -> None:
        super().__init__(name="handrail-publish", daemon=True)
        self.outbox: queue.SimpleQueue[_OutboxItem] = queue.SimpleQueue()
        self._sender: BrokerSender | None = None
        self._retry_at = 0.0
        self.stop = weakref.finalize(publisher, self.outbox.put, None)
        self.stop.atexit = False  # Workers that stop at exit must still be able to publish.
        atexit.register(self.flush)
        self.start()

    def flush(self) -> None:
        if self.is_alive():  # The thread does not exist in a forked child.
            self.outbox.put(sent := threading.Event())
            sent.wait(FLUSH_TIMEOUT_SECONDS)

    def run(self) -> None:
        while self._process_batch():
            pass
        with _fork_barrier.get_lock():
            self._disconnect()
        atexit.unregister(self.flush)

    def _process_batch(self) -> bool:
        """Return False once the thread has been stopped."""
        items = self._collect_batch()
        messages = [item for item in items if isinstance(item, _Message)]
        if messages and time.monotonic() >= self._retry_at:
            self._send_events(messages[0].publisher, [event for message in messages for event in message.events])
        for item in items:
            if isinstance(item, threading.Event):
                item.set()
        return None not in items

    def _collect_batch(self) -> list[_OutboxItem]:
        """Return at once for a wake-up. Flower events are collected for up to GATHER_SECONDS, as sending slows runs."""
        items = [self.outbox.get()]
        deadline = time.monotonic() + GATHER_SECONDS
        with contextlib.suppress(queue.Empty):
            while isinstance(last := items[-1], _Message) and all(run.state != State.PENDING for run in last.events):
                if (timeout := deadline - time.monotonic()) <= 0:
                    break
                items.append(self.outbox.get(timeout=timeout))
        while not self.outbox.empty():
            items.append(self.outbox.get())
        return items

    def _send_events(self, publisher: Publisher, events: list[RunStateEvent]) -> None:
        from handrail.workers.celery.app import describe_broker_error
        from handrail.workers.celery.transmitter import BrokerSender

        with _fork_barrier.get_lock():
            try:
                self._sender = self._sender or BrokerSender(publisher.get_celery())
                self._sender.send_events(events, publisher.worker_name)
                self._retry_at = 0.0
            except Exception as error:
                if not self._retry_at:
                    cause = describe_broker_error(error)
                    log.warning("The broker is unreachable (%s). Workers find runs in the database.", cause)
                self._disconnect()
                self._retry_at = time.monotonic() + RETRY_SECONDS

    def _disconnect(self) -> None:
        if self._sender:
            self._sender.close()
        self._sender = None
