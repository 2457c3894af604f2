"""The stored size of payloads, so that a bulk read can be bounded before it loads them."""

import functools
import operator
import sqlite3
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from handrail.store.tables import runs, steps

# A bulk read stops at this many payload bytes, but always includes one row.
MAX_READ_BYTES = 16 * 2**20


class _ByteLength(FunctionElement[int]):
    type = sa.BigInteger()
    inherit_cache = True


@compiles(_ByteLength)
def _compile_byte_length(element: _ByteLength, compiler: SQLCompiler, **options: Any) -> str:
    value = compiler.process(element.clauses, **options)
    # octet_length() reads only the value's header. SQLite has had it since 3.43.
    if compiler.dialect.name == "sqlite" and sqlite3.sqlite_version_info < (3, 43):
        return f"length(CAST({value} AS BLOB))"
    return f"octet_length({value})"


def count_bytes(*columns: sa.ColumnElement[Any]) -> Any:
    """Return an expression for the total size of text `columns` in one row. NULL counts as 0."""
    sizes: list[Any] = [sa.func.coalesce(_ByteLength(column), sa.literal_column("0")) for column in columns]
    return functools.reduce(operator.add, sizes)


def select_journal_bytes(run_pk: Any) -> sa.Select[Any]:
    """Select the payload size of the journal of `run_pk`, an SQL expression. It is NULL for an empty journal."""
    step_bytes = count_bytes(steps.c.input, steps.c.output, steps.c.error, steps.c.metadata)
    return sa.select(sa.func.sum(step_bytes)).where(steps.c.run_pk == run_pk)


def split_runs_by_size(db: sa.Connection, run_pks: Sequence[int]) -> list[list[int]]:
    """Split `run_pks`, in order, into groups whose payloads and journals fit MAX_READ_BYTES, or that have one run."""
    journal_bytes = sa.func.coalesce(select_journal_bytes(runs.c.pk).scalar_subquery(), 0)
    query = sa.select(runs.c.pk, count_bytes(runs.c.input, runs.c.output, runs.c.error) + journal_bytes)
    bytes_by_run: dict[int, int] = dict(db.execute(query.where(runs.c.pk.in_(run_pks))).all())
    groups: list[list[int]] = []
    group_bytes = 0
    for run_pk in run_pks:
        run_bytes = bytes_by_run.get(run_pk, 0)
        if not groups or group_bytes + run_bytes > MAX_READ_BYTES:
            groups.append([])
            group_bytes = 0
        groups[-1].append(run_pk)
        group_bytes += run_bytes
    return groups
