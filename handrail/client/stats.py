"""Service levels, their targets, and tool health, computed from the stored runs."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from handrail.client.records import to_datetime
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput
from handrail.core.text import check_name, format_duration, format_value
from handrail.engine.commands.executor import CommandExecutor
from handrail.statemachine.states import TERMINAL_STATES, State, StepStatus
from handrail.store import settings, statistics
from handrail.store.sql.statements import Connection
from handrail.store.statistics import DAY, DIMENSIONS, StatisticsFilter, StepGroup

Targets = dict[str, float]


class ServiceLevelDefinition(NamedTuple):
    label: str
    unit: str  # One of seconds, share and dollars.
    more_is_better: bool = False

    def misses_target(self, value: float | None, target: float | None) -> bool:
        return value is not None and target is not None and (value < target if self.more_is_better else value > target)

    def format_value(self, value: float | None) -> str:
        if value is None:
            return "-"
        return (
            format_duration(value)
            if self.unit == "seconds"
            else f"{value:.1%}"
            if self.unit == "share"
            else f"${value:,.4f}"
        )

    def format_target(self, target: float | None) -> str:
        return (
            "" if target is None else f"{'at least' if self.more_is_better else 'at most'} {self.format_value(target)}"
        )


LEVELS = {
    "first_response": ServiceLevelDefinition("First response, p95", "seconds"),
    "completion_rate": ServiceLevelDefinition("Completion", "share", more_is_better=True),
    "hand_over_rate": ServiceLevelDefinition("Hand-overs", "share"),
    "approval_wait": ServiceLevelDefinition("Approval wait, p95", "seconds"),
    "cost_per_run": ServiceLevelDefinition("Cost per run", "dollars"),
    "accuracy": ServiceLevelDefinition("Rated accuracy", "share", more_is_better=True),
}


def get_targets(db: Connection, workflow: str | None) -> Targets:
    """Return the targets of `workflow`, which override the default targets."""
    return _read_targets(db, None) | (_read_targets(db, workflow) if workflow else {})


def update_targets(db: Connection, workflow: str | None, changes: Mapping[str, Any]) -> Targets:
    checked = {name: _validate_target(name, value) for name, value in changes.items()}
    stored = json.loads(settings.lock_setting(db, _get_settings_key(workflow), "{}"))
    merged = {name: value for name, value in {**stored, **checked}.items() if value is not None}
    settings.save_setting(db, _get_settings_key(workflow), json.dumps(merged), replace=True)
    return get_targets(db, workflow)


def _get_settings_key(workflow: str | None) -> str:
    return f"targets:{workflow or ''}"


def _read_targets(db: Connection, workflow: str | None) -> Targets:
    return dict(json.loads(settings.get_setting(db, _get_settings_key(workflow)) or "{}"))


def _validate_target(name: str, value: Any) -> float | None:
    if name not in LEVELS:
        raise InvalidInput(f'"{name}" is not a service level; choose from {", ".join(LEVELS)}.')
    unit = LEVELS[name].unit
    if value is None:
        return None
    if unit == "seconds":
        return parse_duration(value, name)
    if type(value) not in (int, float) or not 0 <= value <= (1 if unit == "share" else 1e12):
        expected = "a share from 0 to 1, such as 0.95" if unit == "share" else "a number of US dollars, such as 0.25"
        raise InvalidInput(f"{name} is {expected}; got {format_value(value)}.")
    return float(value)


_ERROR_CODE_PATTERN = re.compile(r'\{"code": ?"([^"]*)')


class CallGroup(NamedTuple):
    """A group of identical finished calls. `seconds` and `throttled` are per call."""

    group: StepGroup
    name: str  # The name of the tool, or of the model that responded.
    seconds: float
    throttled: float
    cached: bool
    fell_back: bool
    error_code: str | None


def iterate_call_groups(groups: Iterable[StepGroup]) -> Iterator[CallGroup]:
    for group in groups:
        metadata = json.loads(group.metadata) if group.metadata else {}
        # Steps that a fork copied are not new calls, and a call on another queue is counted in its child run.
        if metadata.get("inherited") or metadata.get("child"):
            continue
        throttled, code = metadata.get("throttled", 0.0), _ERROR_CODE_PATTERN.match(group.error or "")
        yield CallGroup(
            group=group,
            name=metadata.get("model", group.name),
            seconds=metadata.get("worked", max(group.seconds - throttled, 0.0)),
            throttled=throttled,
            cached=metadata.get("cached", False),
            fell_back="fallback" in metadata,
            error_code=(code[1] if code else "unknown") if group.status == StepStatus.FAILED else None,
        )


def get_percentile(counts: Counter[float], share: float) -> float | None:
    remaining = share * counts.total()
    for value in sorted(counts):
        if (remaining := remaining - counts[value]) <= 1e-9:
            return round(max(value, 0.0), 3)
    return None


# Tool health reads only this many of the latest runs, because there are many more steps than runs.
TOOL_HEALTH_RUNS = 5000


@dataclass(frozen=True)
class ServiceLevels:
    """The service levels of a group of runs. None means no data. Waits are in seconds, by default the p95."""

    key: str | None
    runs: int
    ended: int
    ratings: int
    first_response: float | None
    first_response_median: float | None
    completion_rate: float | None
    hand_over_rate: float | None
    approval_wait: float | None
    approval_wait_median: float | None
    cost_per_run: float | None
    accuracy: float | None
    targets: Targets
    missed: list[str] = field(init=False)

    def __post_init__(self) -> None:
        missed = [name for name in LEVELS if LEVELS[name].misses_target(getattr(self, name), self.targets.get(name))]
        object.__setattr__(self, "missed", missed)


@dataclass(frozen=True)
class ToolHealth:
    """The call counts, error rate and latency of one tool."""

    tool: str
    calls: int
    error_rate: float
    errors: dict[str, int]  # Counts by error code, most frequent first.
    rejected: int
    retries: int
    median: float | None
    p95: float | None
    throttled: float  # The total wait for rate limits and circuit breakers, in seconds.
    cache_hits: int
    fallbacks: int


@dataclass(frozen=True)
class Stats:
    """The result of `app.stats()`: service levels in total and by group, and the health of each tool."""

    since: datetime
    by: str
    total: ServiceLevels
    groups: list[ServiceLevels]
    tools: list[ToolHealth]


@dataclass
class _RunCounts:
    states: Counter[str] = field(default_factory=Counter)
    responses: Counter[float] = field(default_factory=Counter)
    waits: Counter[float] = field(default_factory=Counter)
    verdicts: Counter[str] = field(default_factory=Counter)
    hand_overs: int = 0
    priced: int = 0
    cost: float = 0.0

    def to_service_levels(self, key: str | None, targets: Targets) -> ServiceLevels:
        runs, ended, ratings = (
            self.states.total(),
            sum(self.states[state] for state in TERMINAL_STATES),
            self.verdicts.total(),
        )
        return ServiceLevels(
            key=key,
            runs=runs,
            ended=ended,
            ratings=ratings,
            first_response=get_percentile(self.responses, 0.95),
            first_response_median=get_percentile(self.responses, 0.5),
            completion_rate=_get_ratio(self.states[State.DONE], ended),
            hand_over_rate=_get_ratio(self.hand_overs, runs),
            approval_wait=get_percentile(self.waits, 0.95),
            approval_wait_median=get_percentile(self.waits, 0.5),
            cost_per_run=_get_ratio(self.cost, self.priced),
            accuracy=_get_ratio(self.verdicts["right"], ratings),
            targets=targets,
        )


def _get_ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None


async def compute_stats(
    executor: CommandExecutor,
    by: str,
    since: Duration,
    tenant: str | None,
    workflow: str | None,
    model: str | None,
    tools: bool,
) -> Stats:
    if by not in DIMENSIONS:
        raise InvalidInput(f"by must be one of {', '.join(DIMENSIONS)}, got {format_value(by)}.")
    for label, name in (("A tenant", tenant or None), ("A workflow's name", workflow), ("A model's name", model)):
        if name is not None:
            check_name(label, name)
    now = executor.clock.now()
    selection = StatisticsFilter(max(now - parse_duration(since, "since"), 0), tenant, workflow, model)
    runs, waits, hand_overs, verdicts, calls = await asyncio.gather(
        executor.read(statistics.aggregate_runs, selection, by),
        executor.read(statistics.aggregate_approvals, selection, by, now),
        executor.read(statistics.aggregate_hand_overs, selection, by),
        executor.read(statistics.aggregate_feedback, selection, by),
        executor.read(statistics.aggregate_latest_steps, selection, TOOL_HEALTH_RUNS if tools else 0),
    )
    total, groups = _RunCounts(), defaultdict[object, _RunCounts](_RunCounts)
    for key, state, responded_in, unpriced, count, cost in runs:
        for counts in (total, groups[key]):
            counts.states[state] += count
            if responded_in is not None:
                counts.responses[responded_in] += count
            if not unpriced:
                counts.priced, counts.cost = counts.priced + count, counts.cost + (cost or 0)
    for key, wait, count in waits:
        for counts in (total, groups[key]):
            counts.waits[float(wait)] += count
    for key, count in hand_overs:
        for counts in (total, groups[key]):
            counts.hand_overs += count
    for key, verdict, count in verdicts:
        for counts in (total, groups[key]):
            counts.verdicts[verdict] += count

    default_targets = await executor.read(get_targets, workflow)
    rows = [
        counts.to_service_levels(
            _format_group_key(by, key),
            await executor.read(get_targets, str(key)) if by == "workflow" else default_targets,
        )
        for key, counts in groups.items()
    ]
    rows.sort(key=lambda row: (0 if by == "day" else -row.runs, row.key or ""))
    overall, tool_health = total.to_service_levels(None, default_targets), _measure_tools(iterate_call_groups(calls))
    return Stats(since=to_datetime(selection.since), by=by, total=overall, groups=rows, tools=tool_health)


def _format_group_key(by: str, key: object) -> str | None:
    return None if key is None else f"{to_datetime(float(str(key)) * DAY):%Y-%m-%d}" if by == "day" else str(key)


def _measure_tools(calls: Iterable[CallGroup]) -> list[ToolHealth]:
    by_tool = defaultdict[str, list[CallGroup]](list)
    for call in calls:
        by_tool[call.name].append(call)
    return sorted((_measure_tool(*item) for item in by_tool.items()), key=lambda tool: (-tool.error_rate, tool.tool))


def _measure_tool(tool: str, calls: list[CallGroup]) -> ToolHealth:
    errors, durations, call_count = Counter[str](), Counter[float](), sum(call.group.size for call in calls)
    for call in calls:
        if call.error_code:
            errors[call.error_code] += call.group.size
        if call.group.attempts:
            durations[call.seconds] += call.group.size
    return ToolHealth(
        tool=tool,
        calls=call_count,
        error_rate=errors.total() / call_count,
        errors=dict(errors.most_common()),
        rejected=sum(call.group.size for call in calls if call.group.status == StepStatus.REJECTED),
        retries=sum(call.group.size * max(call.group.attempts - 1, 0) for call in calls),
        median=get_percentile(durations, 0.5),
        p95=get_percentile(durations, 0.95),
        throttled=round(sum(call.throttled * call.group.size for call in calls), 3),
        cache_hits=sum(call.group.size for call in calls if call.cached),
        fallbacks=sum(call.group.size for call in calls if call.fell_back),
    )
