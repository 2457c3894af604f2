"""Polls a run's events, for `run.stream()` and for the server-sent events of the HTTP API and the console."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from handrail.client.records import Event, Step, parse_optional_json, to_datetime
from handrail.core.batcher import Batcher
from handrail.core.errors import InvalidInput, NotFound
from handrail.core.text import format_value
from handrail.engine.commands.executor import CommandExecutor
from handrail.statemachine.states import TERMINAL_STATES
from handrail.store import events, listings, runs
from handrail.store.events import STREAM_KIND_PREFIX, EventRow
from handrail.store.listings import RunProgressMarker

ROWS_PER_READ = 200
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.02, 0.25
MAX_ID = 2**63 - 1


@dataclass(frozen=True)
class StreamEvent:
    """One event of `run.stream()`: an agent's text or tool call, a request, or a state transition."""

    id: int  # Increases within a run. Pass it as `after` to resume the stream.
    type: str
    at: datetime
    data: dict[str, Any]

    @property
    def text(self) -> str:
        """The text of a "text" event, and "" for any other type."""
        return str(self.data["text"]) if self.type == "text" else ""

    @classmethod
    def from_row(cls, id: int, row: EventRow) -> StreamEvent:
        data = parse_optional_json(row.detail) or {}
        if row.state:
            return cls(id, "state", to_datetime(row.at), {"state": row.state, **data})
        if not row.kind.startswith(STREAM_KIND_PREFIX):
            data["actor"] = row.actor
        return cls(id, row.kind.removeprefix(STREAM_KIND_PREFIX), to_datetime(row.at), data)


class FeedCursor(NamedTuple):
    """The last event id and the last step position that a reader has received. Its text form is the SSE id."""

    event: int = 0
    position: int = 0

    @classmethod
    def from_text(cls, text: str | None) -> FeedCursor:
        if text and not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,9})?", text):
            raise InvalidInput(
                f"{format_value(text)} is not the id of an event. Send the last `id` that the stream gave."
            )
        return cls(*map(int, text.split("-"))) if text else cls()

    def __str__(self) -> str:
        return f"{self.event}-{self.position}"

    def is_behind(self, mark: RunProgressMarker, include_steps: bool = True) -> bool:
        return self.event < mark.event or (include_steps and self.position < mark.position)


class FeedItem(NamedTuple):
    cursor: FeedCursor
    name: str  # The name and the data of the server-sent event.
    data: object
    event: StreamEvent | None = None  # None for a step.


class EventReader:
    """Readers that poll at the same time share one query for the progress of their runs."""

    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        self._marks: Batcher[int, RunProgressMarker | None] = Batcher(
            lambda pks: executor.read(listings.get_progress_markers, pks)
        )

    async def is_exhausted(self, pk: int, cursor: FeedCursor) -> bool:
        mark = await self._marks.submit_item(pk, 0)
        return mark is None or (mark.state in TERMINAL_STATES and not cursor.is_behind(mark))

    async def poll_items(
        self, pk: int, cursor: FeedCursor, sleep: Callable[[bool], Awaitable[object]] | None, *, include_steps: bool
    ) -> AsyncIterator[list[FeedItem]]:
        """Yield each poll's new items until the run finishes. With `sleep=None`, stop at the latest stored item."""
        text_offsets: dict[int, int] = {}
        # The state is read before the items, so no item of a finished run is missed.
        while mark := await self._marks.submit_item(pk, 0):
            items = await self._read_items(pk, cursor, include_steps) if cursor.is_behind(mark, include_steps) else []
            cursor = items[-1].cursor if items else cursor
            yield [item for item in items if not (item.event and _is_repeated(item.event, text_offsets))]
            if not (items and cursor.is_behind(mark, include_steps)):
                if mark.state in TERMINAL_STATES or sleep is None:
                    return
                await sleep(bool(items))
        raise NotFound(runs.RUN_NOT_STORED_MESSAGE)

    async def stream_events(
        self, pk: int, after: int, wait_until_finished: Callable[[], Coroutine[Any, Any, object]] | None
    ) -> AsyncIterator[StreamEvent]:
        """Yield the events after the id `after`. `wait_until_finished` also executes the run if this process can."""
        if type(after) is not int or not 0 <= after <= MAX_ID:
            raise InvalidInput(
                f"after is the id of the last event that you have seen, or 0; got {format_value(after)}."
            )
        waiter: asyncio.Task[object] | None = None
        interval = MIN_POLL_SECONDS

        async def sleep_until_next_poll(had_items: bool) -> None:
            nonlocal waiter, interval
            if waiter and waiter.done():
                waiter.result()
            if waiter is None or waiter.done():
                assert wait_until_finished
                waiter = asyncio.create_task(wait_until_finished())
            interval = MIN_POLL_SECONDS if had_items else min(interval * 1.2, MAX_POLL_SECONDS)
            await asyncio.wait([waiter], timeout=interval)

        sleep = sleep_until_next_poll if wait_until_finished else None
        try:
            async for items in self.poll_items(pk, FeedCursor(after), sleep, include_steps=False):
                for event in filter(None, (item.event for item in items)):
                    yield event
        finally:
            if waiter:
                waiter.cancel()

    async def _read_items(self, pk: int, cursor: FeedCursor, include_steps: bool) -> list[FeedItem]:
        # Events are read first, so that all steps are visible if the events include a terminal state.
        rows, steps = await self._executor.read(events.list_events_after, pk, cursor.event, ROWS_PER_READ), []
        if include_steps:
            step_rows = await self._executor.read(listings.list_outcomes_after, pk, cursor.position, ROWS_PER_READ)
            steps = [Step.from_row(row) for row in step_rows]
        more_events, more_steps, items = len(rows) == ROWS_PER_READ, len(steps) == ROWS_PER_READ, []
        while (rows or steps) and (rows or not more_events) and (steps or not more_steps):
            if steps and (not rows or _precedes_event(steps[0], rows[0][1])):
                cursor = cursor._replace(position=steps[0].position or 0)
                items.append(FeedItem(cursor, "step", steps.pop(0)))
                continue
            id, row = rows.pop(0)
            # A retry renumbers the step positions, so the steps are sent again from the first.
            cursor, event = FeedCursor(id, 0 if row.kind == "retry" else cursor.position), StreamEvent.from_row(id, row)
            data = event.data if row.kind.startswith(STREAM_KIND_PREFIX) else Event.from_row(id, row)
            items.append(FeedItem(cursor, event.type, data, event))
            if row.kind == "retry":
                break
        return items


def _precedes_event(step: Step, event: EventRow) -> bool:
    return event.state in TERMINAL_STATES or step.finished_at is None or step.finished_at <= to_datetime(event.at)


def _is_repeated(event: StreamEvent, offsets: dict[int, int]) -> bool:
    """Detect duplicate text, which a worker stores when it resends a commit whose response was lost."""
    if event.type == "reset":
        offsets.pop(event.data["step"], None)
    if event.type != "text":
        return False
    step, offset = event.data["step"], event.data["offset"]
    repeated: bool = offset <= offsets.get(step, -1)
    offsets[step] = max(offset, offsets.get(step, -1))
    return repeated
