"""Statements on the settings that all processes share."""

import sqlalchemy as sa

from handrail.store.sql.statements import Connection, insert_into
from handrail.store.tables import site


def get_setting(db: Connection, name: str) -> str | None:
    value: str | None = db.scalar(sa.select(site.c.value).where(site.c.name == name))
    return value


def save_setting(db: Connection, name: str, value: str, *, replace: bool) -> str:
    """Store `value`, overwriting an existing one only with `replace`, and return the value that is now stored."""
    insert = insert_into(db, site).values(name=name, value=value)
    upsert = insert.on_conflict_do_update(index_elements=["name"], set_={"value": value if replace else site.c.value})
    return str(db.scalar(upsert.returning(site.c.value)))


def lock_setting(db: Connection, name: str, default: str) -> str:
    """Return the value and lock its row. It upserts `default`, since SELECT FOR UPDATE cannot lock a missing row."""
    return save_setting(db, name, default, replace=False)


def list_setting_names(db: Connection, prefix: str) -> list[str]:
    return list(db.scalars(sa.select(site.c.name).where(site.c.name.startswith(prefix, autoescape=True))))
