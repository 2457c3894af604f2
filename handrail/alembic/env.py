"""Alembic's entry point. Handrail passes its own connection; the alembic command uses HANDRAIL_DATABASE_URL."""

import sqlalchemy as sa
from alembic import context

from handrail.core.settings import Settings
from handrail.store.sql.database import Database
from handrail.store.tables import VERSION_TABLE, metadata


def run_migrations(db: sa.Connection) -> None:
    context.configure(
        connection=db,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        include_name=lambda name, kind, _: kind != "table" or name in metadata.tables,
    )
    context.run_migrations()


if (connection := context.config.attributes.get("connection")) is not None:
    run_migrations(connection)
else:
    Database(Settings().database_url).write_now(run_migrations)
