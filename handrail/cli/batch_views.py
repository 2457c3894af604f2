"""Renders batches on a terminal."""

import itertools
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from handrail import Batch, BatchProgress, State
from handrail.agents.step_display import format_usage
from handrail.cli.terminal import EXIT_CODES_BY_STATE, EXIT_FAILURE, EXIT_SUCCESS, print_json, print_table, print_text
from handrail.cli.views import format_status, print_fields
from handrail.core.text import format_age, format_duration, to_single_line

MAX_SCANNED_ITEMS, MAX_SHOWN_ERRORS = 2000, 3


def report_batch(batch: Batch[Any], as_json: bool, *, wait: bool, file_row_count: int | None) -> int:
    """Print a batch's status and return the exit code. With `file_row_count`, extrapolate from a --limit trial."""
    state = _wait_with_progress_bar(batch) if wait else None
    progress = batch.progress()
    projection = None if file_row_count is None else _extrapolate_usage(progress, file_row_count)
    if as_json:
        print_json({**vars(progress), **({"projection": projection} if projection else {})})
    else:
        _print_details(batch, progress, state)
        if projection:
            cost = "an unknown cost" if projection["cost"] is None else f"${projection['cost']:,.2f}"
            rest = f"{projection['tokens']:,} tokens, and {format_duration(projection['seconds'])} at the trial's pace"
            print_text(f"\nAll {file_row_count:,} rows: about {cost} for models, {rest}.", "bold")
            print_text(f"To go on without repeating these, submit again with --id {batch.id} and no --limit.")
    if state is None:
        return EXIT_SUCCESS
    return EXIT_CODES_BY_STATE.get(state, EXIT_FAILURE if progress.failed else EXIT_SUCCESS)


def print_batches(batches: Sequence[BatchProgress]) -> None:
    if not batches:
        return print_text("No batches.")
    rows: list[list[str | Text]] = [
        [batch.id, batch.workflow, format_status(batch.state), format_age(batch.created_at), _format_counts(batch)]
        for batch in batches
    ]
    return print_table(["ID", "WORKFLOW", "STATE", "STARTED", "ITEMS"], rows)


def _wait_with_progress_bar(batch: Batch[Any]) -> State:
    console = Console(stderr=True)
    if not console.is_terminal:
        return batch.wait()
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("")
        while (state := batch.wait(1.5)) == State.RUNNING:
            progress = batch.progress()
            description = f"{progress.failed:,} failed  {_format_rate(progress)}"
            bar.update(task, total=progress.total, completed=progress.ended, description=description)
    return state


def _print_details(batch: Batch[Any], progress: BatchProgress, state: State | None) -> None:
    hint = "Its open runs need a person. Run: handrail approvals" if state == State.WAITING_FOR_APPROVAL else None
    fields: dict[str, str | Text | None] = {
        "Batch": progress.id,
        "Workflow": progress.workflow,
        "State": format_status(progress.state),
        "Why": progress.reason or hint,
        "Items": _format_counts(progress),
        "Usage": format_usage(progress.usage) if progress.usage.model_calls else None,
        "Max cost": None if progress.max_cost is None else f"${progress.max_cost:g}",
        "Pace": _format_rate(progress),
    }
    print_fields(fields)
    failed_items = (item for item in (batch.page(0, MAX_SCANNED_ITEMS) if progress.failed else ()) if item.error)
    for item in itertools.islice(failed_items, MAX_SHOWN_ERRORS):
        location = f"Line {item.line}, run {item.run_id}: " if item.line and item.run_id else ""
        print_text(location + to_single_line(item.error or "", 200), "red")


def _format_counts(progress: BatchProgress) -> str:
    return f"{progress.total:,}: " + ", ".join(f"{count:,} {state}" for state, count in progress.counts.items())


def _format_rate(progress: BatchProgress) -> str:
    rate = "" if progress.rate is None else f"{progress.rate:,.{0 if progress.rate >= 100 else 2}f} items/s"
    return rate + (f", about {format_duration(progress.seconds_left)} left" if progress.seconds_left else "")


def _extrapolate_usage(trial: BatchProgress, row_count: int) -> dict[str, Any] | None:
    if not (trial.rate and trial.ended):
        return None
    scale, cost = row_count / trial.ended, trial.usage.cost
    tokens, duration = round(trial.usage.tokens * scale), row_count / trial.rate
    return {"rows": row_count, "cost": None if cost is None else cost * scale, "tokens": tokens, "seconds": duration}
