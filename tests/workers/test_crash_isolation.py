"""Crash isolation finds a poison run, and unrelated kills cost the other runs little."""

import asyncio

import pytest

from handrail.core.event_loop import run_sync
from handrail.engine.commands import crash_isolation
from handrail.engine.commands.claim import AdmissionLimits
from handrail.engine.commands.crash_isolation import (
    EVICT_AFTER_CRASHES,
    ISOLATE_AFTER_CRASHES,
    PAUSE_AFTER_CRASHES,
    get_isolation,
)
from handrail.store import runs
from tests.support.claims import claim_run_ids, crash_unlisted_worker
from tests.support.waiting import wait_until


def start_runs(app, run_count):
    """Each run stays in its only step until its index is in the returned set."""
    finished_indexes = set()

    @app.tool(effect="read", timeout=600)
    async def call_model(index: int) -> None:
        while index not in finished_indexes:
            await asyncio.sleep(0.02)

    @app.workflow
    async def flow(index: int) -> None:
        await call_model(index)

    return [flow.start(index) for index in range(run_count)], finished_indexes


def crash_with_all_pending_runs(app, crash_count):
    for _ in range(crash_count):
        while claim_run_ids(app):
            pass
        crash_unlisted_worker(app)


def read_isolation(app, run):
    return get_isolation(run_sync(app._executor.read(runs.get_run, run._pk)))


@pytest.mark.parametrize("poison_index", [0, 23, 39])
def test_bisection_pauses_the_poison_run_and_no_other(sqlite_app, poison_index):
    started_runs, _ = start_runs(sqlite_app, 40)
    poison_run, group_sizes = started_runs[poison_index], []
    while run_ids := claim_run_ids(sqlite_app):
        if poison_run.id in run_ids:
            group_sizes.append(len(run_ids))
            crash_unlisted_worker(sqlite_app)
        else:
            for run_id in run_ids:  # stands for finishing, and takes them out of the next crash
                sqlite_app._executor.database.write_now(
                    lambda db, run_id=run_id: db.exec_driver_sql(
                        f"UPDATE handrail_runs SET state = 'done', worker_id = NULL WHERE id = '{run_id}'"
                    )
                )
    assert [run.id for run in sqlite_app.runs(state="paused")] == [poison_run.id]
    assert len(sqlite_app.runs(state="done")) == 39
    assert (group_sizes[:5], group_sizes[-3:]) == ([40, 40, 40, 10, 5], [1, 1, 1])
    assert len(group_sizes) <= 10


def test_only_crashes_with_no_other_run_present_pause_a_run(app):
    (first, second), _ = start_runs(app, 2)
    crash_with_all_pending_runs(app, PAUSE_AFTER_CRASHES * 2)
    for _ in range(3):
        assert first.state == "pending"
        assert claim_run_ids(app, pks=[first._pk]) == [first.id]
        crash_unlisted_worker(app)
    assert (first.state, second.state) == ("paused", "pending")


def test_a_resumed_run_starts_with_no_crash_history(sqlite_app):
    [run], _ = start_runs(sqlite_app, 1)
    crash_with_all_pending_runs(sqlite_app, PAUSE_AFTER_CRASHES)
    assert run.state == "paused"
    run.resume()
    crash_with_all_pending_runs(sqlite_app, PAUSE_AFTER_CRASHES - 1)
    assert run.state == "pending"


def test_a_busy_worker_claims_without_isolation_until_eviction_applies(sqlite_app):
    start_runs(sqlite_app, 12)
    claim_sizes = []
    for _ in range(EVICT_AFTER_CRASHES + 1):
        claim_sizes.append(len(claim_run_ids(sqlite_app, admission=AdmissionLimits(is_busy=True))))
        crash_unlisted_worker(sqlite_app)
    assert claim_sizes == [12] * EVICT_AFTER_CRASHES + [6]


def test_the_window_grows_only_after_a_crash_that_it_did_not_contain(sqlite_app):
    (first, *_, last), _ = start_runs(sqlite_app, 8)
    crash_with_all_pending_runs(sqlite_app, ISOLATE_AFTER_CRASHES)
    assert len(claim_run_ids(sqlite_app)) == 4
    crash_unlisted_worker(sqlite_app)
    assert (read_isolation(sqlite_app, first).group_size, read_isolation(sqlite_app, last).group_size) == (2, 4)
    assert read_isolation(sqlite_app, first).window_seconds == crash_isolation.WINDOW_SECONDS[0]
    crash_with_all_pending_runs(sqlite_app, 1)
    assert read_isolation(sqlite_app, first).window_seconds == crash_isolation.WINDOW_SECONDS[1]


def test_after_unrelated_kills_a_worker_takes_all_runs_while_their_slow_steps_continue(sqlite_app, monkeypatch):
    monkeypatch.setattr(crash_isolation, "WINDOW_SECONDS", (0.05,))
    monkeypatch.setattr(crash_isolation, "_MIN_EVICTION_SECONDS", 0.05)
    started_runs, finished_indexes = start_runs(sqlite_app, 20)
    crash_with_all_pending_runs(sqlite_app, 6)

    @sqlite_app.workflow
    async def reply_to_ping() -> str:
        return "pong"

    with sqlite_app.worker(grace=0):
        assert reply_to_ping.start().result(30) == "pong"
        assert sqlite_app.runs(state="pending") == []
        finished_indexes.update(range(20))
        assert {run.wait(30) for run in started_runs} == {"done"}


def test_a_worker_claims_nothing_else_until_the_isolated_group_finishes_a_step(sqlite_app, monkeypatch):
    monkeypatch.setattr(crash_isolation, "WINDOW_SECONDS", (600,))
    started_runs, finished_indexes = start_runs(sqlite_app, 4)
    crash_with_all_pending_runs(sqlite_app, ISOLATE_AFTER_CRASHES)
    with sqlite_app.worker(grace=0):
        wait_until(lambda: len(sqlite_app.runs(state="awaiting_tool")) >= 2)
        assert [run.state for run in started_runs[2:]] == ["pending"] * 2
        finished_indexes.update(range(4))
        assert {run.wait(30) for run in started_runs} == {"done"}
