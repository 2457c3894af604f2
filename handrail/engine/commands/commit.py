"""The fenced group commit, which stores the changes of many claimed runs in one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from handrail.engine.commands import approvals, propagation
from handrail.engine.commands.children import start_children
from handrail.engine.commands.transaction import Transaction, single_statement
from handrail.engine.steps import RequestKind
from handrail.statemachine.states import HALTED_STATES, TERMINAL_STATES, WAITING_STATES, State
from handrail.store import limits, run_relations, runs, steps, workers
from handrail.store.messages import MessageRow
from handrail.store.requests import RequestRow
from handrail.store.runs import RunRow, RunSpec, RunUsageRow
from handrail.store.steps import StepSnapshot

_CAUSE_BY_STATE: dict[str, str] = {
    State.RUNNING: "proceed",
    State.PENDING: "hand_back",
    State.PAUSED: "pause",
    State.DONE: "finish",
    State.FAILED: "fail",
    State.CANCELLED: "cancel",
    **dict.fromkeys(WAITING_STATES, "wait"),
}
# After one worker's code mismatches a journal, only other workers may claim the run for this long.
MISMATCH_RETRY_SECONDS = 5.0


@dataclass(slots=True)
class Transition:
    state: str
    reason: str | None = None
    release: bool = True
    wake_at: float | None = None
    output: str | None = None
    error: str | None = None
    mismatch: bool = False
    spending: RunUsageRow | None = None


@dataclass(slots=True)
class Intent:
    """The start of a write or child run. One of the two rows is always stored, so a resent commit can revoke it."""

    step: int
    if_allowed: StepSnapshot
    if_denied: StepSnapshot
    undoes: bool = False
    child: RunSpec | None = None


@dataclass(slots=True)
class CommitEffects:
    """The parts of a commit that most steps do not need."""

    requests: list[RequestRow] = field(default_factory=list)
    withdrawn_request_steps: list[int] = field(default_factory=list)
    dequeued_steps: list[int] = field(default_factory=list)
    abandoned_child_steps: list[int] = field(default_factory=list)
    consumed: list[int] = field(default_factory=list)
    events: list[tuple[str, dict[str, object]]] = field(default_factory=list)


@dataclass(slots=True)
class Commit:
    run: RunRow  # This is the row as the claiming worker last read it.
    steps: list[StepSnapshot]
    intents: Sequence[Intent]
    progressed: bool
    transition: Transition | None
    effects: CommitEffects | None

    @property
    def is_write_only(self) -> bool:
        """Whether the commit can be stored without reading anything but the run's own row."""
        transition, effects = self.transition, self.effects
        if transition and (transition.mismatch or transition.spending or self.run.state in HALTED_STATES):
            return False
        if effects and (effects.requests or effects.withdrawn_request_steps):
            return False
        if effects and (effects.dequeued_steps or effects.abandoned_child_steps):
            return False
        return not any(intent.child for intent in self.intents) if self.intents else bool(self.steps or transition)


@dataclass(slots=True)
class CommitResult:
    run: RunRow | None = None  # None means that the claim was lost and nothing was stored.
    messages: Sequence[MessageRow] = ()
    allowed: Collection[int] = ()


@single_statement
def commit_optimistic(transaction: Transaction, commits: list[Commit]) -> list[CommitResult | None]:
    """Store each commit whose run is unchanged. A None result means that the commit needs commit_with_lock()."""
    # If a run occurs twice, the rows of its stale claim would pass the check of its current claim.
    if len({commit.run.pk for commit in commits}) < len(commits):
        return [None] * len(commits)
    eligible = [commit for commit in commits if _can_commit_without_lock(commit.run, transaction.now)]
    rows, results = [row for commit in eligible for row in commit.steps], {}
    for commit in eligible:
        run, allowed = commit.run, _resolve_intents(commit.run, commit, (), rows) if commit.intents else ()
        if commit.effects:
            _record_effects(transaction, run, commit.effects)
        if commit.transition:
            _apply_transition(transaction, run := run.copy(), commit.transition, has_read_inbox=True)
        results[run.pk] = CommitResult(run, (), allowed)
    stored = transaction.flush_if_unchanged(rows, [commit.run for commit in eligible]) if eligible else ()
    return [results[commit.run.pk] if commit.run.pk in stored else None for commit in commits]


def _can_commit_without_lock(run: RunRow, now: float) -> bool:
    return not (run.crashes or run.cancelling) and (run.deadline is None or run.deadline > now)


def commit_with_lock(transaction: Transaction, commits: list[Commit]) -> list[CommitResult]:
    db = transaction.db
    # One statement locks the runs and the parents of ending runs, so that the lock order is consistent.
    parents = [commit.run.parent_pk for commit in commits if commit.run.parent_pk and _is_terminal(commit)]
    locked = transaction.lock_runs([*parents, *(commit.run.pk for commit in commits)])
    claimed_runs = [_filter_claimed(locked.get(commit.run.pk), commit) for commit in commits]
    claimed = [(run, commit) for run, commit in zip(claimed_runs, commits, strict=True) if run]
    effects_by_run = [(run, commit.effects) for run, commit in claimed if commit.effects]
    # Both cancellations come first, so that the cancelled runs' intents are denied.
    unfinished = (run for run, commit in claimed if not _is_terminal(commit))
    expired = [run for run in unfinished if run.deadline is not None and run.deadline <= transaction.now]
    propagation.cancel_runs(transaction, expired, propagation.PAST_DEADLINE)
    abandoned_keys = [(run.pk, step) for run, effects in effects_by_run for step in effects.abandoned_child_steps]
    abandoned = transaction.lock_runs(run_relations.list_children_of_steps(db, abandoned_keys))
    propagation.cancel_runs(transaction, abandoned.values(), "Cancelled, as its parent stopped waiting")
    read_counts = {run.pk: commit.run.inbox for run, commit in claimed if run.inbox != commit.run.inbox}
    new_messages = transaction.get_unread(read_counts)

    rows = [row for _, commit in claimed for row in commit.steps]
    allowed: dict[int, set[int]] = {}
    children = []
    for run, commit in claimed:
        if commit.intents:
            allowed_steps = allowed[run.pk] = _resolve_intents(run, commit, new_messages.get(run.pk, ()), rows)
            children += [intent.child for intent in commit.intents if intent.child and intent.step in allowed_steps]
    steps.save_steps(db, rows)
    _store_effects(transaction, effects_by_run)
    start_children(transaction, children)
    if totals := [
        (run, commit.transition.spending) for run, commit in claimed if commit.transition and commit.transition.spending
    ]:
        before = runs.get_run_usage(db, [run.pk for run, _ in totals if run.batch_pk])
        runs.set_run_usage(db, {run.pk: total for run, total in totals})
        transaction.spent += [(run.batch_pk, total.subtract(before[run.pk])) for run, total in totals if run.batch_pk]

    for run, commit in claimed:
        if run.notified or (run.crashes and commit.progressed):
            run.notified, run.crashes = False, 0 if commit.progressed else run.crashes
            transaction.mark_changed(run)
        if commit.transition:
            _apply_transition(transaction, run, commit.transition, has_read_inbox=run.inbox == commit.run.inbox)
    # The rows are copied, because this command's hooks may post messages that the claiming workers have not read.
    return [
        CommitResult(run.copy(), new_messages.get(run.pk, ()), allowed.get(run.pk, ())) if run else CommitResult()
        for run in claimed_runs
    ]


def _is_terminal(commit: Commit) -> bool:
    return commit.transition is not None and commit.transition.state in TERMINAL_STATES


def _filter_claimed(run: RunRow | None, commit: Commit) -> RunRow | None:
    return run if run and run.claim == commit.run.claim and run.worker_id else None


def _resolve_intents(
    run: RunRow, commit: Commit, new_messages: Sequence[MessageRow], rows: list[StepSnapshot]
) -> set[int]:
    """Return the steps that may start, and append the row to store for each intent to `rows`.

    A paused run starts none, and a cancelling run only undos. A step with a new message may already have a late result.
    """
    intended = {intent.step for intent in commit.intents if intent.undoes or not run.cancelling}
    allowed = set() if run.state in HALTED_STATES else intended - {message.step for message in new_messages}
    rows += [intent.if_allowed if intent.step in allowed else intent.if_denied for intent in commit.intents]
    return allowed


def _record_effects(transaction: Transaction, run: RunRow, effects: CommitEffects) -> None:
    for kind, detail in effects.events:
        transaction.record_event(run.pk, kind, detail)
    transaction.consume_messages(run.pk, effects.consumed)


def _store_effects(transaction: Transaction, effects_by_run: list[tuple[RunRow, CommitEffects]]) -> None:
    if not effects_by_run:
        return
    dequeued_keys, withdrawn_steps, new_requests = [], {}, []
    for run, effects in effects_by_run:
        _record_effects(transaction, run, effects)
        dequeued_keys += [(run.pk, number) for number in effects.dequeued_steps]
        if effects.withdrawn_request_steps:
            withdrawn_steps[run.pk] = effects.withdrawn_request_steps
        is_cancelled = run.state == State.CANCELLED or run.cancelling
        new_requests += [row for row in effects.requests if not is_cancelled or row.kind == RequestKind.IN_DOUBT]
    limits.dequeue_waiters(transaction.db, dequeued_keys)
    approvals.withdraw_requests(transaction, withdrawn_steps)
    approvals.open_requests(transaction, new_requests)


def _apply_transition(transaction: Transaction, run: RunRow, transition: Transition, *, has_read_inbox: bool) -> None:
    if run.state in HALTED_STATES:
        if transition.release:
            transaction.release_claim(run)
            propagation.finalize_cancelled_runs(transaction, run)
        return
    # External events take the same row lock, so none can commit between this check and the suspension.
    if transition.state in WAITING_STATES and not has_read_inbox:
        return
    if transition.mismatch:
        transition = _defer_to_other_workers(transaction, run) or transition
    elif run.cancelling and transition.state in TERMINAL_STATES:
        transition = replace(transition, state=State.CANCELLED, reason=run.cancelling)
    elif transition.release:
        run.refused_by = None
    if transition.release:
        transaction.release_claim(run)
    if transition.state != run.state:
        transaction.change_state(run, _CAUSE_BY_STATE[transition.state], transition.state, transition.reason)
    elif transition.reason != run.reason:
        run.reason = transition.reason
        transaction.mark_changed(run)
    run.wake_at, run.output, run.error = transition.wake_at, transition.output, transition.error


def _defer_to_other_workers(transaction: Transaction, run: RunRow) -> Transition | None:
    """Release the run to other workers. Return None if the code of every eligible worker has mismatched its journal."""
    run.refused_by = f"{run.refused_by or ''} {run.worker_id}"
    untried = (worker for worker in workers.list_live_workers(transaction.db, 0) if worker.id not in run.refused_by)
    if any(run.queue in worker.queues and run.workflow in worker.workflows for worker in untried):
        reason = "Its journal does not match this worker's code"
        return Transition(State.PENDING, reason, wake_at=transaction.now + MISMATCH_RETRY_SECONDS)
    return None


COMMIT_COMMANDS = commit_optimistic, commit_with_lock
