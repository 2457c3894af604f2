"""Statements on the ratings that people give to runs."""

from typing import NamedTuple

import sqlalchemy as sa

from handrail.store.sql.filters import Condition, select_newest
from handrail.store.sql.statements import Connection, Statement, select_row
from handrail.store.tables import feedback, runs


class FeedbackRow(NamedTuple):
    run_pk: int
    author: str
    verdict: str
    comment: str  # JSON
    at: float


_upsert_feedback = Statement(lambda dialect: dialect.upsert_rows(feedback, FeedbackRow._fields))


def save_feedback(db: Connection, row: FeedbackRow) -> None:
    _upsert_feedback(db, rows=[row])


def list_feedback(db: Connection, run_pk: int) -> list[FeedbackRow]:
    """Return the run's feedback, oldest first."""
    query = select_row(feedback, FeedbackRow).where(feedback.c.run_pk == run_pk)
    return [FeedbackRow(*row) for row in db.execute(query.order_by(feedback.c.at))]


def has_feedback(verdict: str | None) -> Condition:
    """Build a condition on runs. `verdict=None` matches any feedback."""
    return runs.c.pk.in_(sa.select(feedback.c.run_pk).where(*([feedback.c.verdict == verdict] if verdict else [])))


def list_rated_run_pks(
    db: Connection, verdict: str | None, *, before: int | None, limit: int, **filters: str | None
) -> list[int]:
    query = sa.select(runs.c.pk).where(has_feedback(verdict))
    return list(db.scalars(select_newest(runs, query, limit, before, None, **filters)))
