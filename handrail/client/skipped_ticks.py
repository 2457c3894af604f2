"""The record of ticks for which a schedule started no run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from handrail.client.records import to_datetime
from handrail.core.errors import InvalidInput
from handrail.core.event_loop import make_sync
from handrail.core.text import check_name, format_value
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import schedules
from handrail.store.schedules import SkippedTicksRow

MAX_LIMIT = 100_000


@dataclass(frozen=True)
class SkippedTickRange:
    """Consecutive ticks of one schedule that were skipped together, for one reason."""

    schedule: str
    workflow: str
    tenant: str | None
    first_tick: datetime
    last_tick: datetime
    tick_count: int
    reason: str  # One of overlap, missed, edited and conflict.
    message: str
    run_id: str | None  # The run that was still open, or that already had the tick's id.
    recorded_at: datetime

    @classmethod
    def from_row(cls, row: SkippedTicksRow) -> Self:
        return cls(
            schedule=row.schedule,
            workflow=row.workflow,
            tenant=row.tenant or None,
            first_tick=to_datetime(row.first_tick),
            last_tick=to_datetime(row.last_tick),
            tick_count=row.tick_count,
            reason=row.reason,
            message=row.message,
            run_id=row.run_id,
            recorded_at=to_datetime(row.recorded_at),
        )


class SkippedTicks:
    """The log of skipped schedule ticks, available as `app.skipped_ticks`."""

    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor

    async def alist(self, schedule: str | None = None, *, limit: int = 100) -> list[SkippedTickRange]:
        """Return the newest `limit` records of the schedule named `schedule`, or of all schedules."""
        if schedule is not None:
            check_name("A schedule's name", schedule)
        if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
            raise InvalidInput(f"limit must be an integer from 1 to {MAX_LIMIT:,}, got {format_value(limit)}.")
        rows = await self._executor.read(schedules.list_skipped_ticks, schedule, limit)
        return [SkippedTickRange.from_row(row) for row in rows]

    list = make_sync(alist)
