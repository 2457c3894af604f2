"""The durability settings that Handrail's transactions enforce, regardless of the database's defaults."""

import shutil
import subprocess
import threading

import psycopg
import pytest
import sqlalchemy

from handrail import Client, Handrail
from handrail.core.errors import DatabaseUnavailable
from handrail.store.sql.database import Database
from handrail.store.sql.dialects import DIALECTS
from scripts.servers import Postgres
from tests.support.waiting import run_concurrently, wait_until


@pytest.mark.parametrize(("default", "expected"), [("off", "on"), ("remote_apply", "remote_apply"), ("local", "local")])
def test_commits_are_synchronous_even_if_the_server_default_is_off(postgres, default, expected):
    database = Database(f"{postgres.new_database()}?options=-csynchronous_commit%3D{default}")
    assert database.write_now(lambda db: db.exec_driver_sql("SHOW synchronous_commit").scalar()) == expected
    database.close()


def test_sqlite_enables_fullfsync(sqlite_app):
    assert sqlite_app._executor.database.read_now(lambda db: db.exec_driver_sql("PRAGMA fullfsync").scalar()) == 1


def test_client_that_freezes_while_receiving_a_large_result_loses_its_locks(postgres):
    database, is_frozen, thawed = Database(postgres.new_database()), threading.Event(), threading.Event()

    def freeze_in_transaction(db):
        if not is_frozen.is_set():
            db.exec_driver_sql("SELECT pg_advisory_xact_lock(1)")
            # The server is not idle in this transaction: it waits to send.
            db.connection.driver_connection.pgconn.send_query(
                b"SELECT repeat('x', 1000) FROM generate_series(1, 50000)"
            )
            is_frozen.set()
            thawed.wait()
            db.invalidate()
            raise InterruptedError

    def run_frozen_transaction():
        with pytest.raises(InterruptedError):
            database.write_now(freeze_in_transaction)

    frozen = threading.Thread(target=run_frozen_transaction)
    frozen.start()
    try:
        assert is_frozen.wait(30)
        lock_statement = "SET LOCAL statement_timeout = '15s'; SELECT pg_advisory_xact_lock(1)"
        with database._connect() as db:
            assert db.exec_driver_sql(lock_statement)
    finally:
        thawed.set()
        frozen.join()
        database.close()


def test_connections_that_a_burst_opened_are_closed_once_they_go_unused(postgres, monkeypatch):
    database, barrier = Database(postgres.new_database()), threading.Barrier(6)

    def count_connections():
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND client_port > 0"
        return database.read_now(lambda db: db.exec_driver_sql(query).scalar())

    run_concurrently(*[lambda: database.read_now(lambda _: barrier.wait())] * 6)
    assert count_connections() == 6
    monkeypatch.setattr("handrail.store.sql.database.IDLE_CONNECTION_SECONDS", 0)
    wait_until(lambda: count_connections() == 1)
    database.close()


def test_new_sqlite_files_have_mode_600(tmp_path):
    client = Client(f"sqlite:///{tmp_path}/handrail.db", "")
    client.runs()
    assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {
        f"handrail.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")
    }
    client.close()


def test_a_start_that_is_interrupted_leaves_no_transaction_open_for_the_next(postgres, monkeypatch):
    app, dialect = Handrail(url := postgres.new_database()), DIALECTS["postgresql"]

    @app.workflow
    async def empty_workflow(): ...

    def begin_and_interrupt(db, clock, begin=dialect.begin):
        begin(db, clock)
        raise KeyboardInterrupt

    app.runs()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dialect, "begin", begin_and_interrupt)
        patch.setattr(dialect, "may_skip_begin", lambda *_: False)
        empty_workflow.start()
    monkeypatch.setattr(dialect, "may_skip_begin", lambda *_: True)
    run = empty_workflow.start()
    with psycopg.connect(url) as other_connection:
        assert other_connection.execute("SELECT id FROM handrail_runs").fetchall() == [(run.id,)]
    app.close()


def limit_files(server, db, size):
    backend = db.connection.driver_connection.info.backend_pid
    subprocess.run(["prlimit", f"--pid={backend}", f"--fsize={size}:"], check=True, **server.account)


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux")
def test_a_file_that_may_not_grow_is_an_outage_and_another_internal_error_is_not(postgres):
    database = Database(postgres.new_database())

    def insert_past_the_limit(db):
        db.exec_driver_sql("CREATE TEMPORARY TABLE filled (n int)")
        limit_files(postgres, db, 0)
        try:
            db.exec_driver_sql("INSERT INTO filled VALUES (1)")
        finally:
            limit_files(postgres, db, "unlimited")

    with pytest.raises(DatabaseUnavailable, match="File too large"):
        database.write_now(insert_past_the_limit)
    with pytest.raises(sqlalchemy.exc.InternalError):
        database.write_now(lambda db: db.exec_driver_sql("DO $$ BEGIN RAISE SQLSTATE 'XX000'; END $$"))
    database.close()


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux")
@pytest.mark.usefixtures("postgres")
def test_server_panic_on_a_wal_write_is_an_outage():
    def insert_past_the_limit(db):
        limit_files(server, db, 0)
        db.exec_driver_sql("INSERT INTO filled VALUES (2)")

    with Postgres() as server:
        # The log is then written by this commit alone.
        server.execute("ALTER SYSTEM SET wal_writer_delay = '10s'")
        server.execute("SELECT pg_reload_conf(); CREATE TABLE filled AS SELECT 1 AS n")
        database = Database(server.url())
        with pytest.raises(DatabaseUnavailable):
            database.write_now(insert_past_the_limit)
        database.close()
        assert wait_until(lambda: "terminated by signal 6" in (server.directory / "log").read_text())
