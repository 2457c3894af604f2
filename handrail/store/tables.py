"""The schema. Times are seconds since the epoch on the database's clock.

Payloads are JSON in text columns, because JSONB would reorder keys and reject NUL. Rows that belong to a run are
written only under that run's row lock, so they need no foreign key, which would slow every step.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Double, Index, Integer, Table, Text, text

from handrail.statemachine.states import TERMINAL_STATES, State

VERSION_TABLE = "handrail_version"
# Queries must use these predicates verbatim, or the partial indexes do not apply.
RUN_IS_OPEN = f"state NOT IN ({', '.join(map(repr, TERMINAL_STATES))})"
DEADLINE_APPLIES = f"deadline IS NOT NULL AND cancelling IS NULL AND {RUN_IS_OPEN}"
RUN_IS_TERMINAL = f"state IN ({', '.join(map(repr, TERMINAL_STATES))})"
HAS_TENANT = "tenant != ''"
_TERMINAL_WITH_TENANT = f"{RUN_IS_TERMINAL} AND {HAS_TENANT}"
metadata = sa.MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")
# Ids sort in byte order, so that one index serves prefix searches in any locale.
_Id = Text().with_variant(Text(collation="C"), "postgresql")


def _required_column(name: str, column_type: Any, **options: Any) -> Column[Any]:
    return Column(name, column_type, nullable=False, **options)


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def _define_table(name: str, *items: Any, **options: Any) -> Table:
    # AUTOINCREMENT keeps SQLite from reusing the serial key of a deleted row.
    return Table(name, metadata, *items, sqlite_autoincrement=items[0].type is _Serial, **options)


runs = _define_table(
    "handrail_runs",
    Column("pk", _Serial, primary_key=True),
    _required_column("id", _Id),
    _required_column("tenant", Text),  # empty if there is none, because a unique index treats NULLs as distinct
    _required_column("uid", Text),  # never reused, unlike the id; idempotency keys derive from it
    _required_column("workflow", Text),
    _required_column("queue", Text),
    _required_column("priority", Integer),
    _required_column("state", Text),
    Column("reason", Text),
    _required_column("rank", Double),  # sort key in the backlog, lowest first
    _required_column("claim", BigInteger),  # the fencing token; 0 until first claimed
    Column("worker_id", Text),
    _required_column("inbox", Integer),  # the number of the latest inbox message or control command
    _required_column("notified", Boolean),  # the worker has not yet read the inbox up to that number
    Column("wake_at", Double),
    _required_column("crashes", Integer),  # since the last finished step
    _required_column("created_at", Double),
    _required_column("updated_at", Double),
    Column("begins_at", Double),  # for a delayed run
    Column("deadline", Double),
    Column("cancelling", Text),  # the reason for a cancellation that must still finish or undo writes
    Column("refused_by", Text),  # workers whose code does not match the journal
    Column("parent_pk", BigInteger),
    Column("parent_step", Integer),
    Column("root_pk", BigInteger),  # the topmost ancestor
    Column("batch_pk", BigInteger),
    Column("batch_index", Integer),  # set for an item's top-level run, not for its children
    Column("model_calls", Integer),  # usage columns are updated whenever a worker releases the run
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cost", Double),
    Column("model", Text),  # the model of the last call
    Column("responded_in", Double),  # seconds to the first model output, rounded to two digits for grouping
    Column("context", Text),  # JSON: runs.RunContext
    Column("session", _Id),
    Column("principal", Text),
    Column("tags", Text),
    _required_column("digest", Text),
    _required_column("input", Text),
    Column("output", Text),
    Column("error", Text),
    Column("isolation", Text),  # JSON: the crash isolation state, which applies while `crashes` is 3 or more
    CheckConstraint(f"state IN ({', '.join(map(repr, State))})", name="handrail_runs_have_a_known_state"),
    CheckConstraint("state != 'running' OR worker_id IS NOT NULL", name="handrail_running_runs_have_a_worker"),
    CheckConstraint(
        "state NOT IN ('pending', 'done', 'failed') OR worker_id IS NULL", name="handrail_idle_runs_have_no_worker"
    ),
    Index("handrail_runs_by_id", "id", "tenant", unique=True),
    Index("handrail_runs_by_state", "state", "pk", "workflow", "tenant"),  # filters open runs without reading them
    _partial_index("handrail_runs_backlog", "queue", "rank", "pk", where="state = 'pending'"),
    _partial_index("handrail_runs_lanes", "queue", "tenant", "rank", where="state = 'pending' AND batch_index IS NULL"),
    _partial_index("handrail_runs_deadlines", "deadline", where=DEADLINE_APPLIES),
    _partial_index("handrail_runs_by_parent", "parent_pk", "parent_step", where="parent_pk IS NOT NULL"),
    _partial_index("handrail_runs_by_root", "root_pk", where="root_pk IS NOT NULL"),
    _partial_index("handrail_runs_by_item", "batch_pk", "batch_index", where="batch_index IS NOT NULL", unique=True),
    _partial_index("handrail_runs_open_in_batch", "batch_pk", "state", where=f"batch_pk IS NOT NULL AND {RUN_IS_OPEN}"),
    _partial_index(
        "handrail_runs_in_session", "tenant", "session", "pk", where=f"session IS NOT NULL AND {RUN_IS_OPEN}"
    ),
    _partial_index("handrail_runs_timers", "wake_at", where="wake_at IS NOT NULL"),
    _partial_index("handrail_runs_held", "worker_id", "notified", where="worker_id IS NOT NULL"),
    # These serve listings. Only terminal runs are in them, so other transitions need not update them.
    _partial_index("handrail_runs_ended_by_workflow", "state", "workflow", "pk", where=RUN_IS_TERMINAL),
    _partial_index("handrail_runs_ended_by_tenant", "state", "tenant", "pk", "workflow", where=_TERMINAL_WITH_TENANT),
    _partial_index("handrail_runs_ended_by_both", "state", "tenant", "workflow", "pk", where=_TERMINAL_WITH_TENANT),
)

steps = _define_table(
    "handrail_steps",
    Column("run_pk", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),  # the order in which steps started
    _required_column("kind", Text),
    _required_column("name", Text),
    _required_column("digest", Text),
    _required_column("occurrence", Integer),
    _required_column("status", Text),
    Column("position", Integer),  # order in which workflow code sees the outcomes
    Column("note", Text),  # why the step is waiting
    Column("remark", Text),  # a note on the outcome, for whoever reads it
    _required_column("attempts", Integer),
    _required_column("failures", Integer),
    _required_column("authorized", Boolean),  # `input` is approved, or needs no approval
    _required_column("in_doubt", Boolean),  # an attempt may have taken effect
    Column("deadline", Double),  # of the latest attempt
    Column("alive_until", Double),  # that attempt may still be executing until then
    Column("wake_at", Double),
    _required_column("started_at", Double),
    Column("finished_at", Double),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("cost", Double),
    Column("metadata", Text),  # JSON: steps.StepMetadata
    Column("input", Text),
    Column("output", Text),
    Column("error", Text),
    CheckConstraint("position IS NULL OR NOT in_doubt", name="handrail_code_sees_no_step_in_doubt"),
)

messages = _define_table(
    "handrail_messages",
    Column("run_pk", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),  # the run's inbox number
    _required_column("kind", Text),
    Column("step", Integer),  # the target step; NULL for a signal, which has a `name`
    Column("name", Text),
    Column("sender_id", Text),
    _required_column("body", Text),
    _required_column("created_at", Double),
    _required_column("consumed", Boolean),
    _partial_index("handrail_messages_once", "run_pk", "sender_id", where="sender_id IS NOT NULL", unique=True),
)

requests = _define_table(
    "handrail_requests",
    Column("id", _Id, primary_key=True),
    _required_column("run_pk", BigInteger),
    Column("root_pk", BigInteger),
    _required_column("step", Integer),
    _required_column("kind", Text),
    _required_column("tool", Text),
    _required_column("status", Text),
    _required_column("note", Text),
    _required_column("arguments", Text),
    _required_column("schema", Text),  # validates what the person may supply: edited arguments or a result
    _required_column("policy", Text),
    _required_column("decisions", Text),
    _required_column("created_at", Double),
    Column("expires_at", Double),
    Column("closed_at", Double),
    Column("escalate_at", Double),  # cleared once the escalation has been notified
    _required_column("tenant", Text),  # copied from the run
    Index("handrail_requests_by_run", "run_pk"),
    _partial_index("handrail_requests_one_open", "run_pk", "step", where="status = 'open'", unique=True),
    _partial_index("handrail_requests_by_root", "root_pk", where="status = 'open'"),
    _partial_index("handrail_requests_inbox", "created_at", "step", "id", where="status = 'open'"),
    _partial_index("handrail_requests_by_tenant", "tenant", "created_at", "step", "id", where="status = 'open'"),
    _partial_index("handrail_requests_escalation", "escalate_at", where="escalate_at IS NOT NULL"),
    _partial_index("handrail_requests_rejected", "root_pk", where="status IN ('expired', 'rejected')"),
    _partial_index("handrail_requests_expiry", "expires_at", where="status = 'open'"),
)

events = _define_table(
    "handrail_events",
    Column("id", _Serial, primary_key=True),
    _required_column("run_pk", BigInteger),
    _required_column("at", Double),
    _required_column("kind", Text),
    Column("state", Text),
    _required_column("actor", Text),
    Column("detail", Text),
    Index("handrail_events_by_run", "run_pk", "id"),
)

workers = _define_table(
    "handrail_workers",
    Column("id", Text, primary_key=True),
    _required_column("queues", Text),
    _required_column("workflows", Text),
    _required_column("capacity", Integer),
    _required_column("beat_at", Double),
    _required_column("exited", Boolean),  # its process was seen to end, so none of its calls is still executing
    Column("available_since", Double),  # the database accepted heartbeats without a gap from then until `beat_at`
)

workflows = _define_table(
    "handrail_workflows",
    Column("name", Text, primary_key=True),
    _required_column("schema", Text),
    _required_column("positional", Text),
)

limits = _define_table(
    "handrail_limits",
    Column("key", _Id, primary_key=True),
    Column("state", Text),
    Column("poll_at", Double),  # when to check whether its waiters can proceed
    Column("degraded_until", Double),  # after a failure or a 429, every call needs a permit until then
    Column("idle_after", Double),  # after this time the row holds only defaults and may be deleted
    _partial_index("handrail_limits_to_poll", "poll_at", where="poll_at IS NOT NULL"),
    _partial_index("handrail_limits_degraded", "degraded_until", where="degraded_until IS NOT NULL"),
)

waiters = _define_table(
    "handrail_waiters",
    Column("run_pk", BigInteger, primary_key=True),
    Column("step", Integer, primary_key=True),
    _required_column("key", _Id),
    _required_column("rank", Double),
    _required_column("tokens", BigInteger),
    _required_column("cost", Double),
    Index("handrail_waiters_in_line", "key", "rank"),
)

cache = _define_table(
    "handrail_cache",
    Column("key", _Id, primary_key=True),
    _required_column("output", Text),
    _required_column("expires_at", Double),
    Index("handrail_cache_expiry", "expires_at"),
)

batches = _define_table(
    "handrail_batches",
    Column("pk", _Serial, primary_key=True),
    _required_column("id", _Id),
    _required_column("tenant", Text),
    _required_column("workflow", Text),
    _required_column("template", Text),  # JSON: the RunSpec that its runs are created from
    _required_column("state", Text),
    Column("reason", Text),
    Column("concurrency", Integer),
    Column("max_cost", Double),
    Column("max_failure_rate", Double),
    _required_column("loaded", Boolean),  # all items have been submitted
    _required_column("total", Integer),
    _required_column("dispatched_count", Integer),  # items before this index have their runs
    _required_column("rank", Double),  # the rank of the last dispatched run
    Column("retry_from", Integer),  # failed items from this index on are yet to be retried
    _required_column("invalid", Integer),
    _required_column("active", Integer),  # runs that have or are waiting for a worker, including children
    _required_column("open", Integer),  # this and the next three count only the items' top-level runs
    _required_column("done", Integer),
    _required_column("failed", Integer),
    _required_column("cancelled", Integer),
    _required_column("model_calls", BigInteger),
    _required_column("input_tokens", BigInteger),
    _required_column("output_tokens", BigInteger),
    Column("cost", Double),
    Column("sweep", Text),  # set until a pause, resume or cancel has been applied to all its runs
    _required_column("worked", Double),  # seconds spent running before `running_since`
    _required_column("running_since", Double),
    _required_column("created_at", Double),
    _required_column("updated_at", Double),
    Index("handrail_batches_by_id", "id", "tenant", unique=True),
    _partial_index("handrail_batches_running", "tenant", where="state = 'running'"),
    _partial_index("handrail_batches_to_sweep", "pk", where="sweep IS NOT NULL"),
)

items = _define_table(
    "handrail_items",
    Column("batch_pk", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),  # from 0
    Column("line", Integer),
    Column("source", Text),  # the file's row, unless it equals the input
    Column("input", Text),
    Column("problem", Text),
    CheckConstraint("(input IS NULL) != (problem IS NULL)", name="handrail_items_have_an_input_or_a_problem"),
    sqlite_with_rowid=False,
)

schedules = _define_table(
    "handrail_schedules",
    Column("name", Text, primary_key=True),
    _required_column("timing", Text),  # the cron expression and time zone that fire
    _required_column("last_tick", Double),  # no tick until then may fire, whatever its timing
    Column("last_run_pk", BigInteger),
    Column("last_local_time", Text),  # the wall-clock time of the last tick that started a run
    _required_column("deployments", Text),  # JSON: the timings that have live workers, oldest first
)

skipped_ticks = _define_table(
    "handrail_skipped_ticks",
    Column("pk", _Serial, primary_key=True),
    _required_column("schedule", Text),
    _required_column("workflow", Text),
    _required_column("tenant", Text),
    _required_column("first_tick", Double),
    _required_column("last_tick", Double),
    _required_column("tick_count", Integer),
    _required_column("reason", Text),
    _required_column("message", Text),
    Column("run_id", Text),
    _required_column("recorded_at", Double),
    Index("handrail_skipped_ticks_by_schedule", "schedule", "pk"),
    Index("handrail_skipped_ticks_by_time", "recorded_at"),
)

sessions = _define_table(
    "handrail_sessions",
    Column("pk", _Serial, primary_key=True),
    _required_column("id", _Id),
    _required_column("tenant", Text),
    Column("owner", Text),  # the only principal that may add turns; NULL if the session is shared
    Column("holder", BigInteger),  # the pk of the run that has the current turn
    _required_column("turns", Integer),  # the number of the latest turn
    _required_column("summarised", Integer),  # the turn whose summary covers itself and all earlier turns
    _required_column("lifetime", Double),
    _required_column("expires_at", Double),
    Index("handrail_sessions_by_id", "id", "tenant", unique=True),
    Index("handrail_sessions_expiry", "expires_at"),
)

turns = _define_table(
    "handrail_turns",
    Column("session_pk", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    _required_column("key", Text),  # the key of the step that stored the turn, which may execute twice
    _required_column("run_id", Text),
    _required_column("agent", Text),
    _required_column("status", Text),
    _required_column("at", Double),
    _required_column("tokens", Integer),
    _required_column("prompt", Text),
    _required_column("calls", Text),
    _required_column("answer", Text),
    Column("summary", Text),
    Column("writes", Text),  # JSON: the turn's finished writes; NULL in turns stored before revision 0002
    Index("handrail_turns_once", "session_pk", "key", unique=True),
)

memory_namespaces = _define_table(
    "handrail_memory_namespaces",  # one memory of one tenant, or of one of its principals
    Column("pk", _Serial, primary_key=True),
    _required_column("memory", Text),
    _required_column("tenant", Text),
    _required_column("owner", Text),
    _required_column("embedder", Text),
    _required_column("last_number", BigInteger),  # incremented under the row lock, so entries commit in order
    Index("handrail_memory_namespaces_by_name", "tenant", "memory", "owner", unique=True),
)

memories = _define_table(
    "handrail_memories",
    Column("id", _Id, primary_key=True),
    _required_column("namespace_pk", BigInteger),
    _required_column("number", BigInteger),
    _required_column("at", Double),
    _required_column("text", Text),
    _required_column("source", Text),
    _required_column("vector", sa.LargeBinary),  # a float16 unit vector
    Index("handrail_memories_in_order", "namespace_pk", "number", unique=True),
    Index("handrail_memories_by_time", "at", "id"),
)

keys = _define_table(
    "handrail_keys",
    Column("digest", Text, primary_key=True),
    _required_column("name", Text),
    Column("tenant", Text),
    _required_column("scopes", Text),
    _required_column("roles", Text),
    _required_column("created_at", Double),
    Column("revoked_at", Double),
    _partial_index("handrail_keys_by_name", "name", where="revoked_at IS NULL", unique=True),
)

# One-time login links and console sessions. Each belongs to a key, and is invalid once that key is revoked.
tickets = _define_table(
    "handrail_tickets",
    Column("digest", Text, primary_key=True),
    _required_column("kind", Text),
    _required_column("key_digest", Text),
    _required_column("expires_at", Double),
)

# Settings that all processes share, such as generated secrets and the server's URL.
site = _define_table("handrail_site", Column("name", Text, primary_key=True), _required_column("value", Text))

# Destinations and their secrets stay in the app's code. Only their names are here.
subscriptions = _define_table(
    "handrail_subscriptions",
    Column("event", Text, primary_key=True),
    Column("subscriber", Text, primary_key=True),
    _required_column("seen_at", Double),
)

deliveries = _define_table(
    "handrail_deliveries",
    Column("pk", _Serial, primary_key=True),
    _required_column("id", _Id),
    _required_column("subscriber", Text),
    _required_column("event", Text),
    _required_column("subject", Text),  # the id of the request, run or batch
    Column("run_pk", BigInteger),
    _required_column("status", Text),
    _required_column("attempts", Integer),  # also the fencing token
    _required_column("failures", Integer),  # since it was last queued
    _required_column("due_at", Double),  # the time of the next attempt, or of completion
    _required_column("created_at", Double),
    _required_column("log", Text),
    _required_column("data", Text),
    Index("handrail_deliveries_by_id", "id", unique=True),
    Index("handrail_deliveries_by_run", "run_pk"),
    Index("handrail_deliveries_by_status", "status", "pk"),
    _partial_index("handrail_deliveries_due", "subscriber", "due_at", where="status = 'pending'"),
    _partial_index("handrail_deliveries_over", "due_at", where="status != 'pending'"),
)

feedback = _define_table(
    "handrail_feedback",
    Column("run_pk", BigInteger, primary_key=True),
    Column("author", Text, primary_key=True),
    _required_column("verdict", Text),
    _required_column("comment", Text),
    _required_column("at", Double),
)

evaluations = _define_table(
    "handrail_evaluations",
    Column("id", _Id, primary_key=True),
    _required_column("created_at", Double),
    _required_column("summary", Text),
    _required_column("report", Text),
)
