"""Replays open runs against the current workflow code, without executing any step."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from handrail.core.errors import InvalidInput
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.runtime.replay import JournalMismatch, Replay, WorkflowCode
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import runs, sizes, steps
from handrail.store.runs import RunSpec
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepRow

PAGE_SIZE = 200


@dataclass(frozen=True)
class ReplayFinding:
    run_id: str
    tenant: str | None
    workflow: str
    problem: str | None


async def check_open_runs(
    executor: CommandExecutor, workflows: Mapping[str, WorkflowCode]
) -> AsyncIterator[ReplayFinding]:
    for state in (state for state in State if state not in TERMINAL_STATES):
        before = None
        while page := await executor.read(_read_page, state, before):
            before = min(page)
            for pk, (spec, journal) in page.items():
                error = _find_replay_error(pk, spec, journal, workflows.get(spec.workflow))
                yield ReplayFinding(spec.id, spec.tenant or None, spec.workflow, problem=error)


def _read_page(db: Connection, state: str, before: int | None) -> dict[int, tuple[RunSpec, list[StepRow]]]:
    pks = [run.pk for run in runs.list_runs(db, limit=PAGE_SIZE, before=before, state=state)]
    pks = sizes.split_runs_by_size(db, pks)[0] if pks else []
    page: dict[int, tuple[RunSpec, list[StepRow]]] = {run.pk: (spec, []) for run, spec in runs.get_runs_by_pk(db, pks)}
    for row in steps.get_journals(db, list(page)):
        page[row.run_pk][1].append(row)
    return page


def _find_replay_error(pk: int, spec: RunSpec, journal: list[StepRow], workflow: WorkflowCode | None) -> str | None:
    if workflow is None:
        return f'This app has no workflow "{spec.workflow}".'
    replay = Replay(pk, spec, journal)
    try:
        replay.catch_up(workflow.run_workflow(spec.input))
    except JournalMismatch as mismatch:
        return str(mismatch)
    else:
        # A workflow validates its stored input before it requests any step.
        result = replay.result if replay.size == 0 else None
        return result.reason if result and json.loads(result.error or "{}").get("code") == InvalidInput.code else None
    finally:
        replay.close()
