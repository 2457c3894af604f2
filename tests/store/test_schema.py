import itertools
import subprocess
import sys
import typing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from handrail import Client, DatabaseUnavailable, DefinitionError, SchemaMismatch
from handrail.alembic import schema
from handrail.store import listings, run_updates, runs, steps
from handrail.store.tables import VERSION_TABLE, metadata
from scripts.servers import free_port
from tests.support.deployment import ROOT

pytestmark = pytest.mark.empty_database


def test_the_migrated_schema_is_the_declared_one(app):
    app.runs()

    def compare_schema(db):
        return compare_metadata(MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}), metadata)

    assert app._executor.database.read_now(compare_schema) == []


def test_revision_list_matches_alembic_history():
    history = ScriptDirectory.from_config(Config(ROOT / "alembic.ini")).walk_revisions()
    assert [script.revision for script in history][::-1] == schema.REVISIONS


def test_processes_that_start_at_once_set_up_one_database(database_url):
    program = (
        "import alembic.command, handrail, sys; c = handrail.Client(sys.argv[1]); print(flush=True); input(); c.runs()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", program, database_url], **pipes) for _ in range(6)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 6


def test_an_older_or_newer_schema_names_the_command(app, database_url, monkeypatch):
    app.runs()
    monkeypatch.setattr(schema, "REVISIONS", [*schema.REVISIONS, "next"])
    with pytest.raises(SchemaMismatch, match=r"needs next. Run: handrail db upgrade"):
        Client(database_url).runs()
    app._executor.database.write_now(lambda db: db.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = 'later'"))
    for operation in (Client(database_url).runs, Client(database_url).upgrade_schema):
        with pytest.raises(SchemaMismatch, match=r"newer .* handrail db upgrade"):
            operation()


def test_user_tables_and_alembic_history_are_not_modified(app):
    database = app._executor.database
    database.write_now(lambda db: db.exec_driver_sql("CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num"))
    assert app.runs() == []
    assert database.read_now(lambda db: db.exec_driver_sql("SELECT * FROM alembic_version").all()) == [("theirs",)]


def test_sqlite_is_durable_by_default(sqlite_app):
    pragmas = ("journal_mode", "synchronous")
    read = sqlite_app._executor.database.read_now
    assert read(lambda db: [db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in pragmas]) == ["wal", 2]


def test_an_unusable_database_is_one_line_without_its_password(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    urls = (
        f"postgres://me:hunter2@127.0.0.1:{free_port()}/x",
        f"sqlite:///{tmp_path}/no/db",
        f"sqlite:///{tmp_path}/notes.txt",
    )
    for url in urls:
        with pytest.raises(DatabaseUnavailable, match=r"\ACannot use the database at [^\n]*\Z") as raised:
            Client(url).runs()
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["handrail.db", "mysql://localhost/x", "sqlite://", "sqlite:///:memory:"])
def test_a_url_that_cannot_work_is_refused_with_examples(url):
    with pytest.raises(DefinitionError, match=r"Use sqlite:///handrail.db or"):
        Client(url)


def test_sqlite_bulk_update_cost_is_linear_in_the_row_count(sqlite_app):
    @sqlite_app.workflow
    async def empty_workflow(number: int): ...

    def count_save_instructions(db, count):
        rows, ticks = runs.list_runs(db, limit=count), []
        db.connection.driver_connection.set_progress_handler(lambda: ticks.append(1), 100)
        run_updates.save_unchanged_runs(db, run_updates.RunChanges(), rows)
        run_updates.save_locked_runs(db, run_updates.RunChanges(runs=list(map(runs.get_mutable_values, rows))))
        runs.set_run_usage(db, {row.pk: runs.RunUsageRow(1, 1, 1, 0.0) for row in rows})
        db.connection.driver_connection.set_progress_handler(None, 0)
        return len(ticks)

    empty_workflow.batch(range(500))
    few, many = (
        sqlite_app._executor.database.write_now(lambda db, n=n: count_save_instructions(db, n)) for n in (50, 500)
    )
    assert many < 12 * few


@pytest.mark.parametrize(
    ("schema_type", "key_type"),
    [(steps.StepMetadata, steps.StepMetadataKey), (runs.RunContext, runs.RunContextKey)],
)
def test_key_literals_match_their_typed_dicts(schema_type, key_type):
    assert set(typing.get_args(key_type)) == schema_type.__optional_keys__


def test_indexed_and_unindexed_run_listings_agree(app):
    @app.workflow
    async def empty_workflow(): ...

    for tenant in (None, "acme", "acme"):
        empty_workflow.options(tenant=tenant).run()
    for tenant in (None, "acme"):
        empty_workflow.options(tenant=tenant, queue="unserved").start()

    def compare_listings(db):
        assert len(runs.list_runs(db, limit=None)) == 5
        values = (None, "done", "pending"), (None, "empty_workflow", "other"), (None, "", "acme"), (None, 3)
        for state, workflow, tenant, before in itertools.product(*values):
            filters = {"state": state, "workflow": workflow, "tenant": tenant, "before": before}
            expected = runs.list_runs(db, limit=None, **filters)[:2]  # without a limit, it does not merge by state
            assert (
                runs.list_runs(db, limit=2, **filters)
                == listings.list_workflow_runs(db, limit=2, **filters)
                == expected
            )

    app._executor.database.read_now(compare_listings)
