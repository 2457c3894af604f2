"""Exports the spans of each run that this process moves to a terminal state. One commit does so, so none repeats."""

import atexit
import copy
import importlib
import json
import logging
import os
import threading
from collections import deque
from dataclasses import replace
from itertools import batched, islice
from typing import Any, NamedTuple

from handrail.core.errors import DefinitionError
from handrail.core.forking import release_after_fork
from handrail.core.settings import Settings
from handrail.engine.commands.executor import CommandExecutor
from handrail.observability.spans import create_spans
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import run_history, runs, sizes
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepRow

log = logging.getLogger("handrail")

MAX_QUEUED_RUNS, RUNS_PER_BATCH, SPANS_PER_EXPORT = 50_000, 100, 512
EXIT_TIMEOUT_SECONDS = 2.0
_ENDPOINTS = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"


class _FailureSnapshot(NamedTuple):
    """The rows that a retry overwrites, as they were when the run failed. It holds no payloads, so it is small."""

    error: str | None
    steps: list[StepRow]

    def restore_history(self, history: run_history.RunHistory) -> run_history.RunHistory:
        steps_by_number = {row.number: row for row in history.steps}
        for row in self.steps:
            steps_by_number[row.number] = replace(row, input=steps_by_number.get(row.number, row).input)
        return replace(history, error=self.error, steps=[row for _, row in sorted(steps_by_number.items())])


class _EndedRun(NamedTuple):
    run: runs.RunRow
    snapshot: _FailureSnapshot | None


class Tracing:
    """Exports traces. A commit only appends to a bounded queue, and a thread reads the runs and calls the exporter."""

    def __init__(self, executor: CommandExecutor, exporter: Any = None, *, payloads: bool = False) -> None:
        try:
            importlib.import_module("opentelemetry.sdk" if exporter else "opentelemetry.exporter.otlp.proto.http")
        except ModuleNotFoundError:
            raise DefinitionError('Tracing needs an extra: pip install "handrail[tracing]"') from None
        self._executor, self._exporter, self._payloads, self._pid = executor, exporter, payloads, 0
        self._start_lock = release_after_fork(threading.Lock())
        # A transaction's hook and its listeners run on one thread. The next one replaces what a rollback left here.
        self._transaction_state = threading.local()
        from handrail.observability.span_export import SpanRecorder

        # The SDK cannot be set up during exit, and registering early makes the flush follow the workers' last commits.
        self._recorder = SpanRecorder()
        atexit.register(lambda: self.flush(EXIT_TIMEOUT_SECONDS))

    def attach_hooks(self) -> None:
        self._executor.failure_hooks.append(self._snapshot_failures)
        self._executor.listeners.append(self)

    def detach_hooks(self) -> None:
        self._executor.failure_hooks.remove(self._snapshot_failures)
        self._executor.listeners[:] = [listener for listener in self._executor.listeners if listener is not self]

    def _snapshot_failures(self, db: Connection, failed: list[runs.RunRow]) -> None:
        pks = [run.pk for run in failed]
        snapshots = {
            result.pk: _FailureSnapshot(_keep_error_code(result.error), [])
            for result in runs.get_run_results(db, pks, [State.FAILED])
        }
        for row in run_history.get_unsuccessful_steps(db, list(snapshots)):
            snapshots[row.run_pk].steps.append(replace(row, input=None, output=None, error=_keep_error_code(row.error)))
        self._transaction_state.snapshots = snapshots

    def __call__(self, changed: list[runs.RunRow]) -> None:
        snapshots = vars(self._transaction_state).pop("snapshots", {})
        # A cancelled run that is still claimed has calls in flight. It is exported after its worker's last commit.
        if ended := [
            _EndedRun(copy.copy(run), snapshots.get(run.pk) if run.state == State.FAILED else None)
            for run in changed
            if run.state in TERMINAL_STATES and run.worker_id is None
        ]:
            self._ensure_thread()
            with self._condition:
                self._queue.extend(ended)
                self._is_busy = True
                self._condition.notify_all()

    def flush(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return whether every queued run was passed to the exporter."""
        if self._pid != os.getpid():
            return True
        with self._condition:
            return self._condition.wait_for(lambda: not self._is_busy, timeout)

    def _ensure_thread(self) -> None:
        with self._start_lock:
            if self._pid != os.getpid():  # Threads do not survive a fork.
                self._queue = deque[_EndedRun](maxlen=MAX_QUEUED_RUNS)
                self._condition, self._is_busy, self._pid = threading.Condition(), False, os.getpid()
                threading.Thread(target=self._export_forever, name="handrail-tracing", daemon=True).start()
                atexit.register(self.flush, EXIT_TIMEOUT_SECONDS)  # multiprocessing clears atexit in its children.

    def _export_forever(self) -> None:
        exporter = self._exporter
        while True:
            with self._condition:
                self._is_busy = bool(self._queue)
                self._condition.notify_all()
                self._condition.wait_for(lambda: self._queue)
                ended = [self._queue.popleft() for _ in range(min(len(self._queue), RUNS_PER_BATCH))]
            try:
                if not exporter:  # The standard OTEL_EXPORTER_OTLP_* variables configure the default one.
                    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

                    exporter = OTLPSpanExporter()
                for group in self._split_by_size(ended):
                    self._record_runs(group)
                    for spans in batched(self._recorder.take_spans(), SPANS_PER_EXPORT, strict=False):
                        exporter.export(spans)
            except Exception as error:
                log.warning("The spans of %d runs were lost to a %s.", len(ended), type(error).__name__)

    def _split_by_size(self, ended: list[_EndedRun]) -> list[list[_EndedRun]]:
        """Bound the payload bytes that one _record_runs() call loads."""
        pks, remaining = [run.pk for run, _ in ended], iter(ended)
        groups = self._executor.database.read_now(lambda db: sizes.split_runs_by_size(db, pks))
        return [list(islice(remaining, len(group))) for group in groups]

    def _record_runs(self, ended: list[_EndedRun]) -> None:
        database, pks = self._executor.database, list({run.pk for run, _ in ended})
        ancestor_pks = list({pk for run, _ in ended for pk in (run.parent_pk, run.root_pk) if pk})
        histories = database.read_now(lambda db: run_history.get_run_histories(db, pks, with_steps=True))
        relatives = {}
        if ancestor_pks:
            relatives = database.read_now(lambda db: run_history.get_run_histories(db, ancestor_pks, with_steps=False))
        for run, snapshot in ended:
            history, root = histories.get(run.pk), relatives.get(run.root_pk) if run.root_pk else histories.get(run.pk)
            if history and snapshot:
                history = snapshot.restore_history(history)
            # A cancelled run with an in-doubt write is queued again once that write is resolved.
            if history and root and not any(row.in_doubt for row in history.steps):
                self._recorder.record_spans(root.spec, create_spans(run, history, relatives, payloads=self._payloads))


def create_tracing_from_environment(executor: CommandExecutor) -> Tracing | None:
    """The OTEL_* variables may be meant for the user's own spans, so a missing extra only logs a warning."""
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    try:
        return Tracing(executor, payloads=Settings().trace_payloads)
    except DefinitionError as error:
        log.warning("Runs are not traced. %s", error)
        return None


def _keep_error_code(error: str | None) -> str | None:
    return error and json.dumps({"code": json.loads(error)["code"]})
