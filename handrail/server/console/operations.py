"""Pages that monitor the system: workers, queues, limits, notices, service levels and evaluations."""

import asyncio
from datetime import UTC, date, datetime
from typing import Any, Literal, NamedTuple

from fastapi import Request, Response

from handrail.calls.limits.state import LimitState
from handrail.client.records import to_datetime
from handrail.client.stats import LEVELS, TOOL_HEALTH_RUNS, Stats
from handrail.observability import evaluation_reports
from handrail.observability.evaluation_reports import HEADINGS
from handrail.server.api.routing import Caller
from handrail.server.console.pages import create_console_router, redirect_to, render_page
from handrail.server.context import get_server_context
from handrail.server.middleware import PathSegment, build_path
from handrail.store import deliveries, limits, listings
from handrail.store.workers import DEAD_AFTER_SECONDS

router = create_console_router()

MAX_ROWS, MAX_PENDING_COUNT, NOTICES_PER_PAGE = 100, 10_000, 50
MAX_REPORTS, MAX_CASES = 100, 200


@router.get("/system")
async def show_system(request: Request, access: Caller) -> Response:
    access.require_operator()
    context = get_server_context(request)
    executor, now = context.executor, context.executor.clock.now()
    workers = await executor.read(listings.list_worker_loads, MAX_ROWS)
    alive = [worker for worker in workers if worker.beat_at >= executor.clock.get_real_time() - DEAD_AFTER_SECONDS]
    backlogs = {
        backlog.queue: backlog
        for backlog in await executor.read(listings.list_queue_backlogs, MAX_ROWS, MAX_PENDING_COUNT)
    }
    queues = [
        {
            "name": name,
            "workers": sum(name in worker.queues for worker in alive),
            "pending": backlogs[name].pending if name in backlogs else 0,
            "since": to_datetime(backlogs[name].since or now) if name in backlogs else None,
        }
        for name in sorted({*backlogs, *(name for worker in alive for name in worker.queues)})
    ]
    limit_rows = await executor.read(limits.list_limits, MAX_ROWS)
    stored = [(LimitState.decode(encoded), waiting) for _, encoded, waiting in limit_rows if encoded]
    return render_page(
        request,
        "system.html",
        workers=workers,
        alive=alive,
        queues=queues,
        max_pending_count=MAX_PENDING_COUNT,
        limits=[
            _describe_limit(state, waiting, now)
            for state, waiting in stored
            if state.rules.issues_permits or state.held_until > now
        ],
        breakers=[_describe_breaker(state, waiting, now) for state, waiting in stored if state.breaker.failures],
        flower=context.flower_url,
    )


@router.get("/notices")
async def list_notices(request: Request, access: Caller, status: str = "", cursor: str | None = None) -> Response:
    page = await access.deliveries.apage(status=status or None, limit=NOTICES_PER_PAGE, cursor=cursor)
    subscribers = await get_server_context(request).executor.read(deliveries.get_subscriptions)
    return render_page(request, "notices.html", page=page, selected_status=status or None, subscribers=subscribers)


@router.post("/notices/{id}/redeliver")
async def redeliver_notice(request: Request, access: Caller, id: PathSegment) -> Response:
    delivery = await access.deliveries.aredeliver(id, by=access.principal)
    return redirect_to(request, build_path(request, "notices"), f"Queued for {delivery.subscriber}.")


def _describe_limit(state: LimitState, waiting: int, now: float) -> dict[str, Any]:
    rules = state.rules
    terms = [window.text for window in rules.windows]
    if rules.concurrency is not None:
        terms.append(f"{sum(state.slots.values())} of {rules.concurrency} at once")
    if state.budget is not None:
        terms.append(f"${state.spent:.2f} of ${state.budget:.2f} spent")
    held_until = to_datetime(state.held_until) if state.held_until > now else None
    return {"name": rules.name, "terms": terms, "waiting": waiting, "held_until": held_until}


def _describe_breaker(state: LimitState, waiting: int, now: float) -> dict[str, Any]:
    circuit = state.breaker
    probe_at = to_datetime(circuit.open_until) if circuit.open_until and circuit.open_until > now else None
    fields = {"failures": circuit.failures, "is_open": circuit.open_until is not None, "probe_at": probe_at}
    return {"name": state.rules.name, "waiting": waiting, **fields}


class ChartColumn(NamedTuple):
    """One day's bar. `x` and `height` are percentages of the chart's size."""

    x: float
    height: float
    title: str
    missed: bool


class Chart(NamedTuple):
    columns: list[ChartColumn]
    width: float
    target: float | None  # The height of the target line.
    top: str


@router.get("/stats")
async def show_stats(
    request: Request,
    access: Caller,
    by: Literal["workflow", "model", "day"] = "workflow",
    since: Literal["1d", "7d", "30d", "90d"] = "30d",
    workflow: str = "",
) -> Response:
    stats, daily = await asyncio.gather(
        access.get_stats(by, None, since=since, workflow=workflow or None),
        access.get_stats("day", None, since=since, workflow=workflow or None, tools=False),
    )
    workflows = sorted({startable.name for startable in await access.list_workflows()} | {workflow} - {""})
    filters = {"by": by, "since": since, "workflow": workflow}
    variables = {"stats": stats, "levels": LEVELS, "tool_runs": TOOL_HEALTH_RUNS, "workflows": workflows}
    charts = {name: _build_chart(daily, name) for name in LEVELS}
    return render_page(request, "stats.html", charts=charts, filters=filters, **variables)


@router.get("/evaluations")
async def list_evaluations(request: Request, access: Caller) -> Response:
    access.require_operator()  # An evaluation set may contain runs of any tenant.
    reports = await evaluation_reports.list_reports(get_server_context(request).executor, MAX_REPORTS)
    return render_page(request, "evaluations.html", reports=reports)


@router.get("/evaluations/{id}")
async def show_evaluation(request: Request, access: Caller, id: PathSegment) -> Response:
    access.require_operator()
    report = await evaluation_reports.get_report(get_server_context(request).executor, id)
    return render_page(request, "evaluation.html", report=report, headings=HEADINGS, max_cases=MAX_CASES)


def _build_chart(daily: Stats, name: str) -> Chart:
    level, target, first_day = LEVELS[name], daily.total.targets.get(name), daily.since.date()
    days = [(date.fromisoformat(row.key or ""), getattr(row, name), row) for row in daily.groups]
    last_day = max([datetime.now(UTC).date(), *(day for day, _, _ in days)])
    day_width = 100 / (max((last_day - first_day).days, 0) + 1)
    highest = max([target or 0, *(value or 0 for _, value, _ in days)])
    top = 1 if level.unit == "share" and level.more_is_better else highest or 1
    columns = [
        ChartColumn(
            x=((day - first_day).days + 0.1) * day_width,
            height=max(value / top * 96, 1),
            title=f"{day}: {level.format_value(value)}, {row.runs:,} runs",
            missed=name in row.missed,
        )
        for day, value, row in days
        if value is not None
    ]
    return Chart(columns, day_width * 0.8, None if target is None else target / top * 96, level.format_value(top))
