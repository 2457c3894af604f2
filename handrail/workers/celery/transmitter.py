"""Sends wake-up tasks and Flower events over one broker connection."""

import contextlib
import os
import time
from itertools import batched
from typing import Any

from celery.events.event import get_exchange
from celery.utils.time import utcoffset

from handrail.statemachine.states import State
from handrail.workers.celery.app import REPORT_TASK, WAKE_TASK, connect_to_broker, declare_queue
from handrail.workers.celery.publisher import RunStateEvent

RUNS_PER_MESSAGE = 50
# The rest of a backlog waits in the database, from which workers claim it in order as slots become free.
MESSAGES_PER_QUEUE, FULL_RECHECK_SECONDS = 200, 0.05
EVENTS_PER_MESSAGE = 1000


class BrokerSender:
    def __init__(self, celery: Any) -> None:
        self._celery = celery
        self._connection = connect_to_broker(celery)
        self._producer = celery.amqp.Producer(self._connection, auto_declare=False)
        self._free_capacity: dict[str, int] = {}
        self._full_until: dict[str, float] = {}

    def send_events(self, events: list[RunStateEvent], worker_name: str | None) -> None:
        pks_by_queue: dict[str, list[int]] = {}
        for event in events:
            if event.state == State.PENDING:
                pks_by_queue.setdefault(event.queue, []).append(event.pk)
        for queue, pks in pks_by_queue.items():
            for chunk in batched(pks, RUNS_PER_MESSAGE, strict=False):
                if not self._send_task(WAKE_TASK, queue, list(chunk)):
                    break
        transitions = [event for event in events if event.state != State.PENDING]
        if worker_name:
            self._send_flower_events(transitions, worker_name)
        else:
            # Flower would list the sender of an event as a worker, so a real worker relays it.
            for queue in {event.queue for event in transitions}:
                self._send_task(REPORT_TASK, queue, [event for event in transitions if event.queue == queue])

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._connection.collect()

    def _send_task(self, task: str, queue: str, argument: list[Any]) -> bool:
        if self._free_capacity.get(queue, 0) <= 0:
            if time.monotonic() < self._full_until.get(queue, 0):
                return False
            declared = declare_queue(self._celery, queue)(self._producer.channel).queue_declare()
            self._free_capacity[queue] = MESSAGES_PER_QUEUE - declared.message_count
            if self._free_capacity[queue] <= 0:
                self._full_until[queue] = time.monotonic() + FULL_RECHECK_SECONDS
                return False
        self._free_capacity[queue] -= 1
        self._celery.send_task(
            task, (argument,), queue=queue, producer=self._producer, retry=False, ignore_result=True, serializer="json"
        )
        return True

    def _send_flower_events(self, transitions: list[RunStateEvent], worker_name: str) -> None:
        sender = {"hostname": worker_name, "utcoffset": utcoffset(), "pid": os.getpid(), "timestamp": time.time()}
        exchange = get_exchange(self._connection, name=self._celery.conf.event_exchange)
        for chunk in batched(transitions, EVENTS_PER_MESSAGE, strict=False):
            # A list under "task.multi" is how Celery's own dispatcher sends a batch.
            self._producer.publish(
                [{**sender, **event.to_task_event()} for event in chunk],
                routing_key="task.multi",
                exchange=exchange.name,
                declare=[exchange],
                serializer="json",
                headers={"hostname": worker_name},
                delivery_mode=1,
            )
