"""Makes a stock Celery worker a Handrail worker.

A wake-up task passes its runs on and returns, and never enters Celery's pool. If it waited for them, one slow run would
occupy a whole slot of the pool, and a lost connection could deliver the task a second time.
"""

import asyncio
import atexit
import contextlib
import logging
import os
import signal
from collections.abc import Callable
from typing import Any

import billiard
from celery import signals
from celery.concurrency import prefork
from celery.utils.sysinfo import cpu_budget
from celery.utils.text import str_to_list

from handrail.client.diagnostics import DEFAULT_QUEUE
from handrail.core.errors import HandrailError
from handrail.core.event_loop import get_process_loop, run_sync
from handrail.workers.celery.app import REPORT_TASK, WAKE_TASK, declare_queue
from handrail.workers.celery.publisher import Publisher, RunStateEvent
from handrail.workers.celery.run_processes import RunProcesses
from handrail.workers.worker import Worker

log = logging.getLogger("handrail")


class CeleryWorker:
    def __init__(self, celery: Any, publisher: Publisher, create_worker: Callable[..., Worker]) -> None:
        self._celery, self._publisher, self._create_worker = celery, publisher, create_worker
        self._queues: list[str] = []
        self._adds_default_queue = True
        self._main_pid: int | None = None  # Set once this app's worker is starting.
        self._worker: Worker | None = None
        self._run_processes: RunProcesses | None = None

        # Flower lists the runs themselves, not the messages that wake them.
        task_options = {"shared": False, "ignore_result": True, "acks_late": False, "send_events": False}
        task_options["Strategy"] = staticmethod(_create_message_handler)  # type: ignore[assignment]

        @celery.task(name=WAKE_TASK, **task_options)  # type: ignore[untyped-decorator]
        def wake_runs(pks: list[int]) -> None:
            if self._worker:
                get_process_loop().call_soon_threadsafe(self._worker.wake_runs, pks)
            elif self._run_processes:
                self._run_processes.wake_runs(pks)

        @celery.task(name=REPORT_TASK, **task_options)  # type: ignore[untyped-decorator]
        def relay_events(events: list[list[Any]]) -> None:
            publisher.publish_events([RunStateEvent(*event) for event in events])

        signals.celeryd_init.connect(self._on_init, weak=False)
        signals.celeryd_after_setup.connect(self._on_setup, weak=False)
        signals.worker_shutting_down.connect(self._request_stop, weak=False)
        signals.worker_shutdown.connect(self._stop_and_wait, weak=False)

    def _on_init(self, instance: Any, options: dict[str, Any], **_: object) -> None:
        """Only this signal carries the -Q and -X options."""
        if instance.app is not self._celery:
            return
        selected, excluded = (str_to_list(options.get(name)) or () for name in ("queues", "exclude_queues"))
        self._adds_default_queue = not selected and DEFAULT_QUEUE not in excluded
        if DEFAULT_QUEUE in selected and not self._celery.conf.task_create_missing_queues:
            declare_queue(self._celery, DEFAULT_QUEUE)  # Otherwise Celery would reject `-Q handrail`.

    def _on_setup(self, sender: str, instance: Any, **_: object) -> None:
        if instance.app is not self._celery:
            return
        queues = self._celery.amqp.queues
        if self._adds_default_queue:
            queues.select_add(declare_queue(self._celery, DEFAULT_QUEUE))
        self._queues, self._main_pid, self._publisher.worker_name = list(queues.consume_from), os.getpid(), sender
        if process_count := _get_run_process_count(instance):
            self._run_processes = RunProcesses(self._execute_run_process, process_count)
            atexit.register(self._stop_and_wait)  # A cold shutdown sends no worker_shutdown signal.
        else:
            loop = get_process_loop()
            self._worker = self._create_worker(self._queues)
            # The start is not awaited, so that the user's tasks execute even while the database is down.
            asyncio.run_coroutine_threadsafe(_start_with_retries(self._worker), loop)

    def _execute_run_process(self, run_processes: RunProcesses) -> None:
        # As in a pool child, tools can rely on the user's worker_process_init handlers and on Celery's Django fixup.
        prefork.process_initializer(self._celery, self._publisher.worker_name)
        worker = self._create_worker(self._queues, owns_process=True)

        async def start_worker() -> None:
            await _start_with_retries(worker)
            run_processes.receive_wake_ups(worker)

        def interrupt_wait(*_: object) -> None:
            signal.signal(signal.SIGTERM, lambda *_: None)
            raise InterruptedError

        starting = asyncio.run_coroutine_threadsafe(start_worker(), get_process_loop())
        with contextlib.suppress(InterruptedError):
            signal.signal(signal.SIGTERM, interrupt_wait)
            run_processes.wait_for_stop_request()
            signal.signal(signal.SIGTERM, lambda *_: None)
        starting.cancel()
        run_sync(worker.stop())
        self._publisher.flush()
        prefork.process_destructor(os.getpid(), 0)

    def _request_stop(self, **_: object) -> None:
        if os.getpid() != self._main_pid:
            return
        if self._run_processes:
            self._run_processes.request_stop()
        elif self._worker:
            asyncio.run_coroutine_threadsafe(self._worker.stop(), get_process_loop())

    def _stop_and_wait(self, **_: object) -> None:
        if os.getpid() != self._main_pid:
            return
        if self._run_processes:
            self._run_processes.request_stop()
            self._run_processes.wait_for_exit()
        elif self._worker:
            run_sync(self._worker.stop())
        self._publisher.flush()


def _get_run_process_count(instance: Any) -> int:
    """Return 0 if the main process executes the runs itself."""
    if requested_count := instance.options.get("handrail_processes"):
        return int(requested_count) if requested_count > 1 else 0
    # Where Celery spawns its children, as on macOS, the user's code may not be safe to fork.
    can_fork = instance.pool_start_method == billiard.get_start_method() == "fork"
    if not (can_fork and issubclass(instance.pool_cls, prefork.TaskPool)):
        return 0
    # One process executes a thousand runs at once, so more processes than cores would only use up connections.
    return int(min(instance.max_concurrency or instance.concurrency, cpu_budget(use_cgroup_quota=True).count))


def _create_message_handler(task: Any, app: Any, consumer: Any, **_: Any) -> Callable[..., None]:
    """Celery's strategy for Handrail's tasks. It calls them in the consumer, so they take no slot from the user's."""

    def handle_message(message: Any, body: Any, ack: Any, *_: Any, **__: Any) -> None:
        ack(log, consumer.connection_errors)
        payload = message.payload
        task.run(*(payload[0] if isinstance(payload, list) else payload["args"]))  # Protocol 2 sends a list.

    return handle_message


async def _start_with_retries(worker: Worker) -> None:
    while True:
        try:
            return await worker.start()
        except HandrailError as error:
            log.error("%s", error)
            await asyncio.sleep(2)
