"""The handle on a stored batch, and the submission of its items."""

import asyncio
import contextlib
import itertools
import json
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO

from handrail.batch_files.rows import InputRow
from handrail.client import diagnostics
from handrail.client.context import ClientContext, WaitTarget, resolve_actor
from handrail.client.records import Usage, parse_optional_json, to_datetime
from handrail.client.start import StartOptions, build_start, item_to_arguments
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput
from handrail.core.event_loop import make_sync, run_sync
from handrail.core.principal import Principal
from handrail.core.text import format_value
from handrail.core.values.codec import ANY_CODEC
from handrail.core.values.signature import Contract
from handrail.core.values.size import ValueScan
from handrail.engine.commands import batches as commands
from handrail.engine.commands.batches import BatchLimits
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import batches, run_relations, runs
from handrail.store.batches import BatchItemRow, BatchRow, ItemResultRow
from handrail.store.sql.statements import Connection

log = logging.getLogger("handrail")

RESULTS_PER_READ = 2000
CHUNK_ITEMS, CHUNK_CHARS = 5000, 4 * 2**20
MAX_ITEMS, MAX_ID_CHARS = 100_000_000, 180
_UNFINISHED_SUBMIT = "Its submit has not reached the end. If that was interrupted, repeat it with the same id."


@dataclass(frozen=True)
class BatchProgress:
    """A snapshot of a batch's state, item counts, usage and limits."""

    id: str
    workflow: str
    tenant: str | None
    state: State  # One of running, paused, done and cancelled.
    reason: str | None
    total: int
    counts: dict[str, int]  # Items by state. Unstarted items count as pending, and invalid items as failed.
    usage: Usage
    rate: float | None  # Items finished per second while the batch was running.
    seconds_left: float | None
    concurrency: int | None
    max_cost: float | None
    max_failure_rate: float | None
    created_at: datetime

    @property
    def done(self) -> int:
        """The number of items that succeeded."""
        return self.counts.get(State.DONE, 0)

    @property
    def failed(self) -> int:
        """The number of items that failed or were invalid."""
        return self.counts.get(State.FAILED, 0)

    @property
    def ended(self) -> int:
        """The number of items in a terminal state."""
        return sum(self.counts.get(state, 0) for state in TERMINAL_STATES)

    @classmethod
    def from_database(cls, db: Connection, pk: int, now: float) -> BatchProgress:
        row, counts = batches.get_batch(db, pk), run_relations.count_open_runs_in_batch(db, pk)
        counts |= {State.DONE: row.done, State.FAILED: row.failed + row.invalid, State.CANCELLED: row.cancelled}
        # The two reads are not one snapshot, so the unstarted items absorb any difference from the total.
        unstarted_state = State.CANCELLED if row.state == State.CANCELLED else State.PENDING
        counts[unstarted_state] = max(counts.get(unstarted_state, 0) + row.total - sum(counts.values()), 0)
        is_running, finished_count = row.state == State.RUNNING, row.done + row.failed + row.cancelled
        elapsed = row.worked + (now - row.running_since if is_running else 0)
        rate = finished_count / elapsed if finished_count and elapsed > 0 else None
        return cls(
            id=row.id,
            workflow=row.workflow,
            tenant=row.tenant or None,
            state=State(row.state),
            reason=row.reason or (None if row.loaded or not is_running else _UNFINISHED_SUBMIT),
            total=row.total,
            counts={str(state): counts[state] for state in State if counts.get(state)},
            usage=Usage(row.model_calls, row.input_tokens, row.output_tokens, row.cost),
            rate=rate,
            seconds_left=(row.total - row.invalid - finished_count) / rate if rate and is_running else None,
            concurrency=row.concurrency,
            max_cost=row.max_cost,
            max_failure_rate=row.max_failure_rate,
            created_at=to_datetime(row.created_at),
        )


@dataclass(frozen=True)
class BatchResult[R]:
    """The current state and result of one item of a batch."""

    input: Any  # The item as it was submitted. For a file, the whole row.
    run_id: str | None  # None if the item has not started or is invalid.
    state: State
    output: R | None
    error: str | None
    line: int | None


def validate_batch_limits(limits: BatchLimits) -> BatchLimits:
    def is_in_range(value: object, minimum: float, maximum: float) -> bool:
        return value is None or (type(value) in (int, float) and minimum <= value <= maximum)  # type: ignore[operator]

    if not (is_in_range(limits.concurrency, 1, 2**30) and isinstance(limits.concurrency, int | None)):
        raise InvalidInput(f"concurrency must be a positive integer, got {format_value(limits.concurrency)}.")
    if not is_in_range(limits.max_cost, 0, 1e12):
        raise InvalidInput(
            f"max_cost must be a number of US dollars, such as 25.0, got {format_value(limits.max_cost)}."
        )
    if not is_in_range(limits.max_failure_rate, 0, 1):
        raise InvalidInput(
            f"max_failure_rate must be a number from 0 to 1, got {format_value(limits.max_failure_rate)}."
        )
    return limits


class Batch[R]:
    """A handle on a stored batch. Every member except `id`, `workflow` and `tenant` reads the database."""

    def __init__(self, context: ClientContext, row: BatchRow) -> None:
        self._context, self._executor, self._pk = context, context.executor, row.pk
        self.id, self.workflow, self.tenant = row.id, row.workflow, row.tenant or None

    def __repr__(self) -> str:
        return f"<Batch {self.id} of {self.workflow}>"

    @property
    def state(self) -> State:
        """The current state."""
        return self.progress().state

    @property
    def usage(self) -> Usage:
        return self.progress().usage

    async def ausage(self) -> Usage:
        """Return the model usage of all of the batch's runs."""
        return (await self.aprogress()).usage

    async def aprogress(self) -> BatchProgress:
        """Return the current state, item counts and estimated remaining time."""
        return await self._executor.read(BatchProgress.from_database, self._pk, self._executor.clock.now())

    async def await_(self, timeout: Duration | None = None) -> State:
        """Wait until the batch finishes or pauses, or until `timeout`, and return its state.

        The state is "waiting_for_approval" if no run can proceed without a person's decision.
        """
        target = WaitTarget(self._pk, is_batch=True)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if timeout is None else parse_duration(timeout, "timeout")):
                return await self._context.wait_and_execute(self.workflow, target, self._wait_until_stopped)
        return (await self.aprogress()).state

    async def aresults(self, *, start: int = 0) -> AsyncIterator[BatchResult[R]]:
        """Yield the current result of each item from the index `start`, in input order, without waiting."""
        while page := await self._read_bounded_page(start):
            start += len(page)
            for result in page:
                yield result

    def results(self, *, start: int = 0) -> Iterator[BatchResult[R]]:
        while page := run_sync(self._read_bounded_page(start)):
            start += len(page)
            yield from page

    async def _read_bounded_page(self, start: int) -> list[BatchResult[R]]:
        """Return up to PAGE results, and fewer if they are large."""
        find_stop = partial(batches.find_read_stop, with_outcomes=True)
        stop = await self._executor.read(find_stop, self._pk, start, start + RESULTS_PER_READ)
        return await self.apage(start, stop - start)

    async def apage(self, start: int, count: int) -> list[BatchResult[R]]:
        """Return the current results of `count` items from the index `start`."""
        batch = await self._executor.read(batches.get_batch, self._pk)
        unstarted = State.CANCELLED if batch.state == State.CANCELLED else State.PENDING
        rows = await self._executor.read(batches.list_item_results, self._pk, start, min(start + count, batch.total))
        return [self._build_result(item, outcome, unstarted) for item, outcome in rows]

    def export(self, stream: BinaryIO, format: str = "csv") -> int:
        """Write the input columns, state, output and error as "csv" or "jsonl". Returns the number of rows."""
        from pydantic_core import to_jsonable_python

        from handrail.batch_files.writer import ExportRow, write_results

        def iterate_rows() -> Iterator[ExportRow]:
            for result in self.results():
                source = result.input if isinstance(result.input, dict) else {"input": result.input}
                yield ExportRow(
                    source, result.run_id or "", result.state, to_jsonable_python(result.output), result.error
                )

        return write_results(stream, format, iterate_rows)

    async def apause(self, *, by: Principal | str | None = None) -> None:
        """Pause the batch. Calls in flight finish and are recorded, and no write starts after this returns."""
        await self._executor.execute(resolve_actor(by).id, commands.pause_batch, self._pk, resolve_actor(by))
        await self._sweep_runs(by)

    async def aresume(
        self,
        *,
        max_cost: float | None = None,
        max_failure_rate: float | None = None,
        concurrency: int | None = None,
        by: Principal | str | None = None,
    ) -> None:
        """Resume a paused batch. A limit that is not None replaces the stored one."""
        limits = validate_batch_limits(BatchLimits(concurrency, max_cost, max_failure_rate))
        await self._executor.execute(resolve_actor(by).id, commands.resume_batch, self._pk, resolve_actor(by), limits)
        await self._sweep_runs(by)

    async def acancel(self, *, by: Principal | str | None = None) -> None:
        """Cancel the batch, its open runs and its unstarted items."""
        await self._executor.execute(resolve_actor(by).id, commands.cancel_batch, self._pk, resolve_actor(by))
        await self._sweep_runs(by)

    async def aretry_failed(self, *, by: Principal | str | None = None) -> int:
        """Retry each failed run from the step that failed, and return the number of those runs."""
        return await self._executor.execute(resolve_actor(by).id, commands.retry_failed, self._pk, resolve_actor(by))

    async def _sweep_runs(self, by: Principal | str | None) -> None:
        """Apply the batch's state to its runs. If this process dies first, a worker completes the sweep."""
        while await self._executor.execute(resolve_actor(by).id, commands.sweep_batch_runs, self._pk):
            pass

    async def _wait_until_stopped(self, is_local: bool, _: bool) -> State:
        started_at, logged_warning, checked_at = time.monotonic(), None, 0.0
        while True:
            row = await self._executor.retry_while_unavailable(lambda: self._executor.read(batches.get_batch, self._pk))
            if row.state != State.RUNNING and not row.sweep:
                return State(row.state)
            is_idle = row.state == State.RUNNING and row.loaded and row.open and not row.active
            if is_idle and await self._executor.read(run_relations.is_batch_waiting_for_people, self._pk):
                return State.WAITING_FOR_APPROVAL
            elapsed = time.monotonic() - started_at
            if elapsed > checked_at + 1:
                checked_at, warning = elapsed, await self._describe_blocker(row, is_local)
                if warning and warning != logged_warning:
                    logged_warning = warning
                    log.warning("Batch %s cannot progress. %s", self.id, warning)
            await asyncio.sleep(min(max(elapsed / 50, 0.002), 0.25))

    async def _describe_blocker(self, row: BatchRow, is_local: bool) -> str | None:
        if not (row.loaded or row.open):
            return _UNFINISHED_SUBMIT
        pending = (
            []
            if is_local
            else await self._executor.read(run_relations.list_runs_in_batch, self._pk, [State.PENDING], 1)
        )
        return (
            await diagnostics.describe_missing_worker(
                self._executor, await self._executor.read(runs.get_run, pending[0])
            )
            if pending
            else None
        )

    def _build_result(self, item: BatchItemRow, outcome: ItemResultRow | None, unstarted: State) -> BatchResult[R]:
        submitted = parse_optional_json(item.source or item.input)
        if outcome is None:
            state = State.FAILED if item.problem else unstarted
            return BatchResult(submitted, run_id=None, state=state, output=None, error=item.problem, line=item.line)
        output = self._context.decode_result(self.workflow, outcome.output) if outcome.state == State.DONE else None
        error = json.loads(outcome.error or "")["message"] if outcome.state == State.FAILED else None
        return BatchResult(submitted, outcome.run_id, State(outcome.state), output, error, item.line)

    page = make_sync(apage)
    progress = make_sync(aprogress)
    wait = make_sync(await_)
    pause = make_sync(apause)
    resume = make_sync(aresume)
    cancel = make_sync(acancel)
    retry_failed = make_sync(aretry_failed)


class BatchSubmission:
    """Stores a batch's items in chunks, so that memory use is bounded and an interrupted submission can resume."""

    def __init__(
        self, context: ClientContext, workflow: str, contract: Contract, options: StartOptions, limits: BatchLimits
    ) -> None:
        if options.get("transaction") is not None:
            raise InvalidInput("A batch is stored in many transactions, so it cannot join yours.")
        self._context, self._contract, self._limits = context, contract, validate_batch_limits(limits)
        self._template = build_start(workflow, "", "", options)
        if len(self._template.spec.id) > MAX_ID_CHARS:
            raise InvalidInput(f"A batch's id has at most {MAX_ID_CHARS} characters, since its runs' ids extend it.")
        self._item_numbers = itertools.count()
        self._chunk: list[BatchItemRow] = []
        self._chunk_chars = 0

    def iterate_chunks(self, items: Iterable[Any]) -> Iterator[list[BatchItemRow]]:
        """Yield every chunk except the last, which `store_last_chunk()` stores."""
        if isinstance(items, str | bytes | dict):
            raise InvalidInput(f"A batch takes a list or stream of items, not one {type(items).__name__}.")
        for item in items:
            if full_chunk := self._add_item(item):
                yield full_chunk

    async def aiterate_chunks(self, items: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[list[BatchItemRow]]:
        if isinstance(items, AsyncIterable):
            async for item in items:
                if full_chunk := self._add_item(item):
                    yield full_chunk
        else:
            for chunk in self.iterate_chunks(items):
                yield chunk

    async def store_chunk(self, chunk: list[BatchItemRow], *, last: bool = False) -> Batch[Any]:
        template = self._template
        row = await self._context.executor.execute(
            template.actor, commands.submit_items, template, self._limits, chunk, last=last
        )
        return Batch(self._context, row)

    async def store_last_chunk(self) -> Batch[Any]:
        return await self.store_chunk(self._chunk, last=True)

    def _add_item(self, value: object) -> list[BatchItemRow] | None:
        full_chunk = None
        if len(self._chunk) >= CHUNK_ITEMS or self._chunk_chars >= CHUNK_CHARS:
            full_chunk, self._chunk, self._chunk_chars = self._chunk, [], 0
        item = self._build_item(next(self._item_numbers), value)
        self._chunk.append(item)
        self._chunk_chars += len(item.input or "") + len(item.source or "")
        return full_chunk

    def _build_item(self, number: int, value: object) -> BatchItemRow:
        """Validate one item. An invalid item is stored with its error, and fails no other item."""
        if number >= MAX_ITEMS:
            raise InvalidInput(f"A batch has at most {MAX_ITEMS:,} items.")
        row = value if isinstance(value, InputRow) else None
        line, source = (row.line, _dump_or_null(row.source)) if row else (None, None)
        if row and row.problem:
            return BatchItemRow(number, line, source, None, row.problem)
        try:
            if not row:
                value = ValueScan(value).value  # An iterator is consumed once, for both the input and the source.
            arguments = row.arguments if row else self._contract.bind_arguments(*item_to_arguments(value))
            input = self._contract.arguments.encode(arguments)
        except InvalidInput as error:
            location = f"Line {line}" if row else f"Item {number + 1}"
            return BatchItemRow(number, line, source or _dump_or_null(value), None, f"{location}: {error}")
        source = source or _dump_or_null(value)
        return BatchItemRow(number, line, None if source == input else source, input, None)


def _dump_or_null(value: object) -> str:
    try:
        return ANY_CODEC.dump_for_display(value)
    except InvalidInput:
        return "null"
