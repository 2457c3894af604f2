"""The checker can fail: on real processes that lack a safeguard, and on each kind of bad history."""

import asyncio
import signal

import psutil
import pytest

from faults import checker, injection, journal, ledger
from faults.campaign import Campaign
from faults.catalog import FaultRecord
from faults.checker import Checker
from faults.deployment import Deployment
from faults.journal import Journal, StoredCall, StoredRun
from faults.ledger import GATED, IDEMPOTENT, PLAIN, READ, Effect
from faults.users import SimulatedUsers, UserRecord
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("safeguard", "faults", "seconds", "kind"),
    [
        ("intent", ["crash_after_effect"] * 2, 4, checker.REPEATED),
        ("approval", [], 1, checker.UNAPPROVED),
        ("unmatched_write", [], 1, checker.REPEATED),
    ],
)
def test_a_campaign_without_a_safeguard_reports_violations(short_path, safeguard, faults, seconds, kind):
    def find_violations(seed):
        (directory := short_path / str(seed)).mkdir()
        with Deployment(directory, "sqlite", removed_safeguard=safeguard) as deployment:
            return Campaign(deployment, seed, seconds * 80, faults, seconds).run_campaign().violations[kind]

    # A seed does not fix the timing, and a fault may hit a worker that has no runs.
    assert any(map(find_violations, range(1, 6)))


@pytest.mark.parametrize("removed_safeguard", [None, "fence"])
def test_a_frozen_worker_that_resumes_after_a_takeover_corrupts_the_journal_only_without_fencing(
    short_path, removed_safeguard
):
    def start_freezing_worker(point):
        worker = deployment.add_worker((injection.freeze_at, point))
        return worker, lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED

    with Deployment(short_path, "postgres", workers=0, removed_safeguard=removed_safeguard) as deployment:
        first, has_stopped = start_freezing_worker("after_read")
        asyncio.run(SimulatedUsers(deployment, 1).wait_for_workers())
        run = deployment.client.get_workflow("order_workflow").start()
        wait_until(has_stopped)
        _, has_stopped = start_freezing_worker("after_effect")
        wait_until(has_stopped)
        first.send_signal(signal.SIGCONT)
        run.wait(60)
        wait_until(lambda: run.state in ("done", "failed", "paused"))
        campaign_checker = Checker(
            journal.read_journal(deployment.client),
            ledger.read_effects(short_path),
            UserRecord(),
            [FaultRecord("kill_worker")],
        )
    kinds = {kind for kind, violations in campaign_checker.find_violations().items() if violations}
    assert checker.DIVERGED in kinds if removed_safeguard else not kinds


def create_effect(tool=PLAIN, label="a", receipt="r1", key="k", after="", amount=0, pid=1, at=10.0):
    return Effect("run", label, tool, receipt, key, after, amount, pid, at)


def find_violation_kinds(*effects, state="done", output="r1", status="done", timers=(), faults=(), **record):
    """The kinds of violation in a run whose one step finished at 20 with the receipt r1."""
    call = StoredCall(status, "r1" if status == "done" else None, 20.0, 1)
    stored = Journal({"run": StoredRun(state, None, output, False)}, {("run", "a"): call}, list(timers), [])
    violations_by_kind = Checker(
        stored, effects, UserRecord(**record), [FaultRecord("kill_worker"), *faults]
    ).find_violations()
    return {kind for kind, violations in violations_by_kind.items() if violations}


def test_a_sound_history_passes():
    assert not find_violation_kinds(create_effect(), accepted=["run"])
    assert not find_violation_kinds(create_effect(READ, receipt="r0", at=5), create_effect(READ))
    assert not find_violation_kinds(create_effect(IDEMPOTENT, receipt="r0", at=5), create_effect(IDEMPOTENT))
    assert not find_violation_kinds(create_effect(GATED, amount=60), approvals={("run", "a"): (9, 60)})
    assert not find_violation_kinds(create_effect(), state="cancelled", cancels={"run": (9, {"a"})})


def test_every_kind_of_bad_history_is_reported():
    assert find_violation_kinds(create_effect(), accepted=["gone"]) == {checker.LOST}
    assert find_violation_kinds(create_effect(), state="paused") == {checker.STUCK}
    assert (
        find_violation_kinds(create_effect(), state="failed")
        == find_violation_kinds(create_effect(), output="r9")
        == {checker.WRONG_RESULT}
    )
    assert find_violation_kinds(create_effect(READ), create_effect(READ, receipt="r2", at=30)) == {checker.RERUN}
    assert find_violation_kinds(create_effect(receipt="r0", at=5), create_effect()) == {checker.REPEATED}
    assert find_violation_kinds(
        create_effect(IDEMPOTENT, receipt="r0", key="other", at=5), create_effect(IDEMPOTENT)
    ) == {checker.REPEATED}
    for approvals in ({}, {("run", "a"): (11, 60)}, {("run", "a"): (9, 100)}):
        assert find_violation_kinds(create_effect(GATED, amount=60), approvals=approvals) == {checker.UNAPPROVED}
    assert (
        find_violation_kinds()
        == find_violation_kinds(create_effect(), status="failed", output=None)
        == {checker.DIVERGED}
    )
    assert find_violation_kinds(create_effect(), state="cancelled", cancels={"run": (9, set())}) == {
        checker.AFTER_CANCEL
    }
    assert find_violation_kinds(create_effect(), invalid_edits=[("run", "a")]) == {checker.INVALID_EDIT}
    assert find_violation_kinds(create_effect(), timers=[("run", 0.5)]) == {checker.EARLY}
    assert find_violation_kinds(create_effect(), faults=[FaultRecord("stop_worker", error="hung")]) == {
        checker.UNGRACEFUL
    }


def test_a_rerun_is_seen_even_if_it_overwrote_the_journal():
    first, next_step = (
        create_effect(READ, receipt="r0", at=5),
        create_effect(READ, label="b", receipt="r5", after="r0", at=6),
    )
    assert find_violation_kinds(first, next_step, create_effect(READ)) == {checker.RERUN, checker.DIVERGED}


def test_a_freeze_excuses_only_the_frozen_worker_and_never_a_plain_write():
    freeze = [FaultRecord("freeze_worker", started_at=8, ended_at=30, pid=2)]
    assert not find_violation_kinds(create_effect(READ), create_effect(READ, receipt="r2", pid=2, at=30), faults=freeze)
    assert find_violation_kinds(
        create_effect(READ), create_effect(READ, receipt="r2", pid=3, at=30), faults=freeze
    ) == {checker.RERUN}
    assert find_violation_kinds(create_effect(), create_effect(receipt="r2", pid=2, at=30), faults=freeze) == {
        checker.REPEATED
    }
