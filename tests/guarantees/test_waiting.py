"""Guarantee 7: waiting is free. Timers and signals."""

import pytest
import redis

from handrail import InvalidInput, RunFailed, WrongState
from handrail.core.event_loop import run_sync
from handrail.engine.commands.maintenance import wake_due_runs
from tests.support.waiting import run_concurrently, wait_until


def test_a_long_sleep_holds_nothing_and_runs_no_step_in_except_or_finally(deployment, ledger):
    run = deployment.start_run("sleep_workflow", "5h")
    deployment.wait_until_suspended(run, "waiting")
    assert run.reason.startswith("Sleeping until")
    if deployment.broker_url:
        broker = redis.Redis.from_url(deployment.broker_url)
        wait_until(lambda: not broker.exists("handrail:handrail", "handrail:unacked"))
    assert ledger.list_entries(run.id) == []
    ledger.advance_clock(5 * 3600)
    assert run.result(30) == "woke"
    assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["finally", "woke"]


def test_timer_passes_that_see_the_same_due_run_wake_it_once(deployment, ledger):
    run = deployment.start_run("sleep_workflow", "1h")
    deployment.wait_until_suspended(run, "waiting")
    ledger.advance_clock(3600)
    run_concurrently(*[lambda: run_sync(deployment.client._executor.execute("pass", wake_due_runs))] * 4)
    assert run.result(30) == "woke"
    assert [event.kind for event in run.events()].count("wake") == ledger.count_entries(run.id, "woke") == 1


def test_a_timer_that_comes_due_during_a_pause_fires_after_the_resume(deployment, ledger):
    run = deployment.start_run("sleep_workflow", "1h")
    deployment.wait_until_suspended(run, "waiting")
    run.pause()
    ledger.advance_clock(3600)
    run_sync(deployment.client._executor.execute("pass", wake_due_runs))
    assert (run.state, ledger.list_entries(run.id)) == ("paused", [])
    run.resume()
    assert run.result(30) == "woke"


def test_signals_are_kept_if_early_in_order_consumed_once_and_deduplicated(deployment, ledger):
    run = deployment.start_run("receive_numbers", 4)
    run.signal("number", 1, id="first")
    run.signal("number", 100, id="first")
    run.signal("number", "not a number")
    run.signal("other", 200)
    run.signal("number", 2)
    ledger.open_gate(run.id)
    deployment.wait_until_suspended(run, "waiting")
    with pytest.raises(InvalidInput, match="integer"):
        run.signal("number", "three")
    run.signal("number", 3)
    run.signal("number", 4)
    assert run.result(30) == [1, 2, 3, 4]
    assert [event.kind for event in run.events()].count("signal.refused") == 1
    run.signal("number", 1, id="first")
    with pytest.raises(WrongState):
        run.signal("number", 5)


@pytest.mark.parametrize("on_time", [True, False])
def test_a_signal_and_a_timeout_count_in_the_order_they_came_however_late_the_worker(deployment, ledger, on_time):
    run = deployment.start_run("receive_with_timeout")
    deployment.wait_until_suspended(run, "waiting")
    run.pause()
    ledger.advance_clock(0 if on_time else 3601)
    run.signal("word", "one")
    ledger.advance_clock(3601)
    run.signal("word", "two")
    run.resume()
    assert run.result(30) == (["one", "two"] if on_time else ["timed out", "one"])


def test_a_receive_times_out(deployment, ledger):
    run = deployment.start_run("receive_with_timeout")
    run.signal("word", "one")
    wait_until(lambda: len(run.steps()) == 3)
    ledger.advance_clock(30 * 86400)
    with pytest.raises(RunFailed, match='No signal "word" came in time'):
        run.result(30)
