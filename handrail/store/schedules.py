"""Statements on schedules and their skipped ticks."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

import sqlalchemy as sa

from handrail.store.sql.filters import delete_up_to, select_newest
from handrail.store.sql.statements import Connection, Statement, get_column_names, insert_into, select_row
from handrail.store.tables import schedules, skipped_ticks


@dataclass(slots=True)
class ScheduleRow:
    name: str
    timing: str
    last_tick: float
    last_run_pk: int | None = None
    last_local_time: str | None = None
    deployments: str = "[]"


@dataclass(frozen=True, slots=True)
class SkippedTicksRow:
    schedule: str
    workflow: str
    tenant: str
    first_tick: float
    last_tick: float
    tick_count: int
    reason: str
    message: str
    run_id: str | None
    recorded_at: float


_SKIPPED_ROW = select_row(skipped_ticks, SkippedTicksRow)
_insert_skipped = Statement(lambda dialect: dialect.insert_rows(skipped_ticks, get_column_names(SkippedTicksRow)))


def lock_or_insert_schedule(db: Connection, row: ScheduleRow) -> ScheduleRow:
    insert = insert_into(db, schedules).values(asdict(row))
    upsert = insert.on_conflict_do_update(index_elements=["name"], set_={"name": row.name})
    return ScheduleRow(*db.execute(upsert.returning(*schedules.c)).one())


def save_schedule(db: Connection, row: ScheduleRow) -> None:
    db.execute(sa.update(schedules).where(schedules.c.name == row.name).values(asdict(row)))


def insert_skipped_ticks(db: Connection, rows: Sequence[SkippedTicksRow]) -> None:
    if rows:
        _insert_skipped(db, rows=[astuple(row) for row in rows])


def list_skipped_ticks(db: Connection, schedule: str | None, limit: int) -> list[SkippedTicksRow]:
    """Return skipped ticks, newest first. `schedule=None` selects those of all schedules."""
    query = select_newest(skipped_ticks, _SKIPPED_ROW, limit, None, None, schedule=schedule)
    return [SkippedTicksRow(*row) for row in db.execute(query)]


def delete_skipped_ticks(db: Connection, recorded_before: float, limit: int) -> int:
    return delete_up_to(db, skipped_ticks.c.pk, limit, skipped_ticks.c.recorded_at < recorded_before)
