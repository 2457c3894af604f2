"""Explains why a run makes no progress, and which command unblocks it."""

from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.steps import RequestKind
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import requests, runs, workers
from handrail.store.runs import RunRow

DEFAULT_QUEUE = "handrail"
DECISION_COMMANDS: dict[str, str] = {
    RequestKind.IN_DOUBT: "resolve {} happened|retry|failed",
    RequestKind.QUESTION: "answer {} JSON",
}


async def describe_reason(executor: CommandExecutor, run: RunRow) -> str | None:
    reason = run.reason
    if run.state == State.PENDING:
        missing_worker = await describe_missing_worker(executor, run)
        reason = missing_worker or (run.refused_by and reason) or "Waiting for a worker to have room"
    elif run.state in (State.AWAITING_TOOL, State.WAITING):
        child_reason = await _describe_blocked_child(executor, run)
        reason = f"{reason}. {child_reason}" if child_reason else reason
    if run.cancelling and run.state not in TERMINAL_STATES:
        return f"{run.cancelling}, and settling or undoing its writes first. {reason or ''}".strip()
    return reason


async def _describe_blocked_child(executor: CommandExecutor, run: RunRow) -> str | None:
    for request, run_id, *_ in await executor.read(
        requests.list_requests, now=executor.clock.now(), limit=1, run_pk=run.pk
    ):
        return f"Its child {run_id} needs a person: {request.note}"
    pending = await executor.read(runs.list_runs, limit=1, parent_pk=run.pk, state=State.PENDING)
    return await describe_missing_worker(executor, pending[0]) if pending else None


async def describe_missing_worker(executor: CommandExecutor, run: RunRow) -> str | None:
    live_workers = await executor.read(workers.list_live_workers, executor.clock.get_real_time())
    queue_workers = [worker for worker in live_workers if run.queue in worker.queues]
    if any(run.workflow in worker.workflows for worker in queue_workers):
        return None
    if queue_workers:
        return f'No live worker has the workflow "{run.workflow}". Start one whose app defines it: handrail worker'
    if run.queue != DEFAULT_QUEUE:
        return f'No live worker serves the queue "{run.queue}". Start one: handrail worker --queues {run.queue}'
    return "No worker is running. Start one: handrail worker"


async def describe_blocker(executor: CommandExecutor, run: RunRow, *, is_local: bool) -> str | None:
    """Return a warning for the log of a caller that waits for `run`. It contains ids and names, but no payloads."""
    if run.state == State.PAUSED:
        return f"Run {run.id} is paused. To see why, run: handrail show {run.id}"
    for request, *_ in await executor.read(requests.list_requests, now=executor.clock.now(), limit=1, run_pk=run.pk):
        command = DECISION_COMMANDS.get(request.kind, "approve {}").format(request.id)
        return f"Run {run.id} waits for a person to decide on {request.tool}. Run: handrail {command}"
    if is_local:
        return None
    for candidate in (run, *await executor.read(runs.list_runs, limit=1, root_pk=run.pk, state=State.PENDING)):
        if not candidate.worker_id and (missing := await describe_missing_worker(executor, candidate)):
            return f"Run {run.id} cannot progress. {missing}"
    return None
