"""Crash isolation state, database availability, skipped ticks, the writes of a turn, and standard column names"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("handrail_runs", sa.Column("isolation", sa.Text()))
    op.add_column("handrail_workers", sa.Column("available_since", sa.Double()))
    op.add_column("handrail_turns", sa.Column("writes", sa.Text()))
    is_rejected = sa.text("status IN ('expired', 'rejected')")
    op.create_index(
        "handrail_requests_rejected",
        "handrail_requests",
        ["root_pk"],
        postgresql_where=is_rejected,
        sqlite_where=is_rejected,
    )
    _merge_schedule_timings()
    _create_skipped_ticks()
    _rename_columns()


def _rename_columns() -> None:
    for index in ("handrail_limits_to_pump", "handrail_limits_troubled", "handrail_shelves_by_name"):
        op.drop_index(index)
    op.rename_table("handrail_shelves", "handrail_memory_namespaces")
    for table, old_name, new_name in (
        ("handrail_runs", "poked", "notified"),
        ("handrail_steps", "facts", "metadata"),
        ("handrail_steps", "cleared", "authorized"),
        ("handrail_steps", "doubt", "in_doubt"),
        ("handrail_batches", "fed", "dispatched_count"),
        ("handrail_limits", "pump_at", "poll_at"),
        ("handrail_limits", "troubled_until", "degraded_until"),
        ("handrail_memories", "shelf_pk", "namespace_pk"),
    ):
        op.alter_column(table, old_name, new_column_name=new_name)
    columns = ["tenant", "memory", "owner"]
    op.create_index("handrail_memory_namespaces_by_name", "handrail_memory_namespaces", columns, unique=True)
    for index, column in (("handrail_limits_to_poll", "poll_at"), ("handrail_limits_degraded", "degraded_until")):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(index, "handrail_limits", [column], postgresql_where=is_set, sqlite_where=is_set)


def _merge_schedule_timings() -> None:
    """Revision 0001 had one row for each timing of a schedule. Keep the timing that was evaluated last."""
    query = "SELECT name, timing, last_tick, last_run_pk FROM handrail_schedules ORDER BY last_tick, timing"
    merged_rows: dict[str, dict[str, Any]] = {}
    for row in op.get_bind().exec_driver_sql(query).mappings().all():
        last_run_pk = row["last_run_pk"] or merged_rows.get(row["name"], {}).get("last_run_pk")
        merged_rows[row["name"]] = {**row, "last_run_pk": last_run_pk, "deployments": "[]"}
    op.drop_table("handrail_schedules")
    schedules = op.create_table(
        "handrail_schedules",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("timing", sa.Text(), nullable=False),
        sa.Column("last_tick", sa.Double(), nullable=False),
        sa.Column("last_run_pk", sa.BigInteger()),
        sa.Column("last_local_time", sa.Text()),
        sa.Column("deployments", sa.Text(), nullable=False),
    )
    op.bulk_insert(schedules, list(merged_rows.values()))


def _create_skipped_ticks() -> None:
    op.create_table(
        "handrail_skipped_ticks",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("first_tick", sa.Double(), nullable=False),
        sa.Column("last_tick", sa.Double(), nullable=False),
        sa.Column("tick_count", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text()),
        sa.Column("recorded_at", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("handrail_skipped_ticks_by_schedule", "handrail_skipped_ticks", ["schedule", "pk"])
    op.create_index("handrail_skipped_ticks_by_time", "handrail_skipped_ticks", ["recorded_at"])
