"""Statements on batches and their items."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.core.errors import NotFound
from handrail.store.sizes import MAX_READ_BYTES, count_bytes
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import equals_literal, select_newest
from handrail.store.sql.statements import Connection, Prepared, insert_into, select_row, update_row
from handrail.store.tables import batches, items, runs


@dataclass(slots=True)
class BatchRow:
    pk: int
    id: str
    tenant: str
    workflow: str
    template: str
    state: str = "running"
    reason: str | None = None
    concurrency: int | None = None
    max_cost: float | None = None
    max_failure_rate: float | None = None
    loaded: bool = False
    total: int = 0
    dispatched_count: int = 0
    rank: float = -9e15
    retry_from: int | None = None
    invalid: int = 0
    active: int = 0
    open: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    sweep: str | None = None
    worked: float = 0.0
    running_since: float = 0.0
    created_at: float = 0.0
    updated_at: float = 0.0


class BatchItemRow(NamedTuple):
    number: int
    line: int | None
    source: str | None
    input: str | None
    problem: str | None


class ItemResultRow(NamedTuple):
    run_id: str
    state: str
    reason: str | None
    output: str | None
    error: str | None


_ROW = select_row(batches, BatchRow)
_ITEM = select_row(items, BatchItemRow)
_PK = sa.bindparam("pk", type_=sa.BigInteger)
_START, _STOP = sa.bindparam("start", type_=sa.Integer), sa.bindparam("stop", type_=sa.Integer)
_RUN_RANGE = sa.and_(runs.c.batch_pk == _PK, runs.c.batch_index >= _START, runs.c.batch_index < _STOP)
_ITEM_RANGE = sa.and_(items.c.batch_pk == _PK, items.c.number >= _START, items.c.number < _STOP)
_select_batch = Prepared(lambda _: _ROW.where(batches.c.pk == sa.bindparam("pk")))
_upsert_items = Prepared(lambda dialect: dialect.upsert_rows(items, ["batch_pk", *BatchItemRow._fields]))
_select_items = Prepared(lambda _: _ITEM.where(_ITEM_RANGE).order_by(items.c.number))
_lock_batches = Prepared(
    lambda dialect: _ROW.where(dialect.is_in_array(batches.c.pk, "pks")).order_by(batches.c.pk).with_for_update()
)
_select_result_sizes = Prepared(
    lambda _: sa.select(runs.c.batch_index, count_bytes(runs.c.output, runs.c.error)).where(_RUN_RANGE)
)


def lock_or_insert_batch(db: Connection, batch: BatchRow) -> BatchRow:
    values = {name: value for name, value in asdict(batch).items() if name != "pk"}
    insert = insert_into(db, batches).values(values)
    upsert = insert.on_conflict_do_update(index_elements=["id", "tenant"], set_={"updated_at": batch.updated_at})
    return BatchRow(*db.execute(upsert.returning(*_ROW.selected_columns)).one())


def lock_batches(db: Connection, pks: list[int]) -> list[BatchRow]:
    """Lock order: runs, then batches, because a commit that finishes a run updates its batch last."""
    return [BatchRow(*row) for row in _lock_batches(db, pks=pks)]


def save_batch(db: Connection, batch: BatchRow) -> None:
    update_row(db, batches, batch)


def get_batch(db: Connection, pk: int) -> BatchRow:
    for row in _select_batch(db, pk=pk):
        return BatchRow(*row)
    raise NotFound("This batch has been pruned.")


@Prepared
def _select_with_max_cost(dialect: Dialect) -> Any:
    return sa.select(batches.c.pk).where(dialect.is_in_array(batches.c.pk, "pks"), batches.c.max_cost.is_not(None))


def find_batches_with_max_cost(db: Connection, pks: list[int]) -> set[int]:
    return set(_select_with_max_cost.fetch_column(db, pks=pks)) if pks else set()


def list_batches(
    db: Connection, /, *, limit: int | None, id_prefix: str | None = None, before: int | None = None, **filters: Any
) -> list[BatchRow]:
    return [BatchRow(*row) for row in db.execute(select_newest(batches, _ROW, limit, before, id_prefix, **filters))]


@Prepared
def _count_active(_: Dialect) -> Any:
    is_running = equals_literal(batches.c.state, "running"), batches.c.tenant == sa.bindparam("tenant")
    has_work = (batches.c.dispatched_count < batches.c.total) | (batches.c.active > 0)
    return sa.select(sa.func.count()).where(*is_running, has_work)


def count_active_batches(db: Connection, tenant: str) -> int:
    """Count the tenant's running batches that have undispatched items or active runs."""
    return int(_count_active.fetch_value(db, tenant=tenant))


def save_items(db: Connection, pk: int, item_rows: list[BatchItemRow]) -> None:
    if item_rows:
        _upsert_items(db, rows=[(pk, *item) for item in item_rows])


def list_items(db: Connection, pk: int, start: int, stop: int) -> list[BatchItemRow]:
    return [BatchItemRow(*row) for row in _select_items(db, pk=pk, start=start, stop=stop)] if start < stop else []


@Prepared
def _select_item_sizes(_: Dialect) -> Any:
    size = count_bytes(items.c.input, items.c.source)
    return sa.select(items.c.number, size).where(_ITEM_RANGE).order_by(items.c.number)


def find_read_stop(db: Connection, pk: int, start: int, stop: int, *, with_outcomes: bool = False) -> int:
    """Lower `stop` until the items from `start` fit in MAX_READ_BYTES. The first item is always included."""
    bounds, total_bytes = {"pk": pk, "start": start, "stop": stop}, 0
    result_sizes = {row[0]: row[1] for row in _select_result_sizes(db, **bounds)} if with_outcomes else {}
    for index, size in list(_select_item_sizes(db, **bounds)):
        total_bytes += size + result_sizes.get(index, 0)
        if total_bytes > MAX_READ_BYTES:
            return max(int(index), start + 1)
    return stop


@Prepared
def _select_results(_: Dialect) -> Any:
    columns = runs.c.batch_index, runs.c.id, runs.c.state, runs.c.reason, runs.c.output, runs.c.error
    return sa.select(*columns).where(_RUN_RANGE)


def list_item_results(
    db: Connection, pk: int, start: int, stop: int
) -> list[tuple[BatchItemRow, ItemResultRow | None]]:
    """Return the items with an index in [start, stop), each with its run, or None if it has none."""
    results = {row[0]: ItemResultRow(*row[1:]) for row in _select_results(db, pk=pk, start=start, stop=stop)}
    return [(item, results.get(item.number)) for item in list_items(db, pk, start, stop)]
