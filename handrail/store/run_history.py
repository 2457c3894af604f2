"""Reads everything that is stored about a set of runs in a fixed number of statements."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched

import sqlalchemy as sa

from handrail.statemachine.states import StepStatus
from handrail.store import runs as run_rows
from handrail.store import steps as step_rows
from handrail.store.events import IS_AUDIT_EVENT, EventRow
from handrail.store.requests import RequestRow
from handrail.store.run_relations import select_run_tree
from handrail.store.runs import RunRow, RunSpec
from handrail.store.sql.statements import Connection, select_row
from handrail.store.steps import StepRow
from handrail.store.tables import events, requests, runs, steps


@dataclass
class RunHistory:
    run: RunRow
    spec: RunSpec
    output: str | None = None
    error: str | None = None
    steps: list[StepRow] = field(default_factory=list)
    events: list[EventRow] = field(default_factory=list)
    requests: list[RequestRow] = field(default_factory=list)


def get_run_histories(db: Connection, pks: Sequence[int], *, with_steps: bool = True) -> dict[int, RunHistory]:
    """Return the histories of the runs that are still stored, by pk in ascending order."""
    stored = sorted(run_rows.get_runs_by_pk(db, list(pks)), key=lambda pair: pair[0].pk)
    histories = {run.pk: RunHistory(run, spec) for run, spec in stored}
    if not (pks := list(histories)):
        return {}
    for pk, output, error in db.execute(sa.select(runs.c.pk, runs.c.output, runs.c.error).where(runs.c.pk.in_(pks))):
        histories[pk].output, histories[pk].error = output, error
    audit_events = select_row(events, EventRow).order_by(events.c.id)
    for event in db.execute(audit_events.where(events.c.run_pk.in_(pks), IS_AUDIT_EVENT)):
        histories[event.run_pk].events.append(EventRow(*event))
    if with_steps:
        for step in step_rows.get_journals(db, pks):
            histories[step.run_pk].steps.append(step)
        for request in db.execute(select_row(requests, RequestRow).where(requests.c.run_pk.in_(pks))):
            histories[request.run_pk].requests.append(RequestRow(*request))
    return histories


def get_unsuccessful_steps(db: Connection, run_pks: Sequence[int]) -> list[StepRow]:
    query = select_row(steps, StepRow).where(steps.c.run_pk.in_(run_pks), steps.c.status != StepStatus.DONE)
    return [StepRow(*row) for row in db.execute(query)]


def list_run_tree_histories(db: Connection, pk: int) -> list[RunHistory]:
    """Return the histories of the run and then of its descendants."""
    chunks = batched(sorted(db.scalars(select_run_tree(pk))), 5000, strict=False)
    return [history for chunk in chunks for history in get_run_histories(db, chunk).values()]
