"""Claims runs from the backlog. Each claim has a new fencing token, which invalidates every earlier claim."""

import math
import secrets
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import partial

from handrail.engine.commands.backlog_rank import get_new_run_ranks, is_resumed
from handrail.engine.commands.crash_isolation import get_enforced_isolation
from handrail.engine.commands.propagation import finalize_cancelled_runs
from handrail.engine.commands.sessions import admit_session_turns
from handrail.engine.commands.transaction import Transaction
from handrail.statemachine.states import HALTED_STATES, State
from handrail.store import backlog, batches, messages, runs, steps
from handrail.store.backlog import ALL_RANKS, Candidate, RankRange
from handrail.store.messages import MessageRow
from handrail.store.sizes import MAX_READ_BYTES
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepRow
from handrail.store.workers import WorkerRow

SMALL_RUN_BYTES = 64 * 2**10


@dataclass(frozen=True, slots=True)
class AdmissionLimits:
    """The capacity of the claiming worker."""

    free_bytes: float = math.inf
    # A larger run counts as this size, so that every run fits an empty worker and none fills a worker alone.
    max_run_bytes: float = math.inf
    bypass_count: int = 0  # Only this many small runs may pass a run that does not fit, so that it cannot starve.
    is_busy: bool = False


@dataclass(slots=True)
class Claim:
    run: runs.RunRow
    spec: runs.RunSpec
    journal: list[StepRow]
    messages: list[MessageRow]


@dataclass
class ClaimRequest:
    """A request to claim the runs in `pks`, or else the head of `queue`."""

    worker: WorkerRow
    limit: int
    pks: list[int] | None = None
    queue: str = ""
    include_batches: bool = True
    ranks: RankRange = ALL_RANKS
    new_run_quota: int = 0  # This many new runs go ahead of the resumed runs of their priority.
    admission: AdmissionLimits = field(default_factory=AdmissionLimits)
    # The worker chooses the fencing token, so that it can find its runs if the commit's response is lost.
    fencing_token: int = field(default_factory=lambda: secrets.randbits(62) + 1)
    send_count: int = 0
    claims: list[Claim] = field(default_factory=list)  # insert_runs() sets this if the request accompanies a start.
    # claim_if_pending() sets these two fields.
    has_more: bool = False  # An immediate further claim may find more runs.
    bypass_pks: Container[int] = ()  # These small runs passed a run that exceeded the worker's free bytes.


def claim_if_pending(transaction: Transaction, request: ClaimRequest) -> list[Claim]:
    db, worker = transaction.db, request.worker
    claimed = runs.lock_claimed_runs(db, worker.id, [request.fencing_token]) if request.send_count else []
    request.send_count += 1
    if claimed:
        return _load_claims(db, claimed, begun_pks={run.pk for run, _ in claimed})
    selected = _select_candidates(db, request, _lock_candidates(db, request))
    backlog.load_inputs(db, selected)
    claimed = admit_session_turns(transaction, [(candidate.run, candidate.spec) for candidate in selected])
    begun_pks = {run.pk for run, _ in claimed if run.claim}
    for run, _ in claimed:
        run.claim, run.worker_id = request.fencing_token, worker.id
        transaction.change_state(run, "claim", State.RUNNING)
    return _load_claims(db, claimed, begun_pks)


def _lock_candidates(db: Connection, request: ClaimRequest) -> list[Candidate]:
    if request.pks is not None:
        return backlog.lock_pending_runs(db, request.worker, request.pks, request.limit)
    lock_head = partial(
        backlog.lock_queue_head, db, request.worker, request.queue, include_batches=request.include_batches
    )
    candidates = lock_head(request.ranks, request.limit)
    if request.new_run_quota and len(candidates) == request.limit and is_resumed(last_run := candidates[-1].run):
        locked_runs = (candidate.run for candidate in candidates)
        index = [run.priority == last_run.priority and is_resumed(run) for run in locked_runs].index(True)
        candidates[index:index] = lock_head(get_new_run_ranks(last_run.priority), request.new_run_quota)
    return candidates[: request.limit]


def _select_candidates(db: Connection, request: ClaimRequest, candidates: list[Candidate]) -> list[Candidate]:
    """Select in rank order. The first candidate is exempt from MAX_READ_BYTES, but not from `request.admission`."""
    selected: list[Candidate] = []
    limits, claim_bytes, group_size = request.admission, 0, math.inf
    free_bytes, is_blocked = limits.free_bytes, False  # It is blocked from the first run that exceeds `free_bytes`.
    request.bypass_pks = bypass_pks = set[int]()
    for candidate in candidates:
        if not candidate.is_measured and not is_blocked:
            backlog.measure_journal(db, candidate)
        run, charged_bytes = candidate.run, min(candidate.byte_count, limits.max_run_bytes)
        if is_blocked := is_blocked or charged_bytes > free_bytes:
            is_small = candidate.is_measured and candidate.byte_count <= SMALL_RUN_BYTES
            if not is_small or len(bypass_pks) >= limits.bypass_count:
                continue
        if run.crashes and (isolation := get_enforced_isolation(run, worker_is_busy=limits.is_busy)):
            group_size = min(group_size, isolation.group_size)
        claim_bytes += candidate.byte_count
        if selected and (claim_bytes > MAX_READ_BYTES or len(selected) >= group_size):
            request.has_more = True
            return selected
        selected.append(candidate)
        free_bytes -= charged_bytes
        if is_blocked:
            bypass_pks.add(run.pk)
    request.has_more = request.pks is None and len(candidates) == request.limit and not is_blocked
    return selected


def release_unreceived_runs(transaction: Transaction, received_pks: Mapping[int, Container[int]]) -> None:
    """Release the runs that were claimed with a fencing token in `received_pks` but never reached the worker."""
    for run, _ in runs.lock_claimed_runs(transaction.db, transaction.actor, list(received_pks)):
        if run.pk not in received_pks[run.claim]:
            transaction.release_claim(run)
            if run.state not in HALTED_STATES:
                transaction.change_state(run, "hand_back", State.PENDING)
            finalize_cancelled_runs(transaction, run)


def _load_claims(db: Connection, claimed: list[tuple[runs.RunRow, runs.RunSpec]], begun_pks: set[int]) -> list[Claim]:
    journals: dict[int, list[StepRow]] = {run.pk: [] for run, _ in claimed}
    for row in steps.get_journals(db, list(begun_pks)):
        journals[row.run_pk].append(row)
    # This is read at each claim, because a batch may get its max_cost after its runs have begun.
    budgeted = batches.find_batches_with_max_cost(db, list({run.batch_pk for run, _ in claimed if run.batch_pk}))
    for _, spec in claimed:
        if spec.batch_pk in budgeted:
            spec.context = spec.merge_context(budgeted=True)
    unread = messages.get_unread_messages(db, {run.pk: 0 for run, _ in claimed if run.inbox})
    return [Claim(run, spec, journals[run.pk], unread.get(run.pk, [])) for run, spec in claimed]
