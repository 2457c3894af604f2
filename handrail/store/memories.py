"""Statements on long-term memory. Entries are immutable: a replacement is inserted under a new number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store.sql.filters import match_filters, starts_with
from handrail.store.sql.statements import Connection, insert_into, select_row
from handrail.store.tables import memories, memory_namespaces

# The owner of a namespace is a principal's id, "" for the whole tenant, or one of these. No principal can have such an
# id, since ids are printable.
SESSION_OWNER_PREFIX = "\x1fsession:"
ANONYMOUS_OWNER = "\x1fanonymous"  # runs with neither a principal nor a session


class MemoryNamespace(NamedTuple):
    memory: str
    tenant: str
    owner: str


class NamespaceRow(NamedTuple):
    pk: int
    embedder: str
    last_number: int


class NewMemoryEntry(NamedTuple):
    id: str
    text: str  # `text` and `source` are JSON
    source: str
    vector: bytes


class EntryRow(NamedTuple):
    id: str
    number: int
    at: float
    text: str
    source: str
    memory: str
    tenant: str
    owner: str


_NAMESPACE = select_row(memory_namespaces, NamespaceRow)
_ROW = sa.select(
    *((memory_namespaces if name in MemoryNamespace._fields else memories).c[name] for name in EntryRow._fields)
).join(memory_namespaces, memory_namespaces.c.pk == memories.c.namespace_pk)


def get_session_owner(session_id: str) -> str:
    return SESSION_OWNER_PREFIX + session_id


def find_namespace(db: Connection, namespace: MemoryNamespace) -> NamespaceRow | None:
    row = db.execute(_NAMESPACE.filter_by(**namespace._asdict())).first()
    return NamespaceRow(*row) if row else None


def reserve_entry_numbers(db: Connection, namespace: MemoryNamespace, embedder: str, count: int) -> NamespaceRow:
    """Lock or create the namespace's row, and advance its `last_number` by `count`."""
    insert = insert_into(db, memory_namespaces).values(**namespace._asdict(), embedder=embedder, last_number=count)
    changes = {"last_number": memory_namespaces.c.last_number + count}
    upsert = insert.on_conflict_do_update(index_elements=MemoryNamespace._fields, set_=changes)
    return NamespaceRow(*db.execute(upsert.returning(*_NAMESPACE.selected_columns)).one())


def save_entries(db: Connection, row: NamespaceRow, entries: Sequence[NewMemoryEntry], now: float) -> None:
    """Store `entries` under the numbers that reserve_entry_numbers() returned in `row`, replacing equal ids."""
    delete_entries(db, [entry.id for entry in entries])
    shared, first_number = {"namespace_pk": row.pk, "at": now}, row.last_number - len(entries) + 1
    values = [{**entry._asdict(), **shared, "number": number} for number, entry in enumerate(entries, first_number)]
    db.execute(sa.insert(memories), values)


def delete_entries(db: Connection, ids: list[str]) -> None:
    db.execute(sa.delete(memories).where(memories.c.id.in_(ids)))


def delete_namespaces(db: Connection, owners: list[tuple[str, str]]) -> None:
    """Delete the entries of each (tenant, owner) pair, in every memory."""
    is_owned = sa.tuple_(memory_namespaces.c.tenant, memory_namespaces.c.owner).in_(owners)
    if pks := list(db.scalars(sa.delete(memory_namespaces).where(is_owned).returning(memory_namespaces.c.pk))):
        db.execute(sa.delete(memories).where(memories.c.namespace_pk.in_(pks)))


def list_vectors_after(db: Connection, namespace_pk: int, number: int, limit: int) -> Sequence[Sequence[object]]:
    """Return the number, time and vector of the entries after `number`."""
    query = sa.select(memories.c.number, memories.c.at, memories.c.vector).order_by(memories.c.number).limit(limit)
    return db.execute(query.where(memories.c.namespace_pk == namespace_pk, memories.c.number > number)).all()


def get_entries_by_number(db: Connection, namespace_pk: int, numbers: list[int]) -> dict[int, EntryRow]:
    query = _ROW.where(memories.c.namespace_pk == namespace_pk, memories.c.number.in_(numbers))
    return {row.number: EntryRow(*row) for row in db.execute(query)}


def list_entries(
    db: Connection, /, *, limit: int | None, id_prefix: str | None = None, before: str | None = None, **filters: Any
) -> list[EntryRow]:
    """Return entries, newest first. `filters` are `id` and the namespace's fields, and `before` is an entry's id."""
    query = _ROW.where(*match_filters(memories, {"id": filters.pop("id", None)}))
    query = query.where(*match_filters(memory_namespaces, filters))
    if id_prefix is not None:
        query = query.where(starts_with(memories.c.id, id_prefix))
    if before is not None:
        at = db.scalar(sa.select(memories.c.at).where(memories.c.id == before))
        query = query.where(sa.tuple_(memories.c.at, memories.c.id) < (at or 0.0, before))
    ordered = query.order_by(memories.c.at.desc(), memories.c.id.desc())
    return [EntryRow(*row) for row in db.execute(ordered.limit(limit))]
