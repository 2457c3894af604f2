"""Commands for service levels and feedback."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli.options import ByOption, Commands, JsonOption, TenantOption, load_client
from handrail.cli.runs import RunArgument, find_run
from handrail.cli.terminal import EXIT_FAILURE, print_json, print_result, print_table, print_text
from handrail.core.errors import InvalidInput
from handrail.core.principal import parse_tenant_option
from handrail.core.text import format_duration

if TYPE_CHECKING:
    from handrail import Stats

commands = Commands()
feedback_commands = Commands(help="Rate runs as right or wrong, and export the ratings.", no_args_is_help=True)
WorkflowOption = Annotated[str | None, typer.Option(help="Only this workflow.")]


@commands.command("stats")
def show_stats(
    by: Annotated[str, typer.Option(help="workflow, model or day.")] = "workflow",
    since: Annotated[str, typer.Option(help="Runs started within this time.")] = "30d",
    workflow: WorkflowOption = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if a target is missed.")] = False,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show service levels against their targets, and the health of each tool."""
    stats = load_client().stats(by, since=since, tenant=parse_tenant_option(tenant), workflow=workflow, model=model)
    (print_json if as_json else _print_stats)(stats)
    raise typer.Exit(EXIT_FAILURE if check and any(row.missed for row in (stats.total, *stats.groups)) else 0)


@commands.command("targets")
def update_targets(
    changes: Annotated[list[str] | None, typer.Argument(metavar="[LEVEL=VALUE]...", help="LEVEL= removes one.")] = None,
    workflow: WorkflowOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or set the targets of service levels, as in: completion_rate=0.95 first_response=3s"""
    from handrail.client.stats import LEVELS

    targets = load_client().set_targets(workflow, **dict(map(_parse_target, changes or ())))
    if as_json:
        return print_json(targets)
    return print_table(
        ["Level", "Target"],
        ([name, level.format_target(targets.get(name)) or "none"] for name, level in LEVELS.items()),
    )


@feedback_commands.command("add")
def add_feedback(
    id: RunArgument,
    verdict: Annotated[str, typer.Argument(metavar="right|wrong")],
    comment: Annotated[str | None, typer.Option(help="The reason for the rating.")] = None,
    by: ByOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rate a run. This replaces your earlier rating of it."""
    run = find_run(id, tenant)
    feedback = run.rate(verdict, comment=comment, by=by)
    print_result(feedback, f"{feedback.by} rated run {run.id} {feedback.verdict}.", as_json)


@feedback_commands.command("export")
def export_feedback(
    verdict: Annotated[str | None, typer.Option(help="right or wrong.")] = None,
    workflow: WorkflowOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print each rated run with its feedback and its steps, as JSON Lines."""
    from pydantic_core import to_jsonable_python

    for run in load_client().rated_runs(verdict, workflow=workflow, tenant=parse_tenant_option(tenant)):
        print(json.dumps(to_jsonable_python(run)))


def _parse_target(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or name == "workflow":
        raise InvalidInput(f"A target is LEVEL=VALUE, got {text!r}. To list the levels, run: handrail targets")
    try:
        return name, float(value) if value else None
    except ValueError:
        return name, value


def _print_stats(stats: Stats) -> None:
    from rich.text import Text

    from handrail.client.stats import LEVELS, ServiceLevels

    def format_row(label: str, row: ServiceLevels) -> list[str | Text]:
        cells = ((level.format_value(getattr(row, name)), name in row.missed) for name, level in LEVELS.items())
        return [label, f"{row.runs:,}", *(Text(f"{text} missed", "red") if missed else text for text, missed in cells)]

    if not stats.total.runs:
        return print_text(f"No runs since {stats.since:%Y-%m-%d %H:%M} UTC.")
    rows = [*(format_row(row.key or "(none)", row) for row in stats.groups), format_row("all", stats.total)]
    if goals := stats.total.targets:
        rows.append(["target", "", *(level.format_target(goals.get(name)) for name, level in LEVELS.items())])
    print_table([stats.by.capitalize(), "Runs", *(level.label for level in LEVELS.values())], rows)
    if stats.tools:
        print_text()
        rows = []
        for tool in stats.tools:
            calls = tool.tool, f"{tool.calls:,}", f"{tool.error_rate:.1%}"
            latencies = ("-" if latency is None else format_duration(latency) for latency in (tool.median, tool.p95))
            counts = f"{tool.retries:,}", format_duration(tool.throttled), f"{tool.cache_hits:,}", f"{tool.fallbacks:,}"
            errors = ", ".join(f"{code} {count:,}" for code, count in tool.errors.items())
            rows.append([*calls, *latencies, *counts, errors])
        headings = ["Tool", "Calls", "Failed", "Median", "p95", "Retries", "Throttled", "Cached", "Fallbacks", "Errors"]
        print_table(headings, rows)
    return None
