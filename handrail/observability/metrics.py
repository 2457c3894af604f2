"""The cluster's Prometheus metrics, read from the database at each scrape. Workers keep and serve no metrics."""

import threading
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from handrail.calls.limits.state import LimitState
from handrail.client.stats import CallGroup, iterate_call_groups
from handrail.core.forking import release_after_fork
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.steps import QUEUED_TOOL_PREFIX, RequestKind
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import statistics, workers
from handrail.store.sql.statements import Connection
from handrail.store.statistics import MetricEvent

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Events may commit out of id order, so those of the last SETTLE_SECONDS are read again.
SETTLE_SECONDS = 10.0
EVENTS_PER_PAGE, MAX_PAGES, MAX_LIMITS, MAX_SERIES = 10_000, 20, 2000, 500
OTHER = "(other)"
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 14_400, 86_400, float("inf"))


class Series:
    """One metric. Label values beyond the first MAX_SERIES combinations are counted together as OTHER."""

    def __init__(self, kind: str, name: str, help: str, *labels: str) -> None:
        self.kind, self._name, self._help, self._labels = kind, f"handrail_{name}", help, labels
        self.reset_values()

    def reset_values(self) -> None:
        self._values: dict[tuple[str, ...], list[float]] = {}
        if not self._labels:
            self._get_values(())

    def add_amount(self, amount: float, *labels: str) -> None:
        self._get_values(labels)[0] += amount

    def set_max(self, amount: float, *labels: str) -> None:
        values = self._get_values(labels)
        values[0] = max(values[0], amount)

    def observe_duration(self, seconds: float, count: int, *labels: str) -> None:
        values = self._get_values(labels)
        values[0] += seconds * count
        values[1 + bisect_left(BUCKETS, seconds)] += count

    def to_metric_family(self) -> Metric:
        if self.kind == "histogram":
            histogram = HistogramMetricFamily(self._name, self._help, labels=self._labels)
            for labels, (total, *counts) in self._values.items():
                buckets = zip(map(floatToGoString, BUCKETS), accumulate(counts), strict=True)
                histogram.add_metric(labels, list(buckets), total)
            return histogram
        family_class = CounterMetricFamily if self.kind == "counter" else GaugeMetricFamily
        family = family_class(self._name, self._help, labels=self._labels)
        for labels, [value] in self._values.items():
            family.add_metric(labels, value)
        return family

    def _get_values(self, labels: tuple[str, ...]) -> list[float]:
        if labels not in self._values:
            labels = labels if len(self._values) < MAX_SERIES else (OTHER,) * len(labels)
            self._values.setdefault(labels, [0.0] * (1 + len(BUCKETS) * (self.kind == "histogram")))
        return self._values[labels]


class Metrics:
    """Counters start at zero at the first scrape, and count the audit trail's events from then on."""

    def __init__(self, executor: CommandExecutor) -> None:
        self._executor, self._lock = executor, release_after_fork(threading.Lock())
        self._settled_id: int | None = None
        self._unsettled_events: dict[int, float] = {}  # The times of the counted events after `_settled_id`, by id.
        self._series: list[Series] = []
        add = self._add_series
        self._runs = add("gauge", "runs", "Open runs.", "workflow", "state")
        self._pending_age = add("gauge", "oldest_pending_run_seconds", "The longest wait for a worker.", "queue")
        self._requests = add("gauge", "open_requests", "Requests that wait for a person.", "kind")
        self._request_age = add("gauge", "oldest_open_request_seconds", "How long a request has been open.", "kind")
        self._workers = add("gauge", "workers", "Live workers.")
        self._breakers = add("gauge", "breaker_open", "1 while a tool's or model's breaker is open.", "name")
        self._waiting = add("gauge", "throttled_calls", "Calls that wait for a limit or breaker.", "name")
        self._ended = add("counter", "runs_ended", "Runs that have ended.", "workflow", "state")
        self._run_duration = add("histogram", "run_duration_seconds", "From a run's start to its end.", "workflow")
        self._step_duration = add("histogram", "step_duration_seconds", "Tool and model calls.", "kind", "name")
        self._tool_errors = add("counter", "tool_errors", "Tool calls that failed permanently.", "name", "code")
        self._model_errors = add("counter", "model_errors", "Model calls that failed permanently.", "name", "code")
        self._retries = add("counter", "retries", "Attempts after a call's first.", "name")
        self._throttled = add("counter", "throttled_seconds", "Time that calls waited for a limit.", "name")
        self._cached = add("counter", "cache_hits", "Tool calls answered from the cache.", "name")
        self._fallbacks = add("counter", "fallbacks", "Calls that passed to a fallback.", "name")
        self._tokens = add("counter", "tokens", "Tokens used.", "model", "direction")
        self._cost = add("counter", "cost_dollars", "US dollars spent on models whose price is known.", "model")
        self._takeovers = add("counter", "takeovers", "Runs recovered from a dead worker.")
        self._in_doubt_writes = add("counter", "doubts", "In-doubt writes that needed a decision.")

    async def scrape(self) -> bytes:
        return await self._executor.read(self._render_metrics)

    def collect(self) -> Iterable[Metric]:
        return [series.to_metric_family() for series in self._series]

    def _add_series(self, kind: str, name: str, help: str, *labels: str) -> Series:
        self._series.append(series := Series(kind, name, help, *labels))
        return series

    def _render_metrics(self, db: Connection) -> bytes:
        with self._lock:
            now = self._executor.clock.now()
            self._count_new_events(db, now)
            self._update_gauges(db, now)
            return generate_latest(self)

    def _update_gauges(self, db: Connection, now: float) -> None:
        for series in self._series:
            if series.kind == "gauge":
                series.reset_values()
        for workflow, state, queue, count, since in statistics.aggregate_open_runs(db):
            self._runs.add_amount(count, workflow, state)
            self._pending_age.set_max(now - since if state == State.PENDING else 0, queue)
        open_requests = {kind: (count, since) for kind, count, since in statistics.aggregate_open_requests(db, now)}
        for kind in (RequestKind.TOOL, RequestKind.QUESTION, RequestKind.IN_DOUBT, RequestKind.LIMIT):
            count, since = open_requests.get(kind, (0, now))
            self._requests.add_amount(count, kind)
            self._request_age.set_max(now - since, kind)
        self._workers.add_amount(len(workers.list_live_workers(db, self._executor.clock.get_real_time())))
        for state, waiting in statistics.list_busy_limits(db, now, MAX_LIMITS):
            limit_state = LimitState.decode(state)
            self._waiting.add_amount(waiting, limit_state.rules.name)
            if limit_state.rules.trips_after:
                self._breakers.set_max(limit_state.breaker.open_until is not None, limit_state.rules.name)

    def _count_new_events(self, db: Connection, now: float) -> None:
        after_id = self._settled_id = statistics.get_last_event_id(db) if self._settled_id is None else self._settled_id
        for _ in range(MAX_PAGES):
            page = statistics.list_metric_events(db, after_id, EVENTS_PER_PAGE)
            new_events = [event for event in page if event.id not in self._unsettled_events]
            # All reads precede the counting, because a failed read repeats this function.
            for calls in iterate_call_groups(
                statistics.aggregate_steps_before(db, [event.id for event in new_events if event.state])
            ):
                self._count_calls(calls)
            for event in new_events:
                self._count_event(event)
                self._unsettled_events[event.id] = event.at
            if len(page) < EVENTS_PER_PAGE:
                break
            after_id = page[-1].id
        for event_id in sorted(self._unsettled_events):
            if self._unsettled_events[event_id] > now - SETTLE_SECONDS:
                break
            self._settled_id = event_id
            del self._unsettled_events[event_id]

    def _count_event(self, event: MetricEvent) -> None:
        if event.state in TERMINAL_STATES and not event.workflow.startswith(QUEUED_TOOL_PREFIX):
            self._ended.add_amount(1, event.workflow, event.state or "")
            self._run_duration.observe_duration(event.age, 1, event.workflow)
        elif event.kind == "rescue":
            self._takeovers.add_amount(1)
        elif event.state is None and f'"kind": "{RequestKind.IN_DOUBT}"' in (event.detail or ""):
            self._in_doubt_writes.add_amount(1)

    def _count_calls(self, calls: CallGroup) -> None:
        group, name = calls.group, calls.name
        self._step_duration.observe_duration(calls.seconds, group.size, group.kind, name)
        if calls.error_code:
            errors = self._model_errors if group.kind == "model" else self._tool_errors
            errors.add_amount(group.size, name, calls.error_code)
        counters = self._retries, self._throttled, self._cached, self._fallbacks
        amounts = group.attempts - 1, calls.throttled, calls.cached, calls.fell_back
        for series, amount in zip(counters, amounts, strict=True):
            if amount > 0:
                series.add_amount(amount * group.size, name)
        if group.input_tokens is not None:
            self._tokens.add_amount(group.input_tokens, name, "input")
            self._tokens.add_amount(group.output_tokens or 0, name, "output")
            self._cost.add_amount(group.cost or 0, name)
