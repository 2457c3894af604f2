"""Concurrent read-modify-write transactions on the site table."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from handrail import Client
from handrail.client import shared_settings, stats
from handrail.core.event_loop import run_sync
from handrail.store.settings import save_setting
from tests.support.waiting import wait_until


@pytest.fixture
def client(postgres, _postgres_template):
    """SQLite has one writer at a time, so only PostgreSQL can interleave these transactions."""
    client = Client(postgres.new_database(_postgres_template), "")
    yield client
    client.close()


def run_during_transaction(client, first_write, second_action):
    """Commit `first_write` only after `second_action` has blocked on one of its locks. Return the second's result."""
    database, has_written = client._executor.database, threading.Event()
    blocked_count = sa.text("SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))")

    def write_and_wait(db):
        first_write(db)
        has_written.set()
        wait_until(lambda: db.scalar(blocked_count))

    client.runs()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(database.write_now, write_and_wait)
        assert has_written.wait(30)
        result = second_action()
        first.result()
    return result


@pytest.mark.parametrize("initial", [{}, {"cost_per_run": 1.0}])
def test_concurrent_changes_of_targets_are_both_kept(client, initial):
    if initial:
        client.set_targets(**initial)
    result = run_during_transaction(
        client,
        lambda db: stats.update_targets(db, None, {"accuracy": 0.9}),
        lambda: client.set_targets(completion_rate=0.5),
    )
    assert result == {**initial, "accuracy": 0.9, "completion_rate": 0.5}


def test_only_one_of_two_concurrent_servers_is_the_first(client):
    assert not run_during_transaction(
        client,
        lambda db: save_setting(db, "local_url", "http://127.0.0.1:1", replace=True),
        lambda: run_sync(shared_settings.store_server_url(client._executor, "http://127.0.0.1:2")),
    )
