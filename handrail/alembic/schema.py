"""Creates the schema in an empty database, and rejects a database whose schema revision does not match this code."""

import threading
from pathlib import Path

import sqlalchemy as sa

from handrail.core.errors import DatabaseUnavailable, SchemaMismatch
from handrail.core.forking import release_after_fork
from handrail.core.text import to_single_line
from handrail.store.sql.database import Database
from handrail.store.tables import VERSION_TABLE

# Oldest first. Listed here so that opening a current database does not import Alembic.
REVISIONS = ["0001", "0002"]
# Alembic keeps the running migration in module globals.
_migration_lock = release_after_fork(threading.Lock())


def ensure_current(database: Database) -> None:
    _require_current(database, database.read_now(_get_revision) or upgrade_database(database)[1])


def ensure_current_within(database: Database, db: sa.Connection) -> None:
    """Like ensure_current(), but safe to call while the external connection `db` has an open transaction."""
    if not database.dialect.blocks_other_writers(db):
        return ensure_current(database)
    with _migration_lock:
        return _require_current(database, _get_revision(db) or _run_migrations(database, db)[1])


def upgrade_database(database: Database) -> tuple[str | None, str]:
    """Migrate to the latest revision, and return the revisions before and after. Concurrent calls are serialized."""
    try:
        with _migration_lock:
            return database.write_now(lambda db: _run_migrations(database, db))
    except sa.exc.ProgrammingError as error:
        cause = to_single_line(str(error.orig).partition("\n")[0])
        raise DatabaseUnavailable(f"Cannot set up the database at {database}: {cause}") from None


def _run_migrations(database: Database, db: sa.Connection) -> tuple[str | None, str]:
    from alembic import command
    from alembic.config import Config

    database.dialect.lock_schema(db)
    before = _get_revision(db)
    _reject_newer_revision(database, before)
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
    return before, REVISIONS[-1]


def _require_current(database: Database, revision: str) -> None:
    _reject_newer_revision(database, revision)
    if revision != REVISIONS[-1]:
        raise SchemaMismatch(
            f"The database at {database} has schema {revision}, but this Handrail needs {REVISIONS[-1]}.",
            "Run: handrail db upgrade",
        )


def _get_revision(db: sa.Connection) -> str | None:
    if not sa.inspect(db).has_table(VERSION_TABLE):
        return None
    return db.scalar(sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(VERSION_TABLE)))


def _reject_newer_revision(database: Database, revision: str | None) -> None:
    if revision is not None and revision not in REVISIONS:
        raise SchemaMismatch(
            f"The database at {database} has schema {revision}, which is newer than this Handrail's {REVISIONS[-1]}.",
            "Install the Handrail release that last ran: handrail db upgrade",
        )
