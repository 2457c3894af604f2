"""Writes a transaction's buffered changes to runs. On PostgreSQL, all tables are written in one statement."""

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store import events, messages, runs, steps, tables
from handrail.store.runs import RunRow
from handrail.store.sql.dialects import DIALECTS, Dialect
from handrail.store.sql.statements import Connection, Prepared, Rows


class RunChanges(NamedTuple):
    """The rows to write to each table. The first value of every row is its run's pk."""

    steps: Rows = ()
    consumed: Rows = ()  # (run pk, number) of the messages to mark as consumed
    messages: Rows = ()
    events: Rows = ()
    runs: Rows = ()


# The statement builder for each field of RunChanges, in order, by the name of the parameter that takes its rows.
_WRITES: dict[str, Any] = {
    "steps": steps.build_step_upsert,
    "consumed_keys": messages.build_consumed_update,
    "messages": messages.build_message_insert,
    "events": events.build_event_insert,
    "runs": runs.build_run_update,
}


def save_locked_runs(db: Connection, changes: RunChanges) -> None:
    """Write `changes`. The caller must have locked their runs."""
    if not (parts := _get_nonempty_parts(changes)):
        return
    pks = list({row[0] for row in (*changes.consumed, *changes.runs)})
    for names in [tuple(parts)] if DIALECTS[db.dialect.name].chains_writes else zip(parts):
        _get_prepared(_build_writes, names)(db, pks=pks, **{name: parts[name] for name in names})


def save_unchanged_runs(db: Connection, changes: RunChanges, expected_runs: Collection[RunRow]) -> set[int]:
    """Write the changes of the runs whose fencing token, inbox number and state are as expected. Return their pks."""
    expected = [(run.pk, run.claim, run.inbox, run.state) for run in expected_runs]
    chained = _get_nonempty_parts(changes) if DIALECTS[db.dialect.name].chains_writes else {}
    statement = _get_prepared(_build_guarded_writes, tuple(chained))
    pk_csv = statement.fetch_value(db, expected=expected, pks=[run.pk for run in expected_runs], **chained)
    saved_pks = set(map(int, pk_csv.split(","))) if pk_csv else set()
    if not chained:
        save_locked_runs(db, RunChanges(*([row for row in rows if row[0] in saved_pks] for rows in changes)))
    return saved_pks


def _get_nonempty_parts(changes: RunChanges) -> dict[str, Rows]:
    return {name: rows for name, rows in zip(_WRITES, changes, strict=True) if rows}


@cache
def _get_prepared(build: Any, names: tuple[str, ...]) -> Prepared:
    return Prepared(partial(build, names))


def _build_writes(names: tuple[str, ...], dialect: Dialect) -> Any:
    *earlier, last = (_WRITES[name](dialect, lambda _: sa.true()) for name in names)
    return last.add_cte(*(write.cte() for write in earlier))


def _build_guarded_writes(names: tuple[str, ...], dialect: Dialect) -> Any:
    run = tables.runs.c
    expected = dialect.unpack_rows([run.pk, run.claim, run.inbox, run.state], "expected")
    is_same = [run.claim == expected["claim"], run.inbox == expected["inbox"]]
    # `state || ''` cannot use the state indexes, so the planner uses the primary key.
    is_same.append(run.state.concat("") == expected["state"])
    is_claimed = run.worker_id.concat("") != ""
    query = sa.select(run.pk).where(dialect.join_on_pk(run.pk, expected["pk"]), is_claimed, *is_same)
    matched = query.order_by(run.pk).with_for_update(of=tables.runs).cte("matched")
    writes = (_WRITES[name](dialect, lambda pk: dialect.is_in_query(pk, sa.select(matched.c.pk))) for name in names)
    # The pks are aggregated into one value, because SQLite's driver releases the GIL for every row.
    pk_csv = sa.func.aggregate_strings(sa.cast(matched.c.pk, sa.Text), sa.literal_column("','"))  # type: ignore[arg-type]
    return sa.select(pk_csv).add_cte(*(write.cte() for write in writes))
