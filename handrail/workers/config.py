"""A worker's options, and the definitions that an app passes to its workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from handrail.calls.lifespan import Lifespan
from handrail.client.diagnostics import DEFAULT_QUEUE
from handrail.client.schedule import Schedule
from handrail.client.workflow import Workflow
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput
from handrail.core.principal import normalize_names
from handrail.engine.runtime.replay import WorkflowCode
from handrail.engine.steps import StepInterceptor
from handrail.notifications.dispatcher import Subscriber


@dataclass(frozen=True)
class WorkerOptions:
    queues: Sequence[str] = (DEFAULT_QUEUE,)
    concurrency: int = 1000  # The maximum number of runs that the worker has claimed at a time.
    grace: float = 30.0  # How many seconds a stopping worker waits for calls in flight.
    steps_per_claim: int | None = None
    # With a broker, polling only covers lost wake-ups, and this worker's own wake-ups go through the broker too.
    has_broker: bool = False
    has_supervisor: bool = True
    owns_process: bool = False  # If True, the supervisor may kill the process when it is permanently blocked.

    def with_overrides(self, queues: Collection[str] | None, concurrency: int | None, grace: Duration | None) -> Self:
        """Return a copy in which each argument that is not None replaces its option."""
        if concurrency is not None and (not isinstance(concurrency, int) or concurrency < 1):
            raise InvalidInput(f"concurrency (runs per worker) must be an integer of 1 or more, got {concurrency!r}.")
        return replace(
            self,
            queues=self.queues if queues is None else normalize_names("A queue", queues),
            concurrency=concurrency or self.concurrency,
            grace=self.grace if grace is None else parse_duration(grace, "grace"),
        )


@dataclass
class Program:
    workflows: Mapping[str, Workflow[..., Any]]
    executables: Mapping[str, WorkflowCode]  # The workflows, and the tools that have a queue.
    schedules: Mapping[str, Schedule]
    lifespan: Lifespan
    retention: float | None
    subscribers: Mapping[str, Subscriber]
    interceptor: StepInterceptor | None = None  # Set only in an evaluation.
