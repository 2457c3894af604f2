"""Initial schema"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "handrail_batches",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("template", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("concurrency", sa.Integer(), nullable=True),
        sa.Column("max_cost", sa.Double(), nullable=True),
        sa.Column("max_failure_rate", sa.Double(), nullable=True),
        sa.Column("loaded", sa.Boolean(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("fed", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Double(), nullable=False),
        sa.Column("retry_from", sa.Integer(), nullable=True),
        sa.Column("invalid", sa.Integer(), nullable=False),
        sa.Column("active", sa.Integer(), nullable=False),
        sa.Column("open", sa.Integer(), nullable=False),
        sa.Column("done", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Integer(), nullable=False),
        sa.Column("model_calls", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=True),
        sa.Column("sweep", sa.Text(), nullable=True),
        sa.Column("worked", sa.Double(), nullable=False),
        sa.Column("running_since", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("pk"),
        sqlite_autoincrement=True,
    )
    op.create_index("handrail_batches_by_id", "handrail_batches", ["id", "tenant"], unique=True)
    op.create_index(
        "handrail_batches_running",
        "handrail_batches",
        ["tenant"],
        unique=False,
        postgresql_where=sa.text("state = 'running'"),
        sqlite_where=sa.text("state = 'running'"),
    )
    op.create_index(
        "handrail_batches_to_sweep",
        "handrail_batches",
        ["pk"],
        unique=False,
        postgresql_where=sa.text("sweep IS NOT NULL"),
        sqlite_where=sa.text("sweep IS NOT NULL"),
    )
    op.create_table(
        "handrail_cache",
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("output", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("handrail_cache_expiry", "handrail_cache", ["expires_at"], unique=False)
    op.create_table(
        "handrail_deliveries",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("subscriber", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("log", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("pk"),
        sqlite_autoincrement=True,
    )
    op.create_index("handrail_deliveries_by_id", "handrail_deliveries", ["id"], unique=True)
    op.create_index("handrail_deliveries_by_run", "handrail_deliveries", ["run_pk"], unique=False)
    op.create_index("handrail_deliveries_by_status", "handrail_deliveries", ["status", "pk"], unique=False)
    op.create_index(
        "handrail_deliveries_due",
        "handrail_deliveries",
        ["subscriber", "due_at"],
        unique=False,
        postgresql_where=sa.text("status = 'pending'"),
        sqlite_where=sa.text("status = 'pending'"),
    )
    op.create_index(
        "handrail_deliveries_over",
        "handrail_deliveries",
        ["due_at"],
        unique=False,
        postgresql_where=sa.text("status != 'pending'"),
        sqlite_where=sa.text("status != 'pending'"),
    )
    op.create_table(
        "handrail_evaluations",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "handrail_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=True),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("handrail_events_by_run", "handrail_events", ["run_pk", "id"], unique=False)
    op.create_table(
        "handrail_feedback",
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", "author"),
    )
    op.create_table(
        "handrail_items",
        sa.Column("batch_pk", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=True),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("input", sa.Text(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.CheckConstraint("(input IS NULL) != (problem IS NULL)", name="handrail_items_have_an_input_or_a_problem"),
        sa.PrimaryKeyConstraint("batch_pk", "number"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "handrail_keys",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=True),
        sa.Column("scopes", sa.Text(), nullable=False),
        sa.Column("roles", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index(
        "handrail_keys_by_name",
        "handrail_keys",
        ["name"],
        unique=True,
        postgresql_where=sa.text("revoked_at IS NULL"),
        sqlite_where=sa.text("revoked_at IS NULL"),
    )
    op.create_table(
        "handrail_limits",
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("state", sa.Text(), nullable=True),
        sa.Column("pump_at", sa.Double(), nullable=True),
        sa.Column("troubled_until", sa.Double(), nullable=True),
        sa.Column("idle_after", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(
        "handrail_limits_to_pump",
        "handrail_limits",
        ["pump_at"],
        unique=False,
        postgresql_where=sa.text("pump_at IS NOT NULL"),
        sqlite_where=sa.text("pump_at IS NOT NULL"),
    )
    op.create_index(
        "handrail_limits_troubled",
        "handrail_limits",
        ["troubled_until"],
        unique=False,
        postgresql_where=sa.text("troubled_until IS NOT NULL"),
        sqlite_where=sa.text("troubled_until IS NOT NULL"),
    )
    op.create_table(
        "handrail_memories",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("shelf_pk", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("handrail_memories_by_time", "handrail_memories", ["at", "id"], unique=False)
    op.create_index("handrail_memories_in_order", "handrail_memories", ["shelf_pk", "number"], unique=True)
    op.create_table(
        "handrail_messages",
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=True),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("sender_id", sa.Text(), nullable=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("consumed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", "number"),
    )
    op.create_index(
        "handrail_messages_once",
        "handrail_messages",
        ["run_pk", "sender_id"],
        unique=True,
        postgresql_where=sa.text("sender_id IS NOT NULL"),
        sqlite_where=sa.text("sender_id IS NOT NULL"),
    )
    op.create_table(
        "handrail_requests",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("root_pk", sa.BigInteger(), nullable=True),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("arguments", sa.Text(), nullable=False),
        sa.Column("schema", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("decisions", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("closed_at", sa.Double(), nullable=True),
        sa.Column("escalate_at", sa.Double(), nullable=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "handrail_requests_by_root",
        "handrail_requests",
        ["root_pk"],
        unique=False,
        postgresql_where=sa.text("status = 'open'"),
        sqlite_where=sa.text("status = 'open'"),
    )
    op.create_index("handrail_requests_by_run", "handrail_requests", ["run_pk"], unique=False)
    op.create_index(
        "handrail_requests_by_tenant",
        "handrail_requests",
        ["tenant", "created_at", "step", "id"],
        unique=False,
        postgresql_where=sa.text("status = 'open'"),
        sqlite_where=sa.text("status = 'open'"),
    )
    op.create_index(
        "handrail_requests_escalation",
        "handrail_requests",
        ["escalate_at"],
        unique=False,
        postgresql_where=sa.text("escalate_at IS NOT NULL"),
        sqlite_where=sa.text("escalate_at IS NOT NULL"),
    )
    op.create_index(
        "handrail_requests_expiry",
        "handrail_requests",
        ["expires_at"],
        unique=False,
        postgresql_where=sa.text("status = 'open'"),
        sqlite_where=sa.text("status = 'open'"),
    )
    op.create_index(
        "handrail_requests_inbox",
        "handrail_requests",
        ["created_at", "step", "id"],
        unique=False,
        postgresql_where=sa.text("status = 'open'"),
        sqlite_where=sa.text("status = 'open'"),
    )
    op.create_index(
        "handrail_requests_one_open",
        "handrail_requests",
        ["run_pk", "step"],
        unique=True,
        postgresql_where=sa.text("status = 'open'"),
        sqlite_where=sa.text("status = 'open'"),
    )
    op.create_table(
        "handrail_runs",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("rank", sa.Double(), nullable=False),
        sa.Column("claim", sa.BigInteger(), nullable=False),
        sa.Column("worker_id", sa.Text(), nullable=True),
        sa.Column("inbox", sa.Integer(), nullable=False),
        sa.Column("poked", sa.Boolean(), nullable=False),
        sa.Column("wake_at", sa.Double(), nullable=True),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("begins_at", sa.Double(), nullable=True),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("cancelling", sa.Text(), nullable=True),
        sa.Column("refused_by", sa.Text(), nullable=True),
        sa.Column("parent_pk", sa.BigInteger(), nullable=True),
        sa.Column("parent_step", sa.Integer(), nullable=True),
        sa.Column("root_pk", sa.BigInteger(), nullable=True),
        sa.Column("batch_pk", sa.BigInteger(), nullable=True),
        sa.Column("batch_index", sa.Integer(), nullable=True),
        sa.Column("model_calls", sa.Integer(), nullable=True),
        sa.Column("input_tokens", sa.BigInteger(), nullable=True),
        sa.Column("output_tokens", sa.BigInteger(), nullable=True),
        sa.Column("cost", sa.Double(), nullable=True),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("responded_in", sa.Double(), nullable=True),
        sa.Column("context", sa.Text(), nullable=True),
        sa.Column("session", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True),
        sa.Column("principal", sa.Text(), nullable=True),
        sa.Column("tags", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("input", sa.Text(), nullable=False),
        sa.Column("output", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.CheckConstraint("state != 'running' OR worker_id IS NOT NULL", name="handrail_running_runs_have_a_worker"),
        sa.CheckConstraint(
            "state IN ('pending', 'running', 'awaiting_tool', 'waiting_for_approval', 'waiting', 'paused', 'done', 'failed', 'cancelled')",
            name="handrail_runs_have_a_known_state",
        ),
        sa.CheckConstraint(
            "state NOT IN ('pending', 'done', 'failed') OR worker_id IS NULL", name="handrail_idle_runs_have_no_worker"
        ),
        sa.PrimaryKeyConstraint("pk"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "handrail_runs_backlog",
        "handrail_runs",
        ["queue", "rank", "pk"],
        unique=False,
        postgresql_where=sa.text("state = 'pending'"),
        sqlite_where=sa.text("state = 'pending'"),
    )
    op.create_index("handrail_runs_by_id", "handrail_runs", ["id", "tenant"], unique=True)
    op.create_index(
        "handrail_runs_by_item",
        "handrail_runs",
        ["batch_pk", "batch_index"],
        unique=True,
        postgresql_where=sa.text("batch_index IS NOT NULL"),
        sqlite_where=sa.text("batch_index IS NOT NULL"),
    )
    op.create_index(
        "handrail_runs_by_parent",
        "handrail_runs",
        ["parent_pk", "parent_step"],
        unique=False,
        postgresql_where=sa.text("parent_pk IS NOT NULL"),
        sqlite_where=sa.text("parent_pk IS NOT NULL"),
    )
    op.create_index(
        "handrail_runs_by_root",
        "handrail_runs",
        ["root_pk"],
        unique=False,
        postgresql_where=sa.text("root_pk IS NOT NULL"),
        sqlite_where=sa.text("root_pk IS NOT NULL"),
    )
    op.create_index("handrail_runs_by_state", "handrail_runs", ["state", "pk", "workflow", "tenant"], unique=False)
    op.create_index(
        "handrail_runs_deadlines",
        "handrail_runs",
        ["deadline"],
        unique=False,
        postgresql_where=sa.text(
            "deadline IS NOT NULL AND cancelling IS NULL AND state NOT IN ('done', 'failed', 'cancelled')"
        ),
        sqlite_where=sa.text(
            "deadline IS NOT NULL AND cancelling IS NULL AND state NOT IN ('done', 'failed', 'cancelled')"
        ),
    )
    op.create_index(
        "handrail_runs_ended_by_both",
        "handrail_runs",
        ["state", "tenant", "workflow", "pk"],
        unique=False,
        postgresql_where=sa.text("state IN ('done', 'failed', 'cancelled') AND tenant != ''"),
        sqlite_where=sa.text("state IN ('done', 'failed', 'cancelled') AND tenant != ''"),
    )
    op.create_index(
        "handrail_runs_ended_by_tenant",
        "handrail_runs",
        ["state", "tenant", "pk", "workflow"],
        unique=False,
        postgresql_where=sa.text("state IN ('done', 'failed', 'cancelled') AND tenant != ''"),
        sqlite_where=sa.text("state IN ('done', 'failed', 'cancelled') AND tenant != ''"),
    )
    op.create_index(
        "handrail_runs_ended_by_workflow",
        "handrail_runs",
        ["state", "workflow", "pk"],
        unique=False,
        postgresql_where=sa.text("state IN ('done', 'failed', 'cancelled')"),
        sqlite_where=sa.text("state IN ('done', 'failed', 'cancelled')"),
    )
    op.create_index(
        "handrail_runs_held",
        "handrail_runs",
        ["worker_id", "poked"],
        unique=False,
        postgresql_where=sa.text("worker_id IS NOT NULL"),
        sqlite_where=sa.text("worker_id IS NOT NULL"),
    )
    op.create_index(
        "handrail_runs_in_session",
        "handrail_runs",
        ["tenant", "session", "pk"],
        unique=False,
        postgresql_where=sa.text("session IS NOT NULL AND state NOT IN ('done', 'failed', 'cancelled')"),
        sqlite_where=sa.text("session IS NOT NULL AND state NOT IN ('done', 'failed', 'cancelled')"),
    )
    op.create_index(
        "handrail_runs_lanes",
        "handrail_runs",
        ["queue", "tenant", "rank"],
        unique=False,
        postgresql_where=sa.text("state = 'pending' AND batch_index IS NULL"),
        sqlite_where=sa.text("state = 'pending' AND batch_index IS NULL"),
    )
    op.create_index(
        "handrail_runs_open_in_batch",
        "handrail_runs",
        ["batch_pk", "state"],
        unique=False,
        postgresql_where=sa.text("batch_pk IS NOT NULL AND state NOT IN ('done', 'failed', 'cancelled')"),
        sqlite_where=sa.text("batch_pk IS NOT NULL AND state NOT IN ('done', 'failed', 'cancelled')"),
    )
    op.create_index(
        "handrail_runs_timers",
        "handrail_runs",
        ["wake_at"],
        unique=False,
        postgresql_where=sa.text("wake_at IS NOT NULL"),
        sqlite_where=sa.text("wake_at IS NOT NULL"),
    )
    op.create_table(
        "handrail_schedules",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("timing", sa.Text(), nullable=False),
        sa.Column("last_tick", sa.Double(), nullable=False),
        sa.Column("last_run_pk", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("name", "timing"),
    )
    op.create_table(
        "handrail_sessions",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("holder", sa.BigInteger(), nullable=True),
        sa.Column("turns", sa.Integer(), nullable=False),
        sa.Column("summarised", sa.Integer(), nullable=False),
        sa.Column("lifetime", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("pk"),
        sqlite_autoincrement=True,
    )
    op.create_index("handrail_sessions_by_id", "handrail_sessions", ["id", "tenant"], unique=True)
    op.create_index("handrail_sessions_expiry", "handrail_sessions", ["expires_at"], unique=False)
    op.create_table(
        "handrail_shelves",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("memory", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("embedder", sa.Text(), nullable=False),
        sa.Column("last_number", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("pk"),
        sqlite_autoincrement=True,
    )
    op.create_index("handrail_shelves_by_name", "handrail_shelves", ["tenant", "memory", "owner"], unique=True)
    op.create_table(
        "handrail_site",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "handrail_steps",
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("occurrence", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("remark", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("cleared", sa.Boolean(), nullable=False),
        sa.Column("doubt", sa.Boolean(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("alive_until", sa.Double(), nullable=True),
        sa.Column("wake_at", sa.Double(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("input_tokens", sa.Integer(), nullable=True),
        sa.Column("output_tokens", sa.Integer(), nullable=True),
        sa.Column("cost", sa.Double(), nullable=True),
        sa.Column("facts", sa.Text(), nullable=True),
        sa.Column("input", sa.Text(), nullable=True),
        sa.Column("output", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.CheckConstraint("position IS NULL OR NOT doubt", name="handrail_code_sees_no_step_in_doubt"),
        sa.PrimaryKeyConstraint("run_pk", "number"),
    )
    op.create_table(
        "handrail_subscriptions",
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("subscriber", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("event", "subscriber"),
    )
    op.create_table(
        "handrail_tickets",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key_digest", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "handrail_turns",
        sa.Column("session_pk", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("prompt", sa.Text(), nullable=False),
        sa.Column("calls", sa.Text(), nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("session_pk", "number"),
    )
    op.create_index("handrail_turns_once", "handrail_turns", ["session_pk", "key"], unique=True)
    op.create_table(
        "handrail_waiters",
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("rank", sa.Double(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", "step"),
    )
    op.create_index("handrail_waiters_in_line", "handrail_waiters", ["key", "rank"], unique=False)
    op.create_table(
        "handrail_workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("queues", sa.Text(), nullable=False),
        sa.Column("workflows", sa.Text(), nullable=False),
        sa.Column("capacity", sa.Integer(), nullable=False),
        sa.Column("beat_at", sa.Double(), nullable=False),
        sa.Column("exited", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "handrail_workflows",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("schema", sa.Text(), nullable=False),
        sa.Column("positional", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
