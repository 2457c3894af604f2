"""Reads the database with its own SQL, so that the checker relies on none of the engine's queries."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from handrail import Client

FORK_SUFFIX = "-fork"
_REMINDER_HAS_SLEPT = "r.workflow = 'reminder_workflow' AND s.kind = 'timer' AND s.status = 'done'"
_OPEN = "state NOT IN ('done', 'failed', 'cancelled')"


class StoredRun(NamedTuple):
    state: str
    reason: str | None
    output: str | None
    is_child: bool


class StoredCall(NamedTuple):
    status: str
    receipt: str | None
    finished_at: float | None
    attempts: int


class Takeover(NamedTuple):
    pid: int  # The pid of the lost worker.
    freed_at: float
    claimed_at: float | None


@dataclass
class Journal:
    runs: dict[str, StoredRun]
    calls: dict[tuple[str, str], StoredCall]
    timers: list[tuple[str, float]]  # A run's id and its timer's duration.
    takeovers: list[Takeover]


def run_query(client: Client, sql: str) -> list[Any]:
    return client._executor.database.read_now(lambda db: list(db.exec_driver_sql(sql)))


def count_open_runs(client: Client) -> int:
    return int(run_query(client, f"SELECT count(*) FROM handrail_runs WHERE {_OPEN} OR worker_id IS NOT NULL")[0][0])


def get_claiming_pids(client: Client) -> set[int]:
    """Return the pids of the workers that have claimed runs."""
    rows = run_query(client, "SELECT DISTINCT worker_id FROM handrail_runs WHERE worker_id IS NOT NULL")
    return {int(worker.split(":")[-2]) for (worker,) in rows}


def read_journal(client: Client) -> Journal:
    runs = run_query(client, "SELECT id, state, reason, output, parent_pk IS NOT NULL FROM handrail_runs")
    steps = "FROM handrail_steps s JOIN handrail_runs r ON r.pk = s.run_pk WHERE"
    calls = run_query(
        client,
        f"SELECT r.id, s.input, s.status, s.output, s.finished_at, s.attempts {steps} "
        "s.kind IN ('read', 'write') AND s.input IS NOT NULL "
        f"AND NOT (r.id LIKE '%%{FORK_SUFFIX}' AND s.number = 1) "  # A fork inherits that step.
        "ORDER BY s.status = 'done'",  # Of two steps with one label, the finished one is kept.
    )
    recoveries = run_query(
        client,
        "SELECT detail, at, (SELECT min(c.at) FROM handrail_events c WHERE c.run_pk = e.run_pk AND c.id > e.id "
        "AND c.kind = 'claim') FROM handrail_events e WHERE kind = 'rescue'",
    )
    return Journal(
        {
            id: StoredRun(state, reason, json.loads(output or "null"), child)
            for id, state, reason, output, child in runs
        },
        {
            (id, json.loads(input)["label"]): StoredCall(status, json.loads(output or "null"), *rest)
            for id, input, status, output, *rest in calls
        },
        run_query(client, f"SELECT r.id, s.finished_at - s.started_at {steps} {_REMINDER_HAS_SLEPT}"),
        [Takeover(int(json.loads(detail)["reason"].split(":")[1]), *times) for detail, *times in recoveries],
    )
