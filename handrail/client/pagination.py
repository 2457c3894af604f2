"""Cursor pagination, and the look-up of one record by its id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.client.batch import Batch, BatchResult
from handrail.client.records import Step
from handrail.core.errors import InvalidInput, NotFound
from handrail.core.text import check_name
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import listings

INVALID_CURSOR_MESSAGE = "This cursor is not valid. Pass the `next` value of the previous page, unchanged."


@dataclass(frozen=True)
class Page[T]:
    """One page of a listing. `next` is the cursor of the following page, or None on the last page."""

    items: list[T]
    next: str | None


def build_page[Row, T](
    rows: Sequence[Row], limit: int, to_item: Callable[[Row], T], get_cursor: Callable[[Row], object]
) -> Page[T]:
    """Build a page from up to `limit + 1` rows. The extra row shows that another page follows."""
    return Page([to_item(row) for row in rows[:limit]], str(get_cursor(rows[limit - 1])) if len(rows) > limit else None)


def parse_cursor(cursor: str | None, *, digits: int = 18) -> int | None:
    if cursor is None:
        return None
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= digits):
        raise InvalidInput(INVALID_CURSOR_MESSAGE)
    return int(cursor)


async def list_steps(executor: CommandExecutor, run_pk: int, limit: int, cursor: str | None) -> Page[Step]:
    rows = await executor.read(listings.list_steps, run_pk, parse_cursor(cursor, digits=9) or 0, limit + 1)
    return build_page(rows, limit, Step.from_row, lambda row: row.number)


async def list_batch_results(batch: Batch[Any], limit: int, cursor: str | None) -> Page[BatchResult[Any]]:
    start = parse_cursor(cursor, digits=9) or 0
    return build_page(await batch.apage(start, limit + 1), limit, lambda result: result, lambda _: start + limit)


async def find_by_id[T](
    executor: CommandExecutor,
    kind: str,
    query: Callable[..., list[T]],
    id: str,
    tenant: str | None,
    prefix: bool,
    hint: str = ".",
) -> T:
    """Return the one row with `id`, or with `prefix` the one whose id starts so. `hint` ends the NotFound message."""
    check_name(f"A {kind}'s id", id)
    rows = await executor.read(query, limit=2, id=id, tenant=tenant)
    if len(rows) > 1:
        raise InvalidInput(f"Several tenants have a {kind} {id}. Name the tenant.")
    if prefix and not rows:
        rows = await executor.read(query, limit=2, id_prefix=id, tenant=tenant)
    if len(rows) > 1:
        raise InvalidInput(f"More than one {kind} has an id that starts with {id}. Give more of the id.")
    if not rows:
        raise NotFound(f"There is no {kind} {id}{hint}")
    return rows[0]
