"""Cron schedules. Each tick starts one run, however many workers poll. Times are seconds since the epoch."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from handrail.client.start import item_to_arguments
from handrail.client.workflow import Startable
from handrail.core.errors import DefinitionError
from handrail.core.text import check_name, format_iso_timestamp
from handrail.engine.commands import propagation
from handrail.engine.commands.start import StartRequest, start_if_new
from handrail.engine.commands.transaction import Transaction
from handrail.statemachine.states import TERMINAL_STATES
from handrail.store import runs, schedules, workers
from handrail.store.runs import RunRow
from handrail.store.schedules import ScheduleRow, SkippedTicksRow

MAX_TICKS_PER_POLL = 1000
# Ticks are whole seconds, so no tick lies this close before another.
HALF_SECOND = 0.5
# A tick that is polled more than this many seconds late counts as missed.
MAX_TICK_DELAY_SECONDS = 60.0
OVERLAP_POLL_SECONDS = 1.0
# An older build waits this long before it skips a tick, because the newer build's workers may be dead or stopping.
REPLACED_SECONDS, REPLACED_POLL_SECONDS = 45.0, 1.0
NO_INPUT: dict[str, Any] = {}

Overlap = Literal["skip", "wait", "allow", "replace"]
CatchUp = Literal["latest", "all", "none"]


@dataclass(frozen=True)
class CronTiming:
    cron: str
    zone: ZoneInfo

    @classmethod
    def from_text(cls, stored: str) -> Self:
        cron, _, zone_name = stored.rpartition(" ")
        return cls(cron, ZoneInfo(zone_name))

    def __str__(self) -> str:
        return f"{self.cron} {self.zone.key}"

    @property
    def has_fixed_times(self) -> bool:
        """Whether it names times of day, as "30 9 * * *" does, rather than an interval, as "0 * * * *" does."""
        minute, hour = self.cron.split()[-5:-3]
        return not (minute.startswith("*") or hour.startswith("*"))

    def iterate_ticks(self, after: float) -> Iterator[float]:
        return (tick.timestamp() for tick in CronSim(self.cron, datetime.fromtimestamp(after, self.zone)))

    def get_next_tick(self, after: float) -> float:
        return next(self.iterate_ticks(after), float("inf"))

    def list_ticks(self, after: float, until: float) -> list[float]:
        """Return at most MAX_TICKS_PER_POLL ticks. `until` is inclusive."""
        ticks = itertools.islice(self.iterate_ticks(after), MAX_TICKS_PER_POLL)
        return list(itertools.takewhile(lambda tick: tick <= until, ticks))

    def has_tick(self, tick: float) -> bool:
        return self.get_next_tick(tick - HALF_SECOND) == tick

    def format_local_time(self, tick: float) -> str:
        """Return the wall-clock time with no offset, in a format that sorts chronologically."""
        return f"{datetime.fromtimestamp(tick, self.zone):%Y-%m-%dT%H:%M:%S}"


@dataclass(slots=True)
class ScheduleDeployment:
    """One timing of a schedule that has live workers. During a deploy there are several, and only the newest fires."""

    timing: str
    worker_ids: list[str]
    cursor: float  # The ticks until this time were fired or skipped, or precede the deployment.


def register_deployment(transaction: Transaction, row: ScheduleRow, timing: str) -> list[ScheduleDeployment]:
    """Return the live deployments, oldest first. One has `timing`, and includes the transaction's worker."""
    live_ids = workers.list_registered_worker_ids(transaction.db)
    deployments = [ScheduleDeployment(**fields) for fields in json.loads(row.deployments)]
    for deployment in deployments:
        was_registered = transaction.actor in deployment.worker_ids
        deployment.worker_ids = [worker_id for worker_id in deployment.worker_ids if worker_id in live_ids]
        if deployment.timing == timing and (deployment.worker_ids or was_registered):
            deployment.worker_ids = sorted({*deployment.worker_ids, transaction.actor})
    deployments = [deployment for deployment in deployments if deployment.worker_ids]
    if all(deployment.timing != timing for deployment in deployments):
        cursor = row.last_tick if row.timing == timing else transaction.now
        deployments.append(ScheduleDeployment(timing, [transaction.actor], cursor))
    return deployments


def encode_deployments(deployments: list[ScheduleDeployment]) -> str:
    return json.dumps([asdict(deployment) for deployment in deployments])


class SkipCause(NamedTuple):
    reason: Literal["overlap", "missed", "edited", "conflict"]
    explanation: str
    run_id: str | None = None


class Schedule:
    def __init__(
        self,
        name: str,
        workflow: Startable[..., Any],
        cron: str,
        timezone: str,
        input: Any,
        overlap: Overlap | None,
        catch_up: CatchUp,
    ) -> None:
        self.name, self._startable, self._input = check_name("A schedule's name", name), workflow, input
        self._overlap, self._catch_up = overlap or ("wait" if catch_up == "all" else "skip"), catch_up
        for option, value, kind in (("overlap", self._overlap, Overlap), ("catch_up", catch_up, CatchUp)):
            if value not in get_args(kind):
                raise DefinitionError(f"The {option} of {name} is one of {', '.join(get_args(kind))}; got {value!r}.")
        if not isinstance(workflow, Startable):
            raise DefinitionError(f"The schedule {name} needs a workflow or an agent to start.")
        try:
            self._timing = CronTiming(cron, ZoneInfo(timezone))
        except ZoneInfoNotFoundError, ValueError, TypeError, OSError:
            raise DefinitionError(f'{name}: {timezone!r} is no time zone. Use a name such as "Europe/Oslo".') from None
        try:
            first = next(self._timing.iterate_ticks(datetime.now(UTC).timestamp()))
        except (CronSimError, StopIteration, AttributeError) as error:
            raise DefinitionError(f'The cron of {name} must look like "30 9 * * MON-FRI": {error}') from None
        spec = self._build_start(first).spec  # Invalid input raises here, not at the first tick.
        self._workflow, self._tenant = spec.workflow, spec.tenant

    def fire_due(self, transaction: Transaction) -> tuple[float, list[SkippedTicksRow]]:
        """Return when to poll again, and the records of the ticks that were skipped.

        All timings of a name share `row.last_tick`, which never decreases, so no edit can fire a tick twice.
        """
        timing = str(self._timing)
        row = schedules.lock_or_insert_schedule(transaction.db, ScheduleRow(self.name, timing, transaction.now))
        deployments = register_deployment(transaction, row, timing)
        own = next(deployment for deployment in deployments if deployment.timing == timing)
        if own is not deployments[-1]:
            self._skip_replaced_ticks(transaction, own, deployments[-1].timing, transaction.now - REPLACED_SECONDS)
            poll_at = max(self._timing.get_next_tick(own.cursor), transaction.now + REPLACED_POLL_SECONDS)
        elif row.timing == timing or self._replace_timing(transaction, row, deployments):
            poll_at = self._fire_ticks(transaction, row)
            own.cursor = row.last_tick
        else:
            poll_at = transaction.now
        row.deployments = encode_deployments(deployments)
        schedules.save_schedule(transaction.db, row)
        schedules.insert_skipped_ticks(transaction.db, transaction.skipped_ticks)
        return poll_at, transaction.skipped_ticks

    def _skip_replaced_ticks(
        self, transaction: Transaction, own: ScheduleDeployment, newer_timing: str, until: float
    ) -> None:
        """Record the ticks that this build would have fired, and that `newer_timing` does not have."""
        if ticks := self._timing.list_ticks(own.cursor, until):
            newer = CronTiming.from_text(newer_timing)
            cause = SkipCause("edited", f'a newer build has the timing "{newer_timing}"')
            self._record_skips(transaction, [(tick, cause) for tick in ticks if not newer.has_tick(tick)])
            own.cursor = ticks[-1]

    def _replace_timing(
        self, transaction: Transaction, row: ScheduleRow, deployments: list[ScheduleDeployment]
    ) -> bool:
        """Make this build's timing the stored one. Return False if the old one has more overdue ticks to record."""
        own, old, new = deployments[-1], CronTiming.from_text(row.timing), self._timing
        self._skip_replaced_ticks(transaction, own, row.timing, row.last_tick)
        if row.last_local_time is None and row.last_run_pk:  # The row was stored before revision 0002.
            row.last_local_time = old.format_local_time(row.last_tick)
        overdue_ticks = old.list_ticks(row.last_tick, transaction.now)
        is_complete = len(overdue_ticks) < MAX_TICKS_PER_POLL
        # The new timing starts at its deployment, or earlier while its ticks were also due under the old timing.
        start = own.cursor if is_complete else overdue_ticks[-1]
        for tick in reversed(overdue_ticks) if is_complete else ():
            if tick <= start < new.get_next_tick(tick) and new.has_tick(tick):
                start = tick - HALF_SECOND
        cause = SkipCause("edited", f'the timing changed from "{row.timing}" to "{own.timing}"')
        dropped_ticks = [tick for tick in overdue_ticks if tick <= start or not new.has_tick(tick)]
        self._record_skips(transaction, [(tick, cause) for tick in dropped_ticks])
        for deployment in deployments:
            if deployment.timing == row.timing and overdue_ticks:
                deployment.cursor = max(deployment.cursor, overdue_ticks[-1])
        row.last_tick = max(row.last_tick, start)
        if is_complete:
            row.timing = own.timing
        else:
            own.cursor = max(own.cursor, start)
        return is_complete

    def _fire_ticks(self, transaction: Transaction, row: ScheduleRow) -> float:
        """Return when to poll again."""
        now, skips = transaction.now, []
        poll_at = None
        for tick in self._timing.list_ticks(row.last_tick, now):
            cause = self._get_skip_cause(row, tick, now)
            if cause is None and (open_run := self._get_overlapping_run(transaction, row)):
                if self._overlap == "wait":
                    poll_at = now + OVERLAP_POLL_SECONDS
                    break
                if self._overlap == "skip":
                    explanation = f'run {open_run.id} is still {open_run.state}, and overlap is "skip"'
                    cause = SkipCause("overlap", explanation, open_run.id)
                else:
                    reason = f"Cancelled for the next run of the schedule {self.name}"
                    propagation.cancel_runs(transaction, [transaction.lock_run(open_run.pk)], reason)
            if cause := cause or self._start_run(transaction, row, tick):
                skips.append((tick, cause))
            row.last_tick = tick
        self._record_skips(transaction, skips)
        return poll_at or self._timing.get_next_tick(row.last_tick)

    def _get_skip_cause(self, row: ScheduleRow, tick: float, now: float) -> SkipCause | None:
        if self._catch_up != "all" and self._timing.get_next_tick(tick) <= now:
            return SkipCause("missed", f'a later tick was already due, and catch_up is "{self._catch_up}"')
        if self._catch_up == "none" and tick < now - MAX_TICK_DELAY_SECONDS:
            return SkipCause("missed", f'the delay exceeded {MAX_TICK_DELAY_SECONDS:g} s, and catch_up is "none"')
        if self._timing.has_fixed_times and self._timing.format_local_time(tick) <= (row.last_local_time or ""):
            return SkipCause("edited", f"it has already fired for the local time {row.last_local_time}")
        return None

    def _get_overlapping_run(self, transaction: Transaction, row: ScheduleRow) -> RunRow | None:
        if self._overlap == "allow" or not row.last_run_pk:
            return None
        rows = runs.list_runs(transaction.db, limit=1, pk=row.last_run_pk)
        return rows[0] if rows and rows[0].state not in TERMINAL_STATES else None

    def _start_run(self, transaction: Transaction, row: ScheduleRow, tick: float) -> SkipCause | None:
        start = self._build_start(tick)
        [result] = start_if_new(transaction, [start])
        if not isinstance(result, int):
            return SkipCause("conflict", f"a different run already has the id {start.spec.id}", start.spec.id)
        row.last_run_pk, row.last_local_time = result, self._timing.format_local_time(tick)
        return None

    def _record_skips(self, transaction: Transaction, skips: list[tuple[float, SkipCause]]) -> None:
        for cause, group in itertools.groupby(skips, key=lambda skip: skip[1]):
            ticks = [tick for tick, _ in group]
            subject = f"the tick at {format_iso_timestamp(ticks[0])}"
            if len(ticks) > 1:
                subject = (
                    f"{len(ticks):,} ticks from {format_iso_timestamp(ticks[0])} to {format_iso_timestamp(ticks[-1])}"
                )
            record = SkippedTicksRow(
                schedule=self.name,
                workflow=self._workflow,
                tenant=self._tenant,
                first_tick=ticks[0],
                last_tick=ticks[-1],
                tick_count=len(ticks),
                reason=cause.reason,
                message=f"The schedule {self.name} skipped {subject}: {cause.explanation}.",
                run_id=cause.run_id,
                recorded_at=transaction.now,
            )
            transaction.skipped_ticks.append(record)

    def _build_start(self, tick: float) -> StartRequest:
        input = self._input(datetime.fromtimestamp(tick, self._timing.zone)) if callable(self._input) else self._input
        id = f"{self.name}@{datetime.fromtimestamp(tick, UTC):%Y-%m-%dT%H:%M:%SZ}"
        start = self._startable.options(id=id)._build_start(*item_to_arguments(input))
        start.actor = f"schedule {self.name}"
        return start
