"""Starts a group of runs in one statement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from handrail.core.errors import RunConflict
from handrail.core.values.argument_digest import is_same_input
from handrail.engine.commands.backlog_rank import assign_lane_offsets
from handrail.engine.commands.claim import Claim, ClaimRequest
from handrail.engine.commands.propagation import describe_start_delay
from handrail.engine.commands.transaction import Transaction, single_statement
from handrail.statemachine.states import State
from handrail.store import runs
from handrail.store.events import EventRow
from handrail.store.run_inserts import InitialRunState, Lane, insert_new_runs
from handrail.store.runs import RunRow, RunSpec


class TimeSpec(NamedTuple):
    """A Unix timestamp, or a duration from the run's start that the database's clock will measure."""

    seconds: float
    is_relative: bool

    def to_timestamp(self, now: float) -> float:
        return now + self.seconds if self.is_relative else self.seconds


@dataclass(slots=True)
class StartRequest:
    spec: RunSpec
    actor: str
    delay: TimeSpec | None = None
    deadline: TimeSpec | None = None
    claim_request: ClaimRequest | None = None  # If this is set, the insert also claims the run.


@single_statement
def start_if_new(transaction: Transaction, starts: list[StartRequest]) -> list[int | Exception]:
    """Return each run's pk, whether it is new or already exists, or a RunConflict if its id is used differently."""
    specs = [start.spec for start in starts]
    inserted = insert_runs(transaction, starts, *assign_lane_offsets(specs))
    duplicate_ids = [spec.id for spec in specs if spec.uid not in inserted]
    found = runs.get_runs_by_id(transaction.db, duplicate_ids) if duplicate_ids else []
    existing = {(run.id, run.tenant): (run.pk, spec) for run, spec in found}
    results: list[int | Exception] = []
    for spec in specs:
        if run := inserted.get(spec.uid):
            results.append(run.pk)
        else:
            pk, stored = existing[spec.id, spec.tenant]
            results.append(_find_conflict(stored, spec) or pk)
    return results


def insert_runs(
    transaction: Transaction, starts: Sequence[StartRequest], ranks: Sequence[float], lanes: list[Lane]
) -> dict[str, RunRow]:
    """Insert the runs whose ids are unused, and return them by uid."""
    now, new_runs, records = transaction.now, [], []
    for start, rank in zip(starts, ranks, strict=True):
        deadline = start.deadline.to_timestamp(now) if start.deadline else None
        spec, initial = start.spec, InitialRunState(rank, deadline=deadline)
        if start.delay and (begins_at := start.delay.to_timestamp(now)) > now:
            reason = describe_start_delay(begins_at)
            initial = initial._replace(state=State.WAITING, reason=reason, wake_at=begins_at, begins_at=begins_at)
        spec.created_at = round(now, 3)
        records.append((spec.uid, EventRow(0, now, "start", initial.state, start.actor, None)))
        if request := start.claim_request:
            request.send_count, request.claims = request.send_count + 1, []
            initial = initial._replace(state=State.RUNNING, claim=request.fencing_token, worker_id=request.worker.id)
            records.append((spec.uid, EventRow(0, now, "claim", initial.state, request.worker.id, None)))
        new_runs.append((spec, initial))
    inserted = insert_new_runs(transaction.db, new_runs, lanes, records)
    for start in starts:
        if run := inserted.get(start.spec.uid):
            transaction.created.append(run)
            if start.claim_request:
                start.claim_request.claims = [Claim(run, start.spec, [], [])]
    return inserted


def _find_conflict(stored: RunSpec, requested: RunSpec) -> RunConflict | None:
    if stored.workflow != requested.workflow:
        difference = f'the workflow "{stored.workflow}"'
    elif not is_same_input(stored.digest, stored.input, requested.digest, requested.input):
        difference = "other input"
    elif stored.principal != requested.principal:
        difference = "another principal"
    elif stored.session != requested.session:
        difference = "another session"
    else:
        return None
    return RunConflict(f"Run {stored.id} already exists, with {difference}. Choose another id.")
