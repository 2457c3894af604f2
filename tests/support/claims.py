"""Claims and crashes with no worker, so that a test controls their order."""

from handrail.core.event_loop import run_sync
from handrail.engine.commands.claim import ClaimRequest, claim_if_pending
from handrail.engine.commands.maintenance import recover_orphaned_runs
from handrail.store.workers import WorkerRow

UNLISTED_WORKER = WorkerRow("unlisted", ["handrail"], ["flow"])


def execute_command(app, command, *arguments):
    return run_sync(app._executor.execute("test", command, *arguments))


def claim_run_ids(app, limit=250, *, worker=UNLISTED_WORKER, **options):
    """Claim from the head of the default queue."""
    claims = execute_command(app, claim_if_pending, ClaimRequest(worker, limit, queue="handrail", **options))
    return [claim.run.id for claim in claims]


def crash_unlisted_worker(app):
    execute_command(app, recover_orphaned_runs, 0)
