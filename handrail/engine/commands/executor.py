"""Executes commands against the database, and notifies this process's listeners of the runs that they changed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Concatenate, NamedTuple

from handrail.alembic.schema import ensure_current
from handrail.core.errors import DatabaseUnavailable
from handrail.engine.commands.batches import changes_counts, update_batch_counts
from handrail.engine.commands.children import report_to_parents
from handrail.engine.commands.outbox import Outbox
from handrail.engine.commands.sessions import advance_session_turns
from handrail.engine.commands.transaction import SINGLE_STATEMENT_COMMANDS, Transaction
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store.runs import RunRow
from handrail.store.sql.database import Database
from handrail.store.sql.statements import Connection

log = logging.getLogger("handrail")

type Command[**P, T] = Callable[Concatenate[Transaction, P], T]


class CommandHook(NamedTuple):
    """Work that follows every command in the same transaction. Optimistic commits skip the hooks."""

    apply: Callable[[Transaction], None]
    applies_to: Callable[[RunRow, str], object]  # This is true if `apply` may act on that run's change to that state.


class CommandExecutor:
    def __init__(self, database_url: str) -> None:
        self.database = Database(database_url, prepare=ensure_current)
        self.clock = self.database.clock
        # Listeners are called on a database thread after each commit, so they must not block.
        self.listeners: list[Callable[[list[RunRow]], None]] = []
        # These are called last in each transaction that fails runs, so a retry cannot yet have changed their rows.
        self.failure_hooks: list[Callable[[Connection, list[RunRow]], None]] = []
        self.outbox = outbox = Outbox()
        self._hooks = (
            CommandHook(report_to_parents, lambda run, state: run.parent_pk and state in TERMINAL_STATES),
            CommandHook(advance_session_turns, lambda run, state: run.session and state in TERMINAL_STATES),
            CommandHook(update_batch_counts, lambda run, state: run.batch_pk and changes_counts(run.state, state)),
            CommandHook(
                outbox.store_notices, lambda _, state: state in TERMINAL_STATES and outbox.has_run_end_subscribers
            ),
        )
        self._last_warning_at = float("-inf")

    async def read[**P, T](
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.database.read(lambda db: query(db, *args, **kwargs))

    async def execute[**P, T](self, actor: str, command: Command[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.database.run_on_writer(lambda: self.execute_sync(actor, command, *args, **kwargs))

    def execute_sync[**P, T](self, actor: str, command: Command[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Execute `command` on the calling thread."""
        result, changed = self.database.write_now(
            lambda db: self.execute_on(db, actor, command, *args, **kwargs),
            is_one_statement=command in SINGLE_STATEMENT_COMMANDS,
        )
        self.notify_listeners(changed)
        return result

    def execute_on[**P, T](
        self, db: Connection, actor: str, command: Command[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[T, list[RunRow]]:
        """Execute in the open transaction of `db`. Also return the runs to pass to notify_listeners() after commit."""
        transaction = Transaction(db, self.clock.now(), actor)
        result = command(transaction, *args, **kwargs)
        if command not in SINGLE_STATEMENT_COMMANDS:
            for command_hook in self._hooks:
                command_hook.apply(transaction)
            transaction.flush_changes()
            for hook in self.failure_hooks:
                if failed := [run for run in transaction.changed.values() if run.state == State.FAILED]:
                    hook(db, failed)
        return result, [*transaction.created, *transaction.changed.values()]

    def has_hook_for(self, run: RunRow, state: str) -> bool:
        """Return whether any hook may act on the transition of `run` to `state`."""
        if state == State.FAILED and self.failure_hooks:
            return True
        return any(hook.applies_to(run, state) for hook in self._hooks)

    def notify_listeners(self, changed: list[RunRow]) -> None:
        if changed:
            for listener in tuple(self.listeners):
                listener(changed)

    async def retry_while_unavailable[T](
        self, operation: Callable[[], Awaitable[T]], while_: Callable[[], object] = lambda: True
    ) -> T:
        """Retry `operation` until the database is available. Workers use this, since they have no caller to fail."""
        while True:
            try:
                return await operation()
            except DatabaseUnavailable as error:
                if not while_():
                    raise
                if time.monotonic() - self._last_warning_at > 10:
                    self._last_warning_at = time.monotonic()
                    log.warning("%s; trying again.", error)
                await asyncio.sleep(0.25)
