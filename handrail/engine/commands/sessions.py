"""A session executes one turn at a time, in starting order. A run that is claimed out of turn is suspended.

Every run begins with a claim, so retries, delays and batches need no rule of their own.
"""

import json
import uuid
from dataclasses import replace

from handrail.core.error_codec import encode_failure
from handrail.core.errors import NotAllowed
from handrail.core.principal import Principal
from handrail.core.text import truncate_text
from handrail.core.values.field_marks import strip_marks
from handrail.engine.commands.transaction import Transaction
from handrail.engine.finished_writes import FinishedWrite, encode_writes
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import runs, sessions, steps
from handrail.store.runs import RunRow, RunSpec
from handrail.store.sessions import SessionRow, TurnRow
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepRow

MAX_LISTED_WRITES = 50


def admit_session_turns(
    transaction: Transaction, claimed: list[tuple[RunRow, RunSpec]]
) -> list[tuple[RunRow, RunSpec]]:
    """Return the runs that may execute. The others are suspended until their turn, or fail if access is denied."""
    excluded_pks, specs = set(), {run.pk: spec for run, spec in claimed if run.session}
    for session, run in _lock_sessions(transaction, [run for run, _ in claimed if run.session]):
        is_expired = session.holder is None and session.expires_at <= transaction.now
        if error := None if is_expired else _find_access_error(session, specs[run.pk]):
            transaction.change_state(run, "claim", State.RUNNING)
            transaction.change_state(run, "fail", State.FAILED, str(error))
            run.error = encode_failure(error)
        elif session.holder is None:
            next_run = sessions.find_next_run(transaction.db, session, list(transaction.ended))
            if not next_run or next_run[0] >= run.pk:
                _begin_turn(transaction, session, run, specs[run.pk], is_expired=is_expired)
        if session.holder != run.pk:
            excluded_pks.add(run.pk)
            if not error:
                transaction.change_state(run, "claim", State.RUNNING)
                reason = f'Waiting for an earlier turn of the session "{session.id}"'
                transaction.change_state(run, "wait", State.WAITING, reason)
    return [(run, spec) for run, spec in claimed if run.pk not in excluded_pks] if excluded_pks else claimed


def _find_access_error(session: SessionRow, spec: RunSpec) -> NotAllowed | None:
    """A run without a principal comes from the app's own code, and may join any session."""
    principal = Principal.decode(spec.principal)
    if principal and session.owner not in (None, principal.id):
        advice = "Choose another id, or begin a session for several people with shared_session=True."
        return NotAllowed(f'The session "{session.id}" is another principal\'s. {advice}')
    return None


def get_session_id(spec: RunSpec) -> str | None:
    """Return the id of the session that the run takes a turn in, or only reads."""
    return spec.session or spec.get_context_value("reads_session")


def find_session(db: Connection, spec: RunSpec, session_id: str, now: float) -> SessionRow | None:
    """Return None if the session does not exist or has expired. Raise NotAllowed if it is another principal's.

    A run that only reads a session takes no turn, so no claim has checked its principal.
    """
    for session in sessions.list_sessions(db, now=now, limit=1, id=session_id, tenant=spec.tenant):
        if error := _find_access_error(session, spec):
            raise error
        return session
    return None


def advance_session_turns(transaction: Transaction) -> None:
    """End the turns of the runs that reached a terminal state, and wake the next run of each session."""
    ended = [run for run in transaction.ended.values() if run.session and run.state in TERMINAL_STATES]
    for session, run in _lock_sessions(transaction, ended):
        if session.holder == run.pk:
            if run.state != State.DONE:
                turn = _build_unanswered_turn(transaction, session, run)
                if not _is_failure_recorded(transaction.db, session, turn):
                    sessions.append_turn_if_new(transaction.db, session, turn)
            session.holder, session.expires_at = None, transaction.now + session.lifetime
            sessions.save_session(transaction.db, session)
        if session.holder is None:
            next_run = sessions.find_next_run(transaction.db, session, [member.pk for member in ended])
            # A pending run is not locked, because its claimer may hold that lock while it waits for the session's.
            if next_run and next_run[1] == State.WAITING:
                transaction.wake_run(transaction.lock_run(next_run[0]))


def build_fork_context(original: RunSpec, journal: list[StepRow]) -> str | None:
    """Return a fork's context: the original's options, and read-only access to the history that it began with.

    The fork has no `session` of its own, so it neither waits for a turn nor adds one.
    """
    context = json.loads(original.context or "{}")
    context.pop("budgeted", None)  # A fork is outside the original's batch.
    if session_id := get_session_id(original):
        context["reads_session"] = session_id
        setups = (row.output for row in journal if row.kind == "value" and row.name.endswith(".setup") and row.output)
        if original.parent_pk:  # A child run sees no history.
            context["fork_history"] = {}
        elif setup := next(setups, None):
            context.setdefault("fork_history", json.loads(setup)["past"] or {})
    return json.dumps(context) if context else None


def _lock_sessions(transaction: Transaction, members: list[RunRow]) -> list[tuple[SessionRow, RunRow]]:
    """Return each top-level run with its locked session. A child run is a part of its parent's turn."""
    top_level = sorted((run for run in members if run.parent_pk is None), key=lambda run: run.pk)
    keys = [(run.tenant, run.session or "") for run in top_level]
    locked = sessions.lock_or_insert_sessions(transaction.db, keys, transaction.now) if keys else {}
    return [(locked[key], run) for key, run in zip(keys, top_level, strict=True)]


def _begin_turn(transaction: Transaction, session: SessionRow, run: RunRow, spec: RunSpec, *, is_expired: bool) -> None:
    if is_expired:
        sessions.clear_contents(transaction.db, [session.pk])
        session.summarised = session.turns
    if is_expired or not (session.turns or session.owner):
        principal = None if spec.get_context_value("shares_session") else Principal.decode(spec.principal)
        session.owner = principal.id if principal else None
    session.holder = run.pk
    sessions.save_session(transaction.db, session)


def _is_failure_recorded(db: Connection, session: SessionRow, turn: TurnRow) -> bool:
    """An agent that fails in a workflow stores its own turn, which may already have every write of the run."""
    write_steps = {write["step"] for write in json.loads(turn.writes or "[]")}
    for latest in sessions.list_turns(db, session.pk, session.turns - 1, None) if write_steps else ():
        recorded_steps = {write["step"] for write in json.loads(latest.writes or "[]")}
        if (latest.run_id, latest.status) == (turn.run_id, turn.status) and write_steps <= recorded_steps:
            return True
    return False


def _build_unanswered_turn(transaction: Transaction, session: SessionRow, run: RunRow) -> TurnRow:
    """Record a turn that ended without an answer. The next turn must see its writes, or it may repeat them."""
    journal = steps.get_journals(transaction.db, [run.pk])
    writes = [(row, write) for row in journal if (write := FinishedWrite.from_step(row))]
    sentences = [f"This turn ended with no answer: {run.state}."]
    sentences += [
        f"{row.name} {truncate_text(strip_marks(row.input or ''), 300)} "
        f"{'may have taken' if row.in_doubt else 'took'} effect."
        for row, _ in writes[-MAX_LISTED_WRITES:]
    ]
    input = strip_marks(runs.get_run_spec(transaction.db, run.pk).input)
    arguments = json.loads(input)
    prompt = arguments["prompt"] if list(arguments) == ["prompt"] and isinstance(arguments["prompt"], str) else input
    prompt, calls, answer = json.dumps(prompt), "[]", json.dumps(f"[{' '.join(sentences)}]")
    offset = len(writes) - MAX_LISTED_WRITES
    return TurnRow(
        session_pk=session.pk,
        number=0,
        key=uuid.uuid4().hex,
        run_id=run.id,
        agent=run.workflow,
        status=run.state,
        at=transaction.now,
        tokens=len(prompt + calls + answer) // 4,
        prompt=prompt,
        calls=calls,
        answer=answer,
        writes=encode_writes(replace(write, is_in_turn=index >= offset) for index, (_, write) in enumerate(writes)),
    )
