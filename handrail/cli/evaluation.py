"""Commands that create evaluation sets and run them."""

from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli.options import Commands, JsonOption, LimitOption, TenantOption, load_app, load_client
from handrail.cli.terminal import EXIT_FAILURE, print_json, print_result, print_table, print_text
from handrail.core.errors import InvalidInput
from handrail.core.principal import parse_tenant_option

if TYPE_CHECKING:
    from handrail import Report, Variant

commands = Commands(help="Record runs as cases, and evaluate changes against them.", no_args_is_help=True)
SetArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A set of cases, as JSON Lines.")]
MAX_SHOWN_CHANGES = 20
_SETTINGS = "workflow=NAME, model=NAME, instructions=FILE, and planner, reflector or memory =on or =off"


@commands.command("make")
def make_case_set(
    file: SetArgument,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: use the filters.")] = None,
    workflow: Annotated[str | None, typer.Option(help="Only runs of this workflow.")] = None,
    state: Annotated[str | None, typer.Option(help="done or failed.")] = None,
    feedback: Annotated[str | None, typer.Option(help="Only runs rated right, wrong or any.")] = None,
    since: Annotated[str | None, typer.Option(help="Only runs started within this time, such as 7d.")] = None,
    limit: LimitOption = 1000,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the latest matching runs to a file of evaluation cases."""
    from handrail import record_cases, write_cases

    if ids and any((workflow, state, feedback, since)):
        raise InvalidInput("Pass either run ids or filters (--workflow, --state, --feedback, --since), not both.")
    client, tenant_filter = load_client(), parse_tenant_option(tenant)
    runs = [client.get_run(id, tenant=tenant_filter, prefix=True) for id in ids] if ids else None
    filters: dict[str, Any] = {"workflow": workflow, "state": state, "tenant": tenant_filter, "since": since}
    if not (cases := record_cases(client, runs, verdict=feedback, limit=limit, **filters)):
        raise InvalidInput("No run that is done or failed matches. To list runs, run: handrail runs")
    write_cases(file, cases, overwrite=overwrite)
    print_result({"file": file, "cases": len(cases)}, f"Wrote {len(cases):,} cases to {file}.", as_json)


@commands.command("run")
def run_evaluation(
    file: SetArgument,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[,KEY=VALUE...]", help=f'"current", a workflow, or a name with {_SETTINGS}.'),
    ] = None,
    recorded: Annotated[bool, typer.Option("--recorded", help="Replay the recorded model replies.")] = False,
    significant: Annotated[bool, typer.Option("--significant", help="Count only significant drops.")] = False,
    concurrency: Annotated[int, typer.Option(min=1, help="The maximum number of concurrent cases.")] = 20,
    timeout: Annotated[str, typer.Option(help="The time limit for each variant.")] = "1h",
    save: Annotated[bool, typer.Option(help="Keep the report for the console.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Run the cases against each variant and compare with the first. No tool executes. Exits 1 on a regression."""
    from handrail import evaluate

    app = load_app()
    variants = [_parse_variant(text, app.workflows) for text in variant or ()]
    options: dict[str, Any] = {"concurrency": concurrency, "timeout": timeout, "save": save}
    report = evaluate(app, file, variants, recorded=recorded, significant=significant, **options)
    (print_json if as_json else _print_report)(report)
    raise typer.Exit(EXIT_FAILURE if report.regressed else 0)


def _parse_variant(text: str, workflows: Container[str]) -> Variant:
    from handrail.evaluation.variants import CURRENT, Variant

    name, *parts = text.split(",")
    settings: dict[str, Any] = {"workflow": name} if name in workflows or not (parts or name == CURRENT) else {}
    for key, _, value in (part.partition("=") for part in parts):
        if key in ("planner", "reflector", "memory") and value in ("on", "off"):
            settings[key] = value == "on"
        elif key in ("workflow", "model") and value:
            settings[key] = value
        elif key == "instructions":
            try:
                settings[key] = Path(value).read_text(encoding="utf-8")
            except (OSError, UnicodeError) as error:
                raise InvalidInput(f"The instructions of the variant {name} cannot be read: {error}") from None
        else:
            raise InvalidInput(f'The variant {name} has "{key}={value}". Its settings are {_SETTINGS}.')
    if "=" in name:
        raise InvalidInput(f"A variant begins with its name, as in: new,{text}")
    return Variant(name, **settings)


def _print_report(report: Report) -> None:
    from handrail.observability.evaluation_reports import HEADINGS

    print_text(f"{report.cases:,} cases. The columns from turns onward are means per case.")
    print_table(HEADINGS, (score.format_cells() for score in report.scores))
    for comparison in report.comparisons:
        print_text(f"\n{comparison.format_summary()}", "red" if comparison.regressed else "")
        for label, changes in (("broke", comparison.broke), ("fixed", comparison.fixed)):
            for change in changes[:MAX_SHOWN_CHANGES]:
                print_text(f"  {label} {change.case}: {' '.join(change.problems[:3])}")
            if changes[MAX_SHOWN_CHANGES:]:
                print_text(f"  and {len(changes) - MAX_SHOWN_CHANGES:,} more; --json has them all.", "dim")
    print_text("\nRegression." if report.regressed else "\nNo regression.", "red" if report.regressed else "green")
