"""A session's earlier turns. The journal stores only their numbers, and a model step loads them from the database."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from handrail.agents.definition import AgentDefinition
from handrail.agents.write_log import count_log_tokens, decode_turn_writes
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.sessions import find_session, get_session_id
from handrail.engine.finished_writes import FinishedWrite, encode_writes
from handrail.engine.runtime.replay import Replay
from handrail.engine.steps import ActiveStep
from handrail.models.base import ConversationTurn, Reply, ToolRequest, ToolResult, estimate_turn_tokens
from handrail.store import sessions
from handrail.store.runs import RunSpec
from handrail.store.sessions import SessionRow, TurnRow
from handrail.store.sql.statements import Connection

# These are the turns of the agents that a fork's workflow has awaited. They are not stored, so replay rebuilds them.
_fork_turns: WeakKeyDictionary[Replay, list[TurnRow]] = WeakKeyDictionary()


class ToolExchange(NamedTuple):
    reply: Reply
    results: list[ToolResult]
    steps: list[int]  # These are the step numbers of the calls in `results`.


def get_own_session_id(spec: RunSpec) -> str | None:
    """Return None for a child run, since sibling runs would otherwise write turns concurrently."""
    return None if spec.parent_pk else get_session_id(spec)


async def locate_history(step: ActiveStep, agent: AgentDefinition) -> dict[str, Any] | None:
    """Return the fields of the run's SessionHistory, or None if it has no session."""
    spec, now = step.host.spec, step.now()
    if not (session_id := get_own_session_id(spec)):
        return None

    def read_fields(db: Connection) -> dict[str, Any] | None:
        if (turn_range := spec.get_context_value("fork_history")) is None:
            row = find_session(db, spec, session_id, now)
            turn_range = row and {"pk": row.pk, "after": row.summarised, "through": row.turns}
        if not turn_range:
            return None
        pk, after, through = turn_range["pk"], turn_range["after"], turn_range["through"]
        summary = sessions.get_summary(db, pk, after) if after else None
        writes = decode_turn_writes(sessions.list_turn_writes(db, pk, through), agent) if through else []
        return {
            "pk": pk,
            "after": after,
            "through": through,
            "tokens": sum(sessions.get_turn_token_counts(db, pk, after, through).values())
            + estimate_turn_tokens(summary or ""),
            "write_tokens": count_log_tokens(writes),
            "includes_fork_turns": _is_fork(spec),
        }

    return await _read_database(step, read_fields)


def restore_history(replay: Replay, agent: AgentDefinition, fields: dict[str, Any]) -> SessionHistory:
    history = SessionHistory(**fields)
    if history.includes_fork_turns and (turns := _fork_turns.get(replay)):
        history._unstored_turns = [replace(turn, number=n) for n, turn in enumerate(turns, history.through + 1)]
        history.through += len(turns)
        history.tokens += sum(turn.tokens for turn in turns)
        history.write_tokens += count_log_tokens(decode_turn_writes(history._unstored_turns, agent))
    return history


def record_fork_turn(replay: Replay, turn: TurnRow) -> None:
    """Keep `turn` in memory, so that the later agents of a fork see it as those of the original run did."""
    if _is_fork(replay.spec):
        _fork_turns.setdefault(replay, []).append(turn)


def build_turn(
    agent: str, status: str, prompt: str, exchanges: list[ToolExchange], answer: str, writes: list[FinishedWrite]
) -> TurnRow:
    """Build a row without its session, number, key, run id and time, which are set when it is stored."""
    calls = [{"text": reply.text, "calls": list(map(_encode_result, results))} for reply, results, _ in exchanges]
    turn = TurnRow(0, 0, "", "", agent, status, 0, 0, json.dumps(prompt), json.dumps(calls), json.dumps(answer))
    visible_steps = {step for exchange in exchanges for step in exchange.steps}
    turn.writes = encode_writes(replace(write, is_in_turn=write.step in visible_steps) for write in writes)
    turn.tokens = sum(map(estimate_turn_tokens, _decode_turn(turn)))
    return turn


@dataclass
class SessionHistory:
    """The summary that is stored with turn number `after`, followed by the turns up to number `through`."""

    pk: int
    after: int
    through: int
    tokens: int
    write_tokens: int = 0  # It bounds the size of the write log of those turns, and is 0 in revision 1.
    includes_fork_turns: bool = False
    _summary: str | None = None  # This run's own summary is kept here, because `remember=False` does not store it.
    _cached_turns: list[ConversationTurn] | None = field(default=None, repr=False)
    _unstored_turns: list[TurnRow] = field(default_factory=list, repr=False)  # They end at `through`.
    _writes: list[tuple[int, FinishedWrite]] | None = field(default=None, repr=False)  # Each has its turn number.

    @property
    def _stored_through(self) -> int:
        return self.through - len(self._unstored_turns)

    async def get_turns(self, step: ActiveStep) -> list[ConversationTurn]:
        if self._cached_turns is None:
            self._cached_turns = await self.load_turns(step, self.through)
        return self._cached_turns

    async def load_turns(self, step: ActiveStep, through: int) -> list[ConversationTurn]:
        def read_turns(db: Connection) -> tuple[str | None, list[TurnRow]]:
            stored = sessions.get_summary(db, self.pk, self.after) if self.after else None
            rows = sessions.list_turns(db, self.pk, self.after, min(through, self._stored_through))
            return stored and json.loads(stored), rows

        if not self.through:
            return []
        stored, rows = await _read_database(step, read_turns)
        rows += [row for row in self._unstored_turns if self.after < row.number <= through]
        summary = self._summary or stored
        opening: list[ConversationTurn] = [f"Summary of our conversation so far:\n{summary}"] if summary else []
        return opening + [turn for row in rows for turn in _decode_turn(row)]

    async def load_hidden_writes(
        self, step: ActiveStep, agent: AgentDefinition, *, shows_turns: bool
    ) -> list[FinishedWrite]:
        """Return the writes that the prompt would lack. With `shows_turns`, it has all turns after the summary."""
        if self._writes is None:
            rows = await _read_database(step, sessions.list_turn_writes, self.pk, self._stored_through)
            self._writes = decode_turn_writes([*rows, *self._unstored_turns], agent)
        first_shown = self.after + 1 if shows_turns else math.inf
        return [write for number, write in self._writes if number < first_shown or not write.is_in_turn]

    async def find_cut(self, step: ActiveStep, keep_tokens: int) -> tuple[int, int]:
        """Return the last turn to summarize so that at most `keep_tokens` remain, and the tokens that remain."""
        sizes = await _read_database(step, sessions.get_turn_token_counts, self.pk, self.after, self._stored_through)
        sizes |= {row.number: row.tokens for row in self._unstored_turns if row.number > self.after}
        kept_tokens = sum(sizes.values())
        for number, tokens in sizes.items():
            kept_tokens -= tokens
            if kept_tokens <= keep_tokens:
                return number, kept_tokens
        return self.through, 0

    def apply_summary(self, cut: int, kept_tokens: int, summary: str) -> None:
        self.after, self.tokens = cut, kept_tokens + estimate_turn_tokens(summary)
        self._summary, self._cached_turns = summary, None

    async def store_summary(self, step: ActiveStep, cut: int, summary: str) -> None:
        await self._update_session(step, lambda db, row: sessions.save_summary(db, row, cut, json.dumps(summary)))

    async def store_turn(self, step: ActiveStep, turn: TurnRow, lifetime: Any) -> None:
        turn = replace(turn, session_pk=self.pk, key=step.key, run_id=step.host.spec.id, at=step.now())

        def append_turn(db: Connection, row: SessionRow) -> None:
            row.lifetime = lifetime
            sessions.append_turn_if_new(db, row, turn)

        await self._update_session(step, append_turn)

    async def _update_session(self, step: ActiveStep, update: Callable[[Connection, SessionRow], object]) -> None:
        """Apply `update` only if this run holds the session: not a fork, a cancelled run or `remember=False`."""

        def update_if_held(db: Connection) -> None:
            if (row := sessions.lock_session(db, self.pk)) and row.holder == step.row.run_pk:
                update(db, row)

        if step.host.spec.session:
            executor = step.host.get_service(CommandExecutor)
            await executor.retry_while_unavailable(lambda: executor.database.write(update_if_held))


async def _read_database[T](step: ActiveStep, query: Callable[..., T], *args: object) -> T:
    executor = step.host.get_service(CommandExecutor)
    return await executor.retry_while_unavailable(lambda: executor.read(query, *args))


def _is_fork(spec: RunSpec) -> bool:
    """Return whether the run is a fork of a turn. Any other run that only reads a session has `remember=False`."""
    return bool(spec.get_context_value("reads_session")) and not spec.get_context_value("forgets")


def _encode_result(result: ToolResult) -> dict[str, str]:
    return {**vars(result.request), "outcome": result.outcome, "result": result.history_content or result.content}


def _decode_turn(row: TurnRow) -> list[ConversationTurn]:
    """Return the turn's messages without thinking, whose signatures are valid only for their original prefix."""
    turns: list[ConversationTurn] = [json.loads(row.prompt)]
    for exchange in json.loads(row.calls):
        results = [
            ToolResult(ToolRequest(call["id"], call["name"], call["arguments"]), call["result"], call["outcome"])
            for call in exchange["calls"]
        ]
        turns += [Reply.from_parts(exchange["text"], [result.request for result in results]), results]
    return [*turns, Reply.from_parts(json.loads(row.answer))]
