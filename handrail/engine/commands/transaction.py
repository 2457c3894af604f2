"""One transaction's changes to runs. Every state transition, audit event and inbox message is created here."""

import copy
import json
from collections.abc import Callable, Iterable, Sequence

from handrail.core.errors import NotAllowed, NotFound
from handrail.core.principal import Principal
from handrail.engine.commands.backlog_rank import get_resumed_rank
from handrail.statemachine.states import TERMINAL_STATES, WAITING_STATES, State
from handrail.statemachine.transitions import LEGAL_TRANSITIONS
from handrail.store import messages, run_updates, runs
from handrail.store.batches import BatchRow
from handrail.store.events import EventRow
from handrail.store.messages import MessageRow
from handrail.store.requests import RequestRow
from handrail.store.run_updates import RunChanges
from handrail.store.runs import RunRow, RunUsageRow
from handrail.store.schedules import SkippedTicksRow
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepSnapshot

SINGLE_STATEMENT_COMMANDS: set[Callable[..., object]] = set()


def single_statement[C: Callable[..., object]](command: C) -> C:
    """Mark a command that writes in one statement and triggers no hook, so that it needs no BEGIN and COMMIT."""
    SINGLE_STATEMENT_COMMANDS.add(command)
    return command


class Transaction:
    """Buffers changes until flush_changes(). Each run that it changes must have been locked through `db`."""

    def __init__(self, db: Connection, now: float, actor: str) -> None:
        self.db, self.now, self.actor = db, now, actor
        self.changed: dict[int, RunRow] = {}
        self.created: list[RunRow] = []
        # The executor's hooks read these after the command.
        self.states_before: dict[int, str] = {}
        self.ended: dict[int, RunRow] = {}
        self.spent: list[tuple[int, RunUsageRow]] = []  # Each entry has a batch's pk.
        self.request_notices: list[tuple[str, RequestRow]] = []  # Each entry has an event name.
        self.ended_batches: list[BatchRow] = []
        self.skipped_ticks: list[SkippedTicksRow] = []
        self._locked: dict[int, RunRow] = {}
        self._events: list[EventRow] = []
        self._messages: list[Sequence[object]] = []
        self._consumed: list[tuple[int, int]] = []

    def lock_runs(self, pks: Iterable[int]) -> dict[int, RunRow]:
        """Lock and return the runs that exist. A run has one row object per transaction, however often it is locked."""
        requested, known = set(pks), self._locked
        if missing := [pk for pk in requested if pk not in known]:
            known.update((run.pk, self.changed.get(run.pk, run)) for run in runs.lock_runs(self.db, missing))
        return {pk: known[pk] for pk in sorted(requested) if pk in known}

    def lock_run(self, pk: int, by: Principal | None = None) -> RunRow:
        if (run := self.lock_runs([pk]).get(pk)) is None:
            raise NotFound(runs.RUN_NOT_STORED_MESSAGE)
        if by and not by.can_access_tenant(run.tenant):
            raise NotAllowed(f"{by.id} belongs to another tenant than this run.")
        return run

    def mark_changed(self, run: RunRow) -> None:
        self.changed[run.pk] = run

    def change_state(self, run: RunRow, cause: str, state: str, reason: str | None = None) -> None:
        if (cause, run.state, state) not in LEGAL_TRANSITIONS:
            raise AssertionError(f"{cause!r} is not a legal transition from {run.state} to {state}.")
        if run.batch_pk is not None:
            self.states_before.setdefault(run.pk, run.state)
        run.state, run.reason, run.wake_at, run.updated_at = state, reason, None, self.now
        if state == State.PENDING and (run.claim or cause == "wake"):
            run.rank = get_resumed_rank(run.priority, self.now)
        elif state in TERMINAL_STATES:
            self.ended[run.pk] = run
        self.changed[run.pk] = run
        self.record_event(run.pk, cause, {"reason": reason} if reason else None, state=state)

    def release_claim(self, run: RunRow) -> None:
        run.worker_id, run.notified = None, False
        self.mark_changed(run)

    def record_event(
        self, run_pk: int, kind: str, detail: dict[str, object] | None, *, state: str | None = None
    ) -> None:
        self._events.append(EventRow(run_pk, self.now, kind, state, self.actor, json.dumps(detail) if detail else None))

    def notify_run(self, run: RunRow) -> None:
        """Count an external event. A run is suspended only if its worker has read all such events."""
        run.inbox += 1
        run.notified = run.worker_id is not None
        self.mark_changed(run)

    def wake_run(self, run: RunRow) -> None:
        if run.state in WAITING_STATES:
            cause, state = ("proceed", State.RUNNING) if run.worker_id else ("wake", State.PENDING)
            self.change_state(run, cause, state)

    def post_message(
        self,
        run: RunRow,
        kind: str,
        body: str,
        *,
        step: int | None = None,
        name: str | None = None,
        sender_id: str | None = None,
    ) -> None:
        self.notify_run(run)
        message = MessageRow(run.pk, run.inbox, kind, step, name, sender_id, body, self.now)
        self._messages.append(messages.to_unread_row(message))

    def queue_notice(self, event: str, request: RequestRow) -> None:
        self.request_notices.append((event, copy.copy(request)))

    def consume_messages(self, run_pk: int, numbers: Iterable[int]) -> None:
        self._consumed += [(run_pk, number) for number in numbers]

    def get_unread(self, read_counts: dict[int, int]) -> dict[int, list[MessageRow]]:
        """Return the messages after each run's read count, including the effects of this transaction."""
        if read_counts:
            run_updates.save_locked_runs(self.db, RunChanges(consumed=self._consumed, messages=self._messages))
            self._consumed, self._messages = [], []
        return messages.get_unread_messages(self.db, read_counts)

    def flush_changes(self) -> None:
        run_updates.save_locked_runs(self.db, self._collect_changes([]))

    def flush_if_unchanged(self, steps: list[StepSnapshot], expected_runs: list[RunRow]) -> set[int]:
        """Store, without locking first, the runs that still equal `expected_runs`. Return their pks."""
        stored = run_updates.save_unchanged_runs(self.db, self._collect_changes(steps), expected_runs)
        self.changed = {pk: run for pk, run in self.changed.items() if pk in stored}
        return stored

    def _collect_changes(self, steps: list[StepSnapshot]) -> RunChanges:
        changed = list(map(runs.get_mutable_values, self.changed.values()))
        return RunChanges(steps, self._consumed, self._messages, self._events, changed)
