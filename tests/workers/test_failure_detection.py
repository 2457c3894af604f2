"""When a silent worker counts as dead, and how a full worker frees slots for its runs."""

import asyncio
import time

import pytest

from handrail.core.event_loop import run_sync
from handrail.engine.commands.backlog_rank import RECOVERED_RANKS
from handrail.store import liveness, workers
from handrail.store.workers import DEAD_AFTER_SECONDS, WorkerRow
from handrail.workers import takeover
from handrail.workers.claimer import ClaimPlanner
from handrail.workers.config import WorkerOptions
from handrail.workers.heartbeat import Heartbeat
from tests.support.claims import claim_run_ids, crash_unlisted_worker
from tests.support.waiting import wait_until

START = 1_900_000_000.0


def make_worker(worker_id, queue="handrail"):
    return WorkerRow(worker_id, [queue], ["flow"], 10)


def store_heartbeat(app, worker, now):
    run_sync(app._executor.database.write(lambda db: workers.save_heartbeat(db, worker, now)))


def read_liveness(app, now):
    return run_sync(app._executor.read(liveness.read_liveness, make_worker("survivor"), now, RECOVERED_RANKS.high))


def detects_dead_worker(app, now):
    return read_liveness(app, now).has_silent_worker(now - DEAD_AFTER_SECONDS)


@pytest.mark.parametrize(
    ("beat_offsets", "expected"),
    [
        pytest.param({"survivor": [1, 2, 3, 4, 4.9]}, False, id="silent for under five seconds"),
        pytest.param({"survivor": [1, 2, 3, 4, 5.1]}, True, id="silent for five seconds"),
        pytest.param({"survivor": [1, 5.1], "other": [2, 4]}, True, id="the survivor stalled"),
        pytest.param({"other": [2], "another": [4], "survivor": [5.1]}, True, id="all workers are new"),
        pytest.param({"survivor": [1, 5.1], "other": [1, 5.1]}, False, id="an outage"),
        pytest.param({"survivor": [60, 62, 64.9]}, False, id="under five seconds after an outage"),
        pytest.param({"survivor": [60, 62, 64, 65.1]}, True, id="five seconds after an outage"),
    ],
)
def test_silence_counts_only_while_the_database_accepts_heartbeats(app, beat_offsets, expected):
    store_heartbeat(app, make_worker("silent"), START)
    beats = sorted((offset, worker_id) for worker_id, offsets in beat_offsets.items() for offset in offsets)
    for offset, worker_id in beats:
        store_heartbeat(app, make_worker(worker_id), START + offset)
    assert detects_dead_worker(app, START + beats[-1][0]) == expected


def test_no_worker_is_dead_between_an_outage_and_the_first_heartbeat(app):
    for offset in range(10):
        store_heartbeat(app, make_worker("healthy"), START + offset)
    assert not detects_dead_worker(app, START + 60)


@pytest.mark.parametrize("jump_seconds", [3600, -3600])
def test_after_the_databases_clock_is_set_a_silent_worker_is_dead_after_one_lease(app, monkeypatch, jump_seconds):
    now = START
    monkeypatch.setattr(app._executor.clock, "get_real_time", lambda: now)
    heartbeat = Heartbeat(app._executor, make_worker("survivor"), WorkerOptions(has_supervisor=False))
    store_heartbeat(app, make_worker("silent"), now)
    run_sync(heartbeat.send_heartbeat())
    now += jump_seconds
    detections = []
    for _ in range(int(DEAD_AFTER_SECONDS) + 2):
        run_sync(heartbeat.send_heartbeat())
        detections.append(detects_dead_worker(app, now))
        now += 1.01
    assert detections == [False] * 5 + [True] * 2


def test_the_runs_of_a_late_worker_count_as_at_risk_and_then_as_recovered(app):
    @app.workflow
    async def flow() -> None: ...

    for priority in (0, 0, 7):
        flow.options(priority=priority).start()
    claim_run_ids(app, worker=make_worker("silent"))
    flow.start()
    store_heartbeat(app, make_worker("silent"), START)
    for worker in (make_worker("survivor"), make_worker("peer"), make_worker("other", queue="reports")):
        store_heartbeat(app, worker, START + 2)
    assert read_liveness(app, START + 2).at_risk_count == 0
    status = read_liveness(app, START + 3)
    assert (status.at_risk_count, status.recovered_count, status.peer_count) == (3, 0, 2)
    run_sync(app._executor.database.write(lambda db: workers.delete_worker(db, "silent")))
    crash_unlisted_worker(app)
    status = read_liveness(app, START + 3)
    assert (status.at_risk_count, status.recovered_count, status.recovered_priority) == (0, 3, 7)


def test_reserved_slots_are_closed_to_the_backlog_and_open_to_recovered_runs():
    planner, worker = ClaimPlanner(["handrail"]), make_worker("survivor")
    planner.takeover_slot_count = 3
    assert planner.plan_claim(worker, used_slots=7) is None
    planner.mark_recovered_runs()
    request = planner.plan_claim(worker, used_slots=7)
    assert (request.limit, request.ranks) == (3, RECOVERED_RANKS)
    assert planner.plan_claim(worker, used_slots=5).limit == 2


def test_a_full_worker_preempts_runs_between_steps_for_a_dead_workers_runs(app, monkeypatch):
    calls, slow_call_ends = [], []

    @app.tool(effect="write", approval=False, timeout=600)
    async def append_call(name: str, index: int) -> None:
        calls.append((name, index))
        await asyncio.sleep(0.02)
        while name == "slow" and not slow_call_ends:
            await asyncio.sleep(0.02)

    @app.workflow
    async def flow(name: str) -> None:
        for index in range(1 if name == "orphan" else 10_000):
            await append_call(name, index)

    orphans, dead_worker = [flow.start("orphan") for _ in range(2)], make_worker("dead")
    # Its heartbeat is never late, so only the report of its exit starts the takeover.
    monkeypatch.setattr(liveness, "LATE_AFTER_SECONDS", 600)
    monkeypatch.setattr(takeover, "DEAD_AFTER_SECONDS", 600)
    store_heartbeat(app, dead_worker, time.time())
    claim_run_ids(app, worker=dead_worker)
    for name in ("looping", "slow", *(f"backlog {index}" for index in range(20))):
        flow.start(name)
    with app.worker(concurrency=2, grace=0):
        wait_until(lambda: {"looping", "slow"} <= {name for name, _ in calls})
        run_sync(
            app._executor.database.write(lambda db: workers.save_heartbeat(db, dead_worker, time.time(), exited=True))
        )
        wait_until(lambda: {run.state for run in orphans} == {"done"})
        assert app.approvals() == []  # an interrupted write would be in doubt
        slow_call_ends.append(True)
    other_calls = [call for call in calls if call[0] != "orphan"]
    assert len(other_calls) == len(set(other_calls))
    assert not any(name.startswith("backlog") for name, _ in calls[: calls.index(("orphan", 0))])


def test_a_full_worker_frees_a_slot_before_a_silent_worker_counts_as_dead(sqlite_app, monkeypatch):
    monkeypatch.setattr(takeover, "DEAD_AFTER_SECONDS", 600)
    monkeypatch.setattr(takeover, "PREEMPT_AFTER_SECONDS", 0.5)
    monkeypatch.setattr(liveness, "LATE_AFTER_SECONDS", 0.5)

    @sqlite_app.tool(effect="read")
    async def poll_service() -> None:
        await asyncio.sleep(0.02)

    @sqlite_app.workflow
    async def flow() -> None:
        while True:
            await poll_service()

    orphan, silent_worker = flow.start(), make_worker("silent")
    store_heartbeat(sqlite_app, silent_worker, time.time())
    claim_run_ids(sqlite_app, worker=silent_worker)
    looping = flow.start()
    with sqlite_app.worker(concurrency=1, grace=0):
        wait_until(lambda: store_heartbeat(sqlite_app, silent_worker, time.time()) or looping.state != "pending")
        wait_until(lambda: "hand_back" in [event.kind for event in looping.events()])
        assert (looping.state, [event.kind for event in orphan.events()]) == ("pending", ["start", "claim"])


def test_a_restarted_worker_claims_its_predecessors_runs_before_the_backlog(app):
    names = []

    @app.tool(effect="read")
    async def append_name(name: str) -> None:
        names.append(name)

    @app.workflow
    async def flow(name: str) -> None:
        await append_name(name)

    flow.start("orphan")
    claim_run_ids(app)
    flow.start("backlog")
    with app.worker(concurrency=1):
        wait_until(lambda: len(names) == 2)
    assert names == ["orphan", "backlog"]
