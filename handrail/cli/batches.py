"""Commands that submit, inspect and control batches."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli.options import ByOption, Commands, JsonOption, TenantOption, load_client
from handrail.cli.runs import OwnerTenantOption, PrincipalOption, PriorityOption, QueueOption, WorkflowArgument
from handrail.cli.terminal import print_json, print_result
from handrail.core.errors import InvalidInput
from handrail.core.principal import parse_tenant_option

if TYPE_CHECKING:
    from handrail import Batch

commands = Commands(help="Run a workflow for each row of a file.", no_args_is_help=True)

BatchArgument = Annotated[str, typer.Argument(metavar="ID", help="A batch's id.")]
ConcurrencyOption = Annotated[int | None, typer.Option(min=1, help="The maximum number of open runs.")]
MaxCostOption = Annotated[float | None, typer.Option(min=0, metavar="DOLLARS", help="Pause at this total model cost.")]
MaxFailureRateOption = Annotated[float | None, typer.Option(min=0, max=1, help="Pause above this failure rate.")]
WaitOption = Annotated[bool, typer.Option("--wait", help="Wait until it finishes or needs a decision.")]


@commands.command("submit")
def submit_batch(
    workflow_name: WorkflowArgument,
    file: Annotated[str, typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or a JSON array; - for stdin.")],
    id: Annotated[str | None, typer.Option("--id", help="Reuse an id to continue that batch.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Run N rows and estimate the total cost.")] = None,
    map: Annotated[list[str] | None, typer.Option("--map", metavar="ARG=COLUMN", help="May be repeated.")] = None,
    format: Annotated[str | None, typer.Option(help="Default: from the file name and first line.")] = None,
    encoding: Annotated[str, typer.Option(help="Such as cp1252 or utf-16.")] = "utf-8-sig",
    delimiter: Annotated[str | None, typer.Option()] = None,
    wait: WaitOption = False,
    concurrency: ConcurrencyOption = None,
    max_cost: MaxCostOption = None,
    max_failure_rate: MaxFailureRateOption = None,
    tenant: OwnerTenantOption = None,
    principal: PrincipalOption = None,
    queue: QueueOption = None,
    priority: PriorityOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Start one run per row."""
    from handrail.cli.batch_input import InputFile

    if invalid := [pair for pair in map or () if not all(pair.partition("="))]:
        raise InvalidInput(f"--map takes ARG=COLUMN; got {invalid[0]!r}.")
    mapping = dict(pair.split("=", 1) for pair in map or ())
    workflow = load_client().get_workflow(workflow_name)
    workflow = workflow.options(tenant=tenant, principal=principal, queue=queue, priority=priority)
    id = id or os.urandom(6).hex()
    read_options: dict[str, Any] = {"mapping": mapping, "format": format, "encoding": encoding, "delimiter": delimiter}
    with InputFile(file, id, workflow.contract.arguments.schema, read_options) as rows:
        batch = workflow.batch(
            rows.iter_rows(limit), id=id, concurrency=concurrency, max_cost=max_cost, max_failure_rate=max_failure_rate
        )
        total = rows.count_rows()
    _report_and_exit(batch, as_json, wait or limit is not None, total if limit else None)


@commands.command("list")
def list_batches(
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 50,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """List batches, newest first."""
    from handrail.cli import batch_views

    batches = [batch.progress() for batch in load_client().batches(tenant=parse_tenant_option(tenant), limit=limit)]
    return print_json(batches) if as_json else batch_views.print_batches(batches)


@commands.command("status")
def show_batch(
    id: BatchArgument, wait: WaitOption = False, tenant: TenantOption = None, as_json: JsonOption = False
) -> None:
    """Show progress, cost, rate and time left."""
    _report_and_exit(_find_batch(id, tenant), as_json, wait)


@commands.command("export")
def export_batch(
    id: BatchArgument,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A .csv or .jsonl file; - for stdout.")],
    format: Annotated[str | None, typer.Option(help="csv or jsonl. Default: from the file name.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write each row with its state, output and error, in input order."""
    from handrail.batch_files.writer import get_export_format

    batch, path = _find_batch(id, tenant), Path(file)
    if file == "-":
        batch.export(sys.stdout.buffer, format or ("jsonl" if as_json else "csv"))
        return None
    if path.exists() and not overwrite:
        raise InvalidInput(f"{file} exists. Choose another name, or add --overwrite.")
    progress, temporary_path = batch.progress(), path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as stream:
            rows = batch.export(stream, format or get_export_format(file))
        temporary_path.replace(path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)
    unfinished = progress.total - progress.ended
    message = f"Wrote {rows:,} rows to {file}." + (f" {unfinished:,} had not ended yet." if unfinished else "")
    return print_result({"file": file, "rows": rows, "unfinished": unfinished}, message, as_json)


@commands.command("resume")
def resume_batch(
    id: BatchArgument,
    max_cost: MaxCostOption = None,
    max_failure_rate: MaxFailureRateOption = None,
    concurrency: ConcurrencyOption = None,
    wait: WaitOption = False,
    tenant: TenantOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Resume a paused batch, optionally with new limits."""
    batch = _find_batch(id, tenant)
    batch.resume(max_cost=max_cost, max_failure_rate=max_failure_rate, concurrency=concurrency, by=by)
    _report_and_exit(batch, as_json, wait)


def _add_control_command(name: str, method: str, help: str) -> None:
    @commands.command(name, help=help)
    def control_batch(
        id: BatchArgument,
        wait: WaitOption = False,
        tenant: TenantOption = None,
        by: ByOption = None,
        as_json: JsonOption = False,
    ) -> None:
        batch = _find_batch(id, tenant)
        getattr(batch, method)(by=by)
        _report_and_exit(batch, as_json, wait)


_add_control_command("retry", "retry_failed", "Retry each failed run from the step that failed.")
_add_control_command("pause", "pause", "Pause the batch and its open runs.")
_add_control_command("cancel", "cancel", "Cancel the batch and its open runs.")


def _find_batch(id: str, tenant: str | None) -> Batch[Any]:
    return load_client().get_batch(id, tenant=parse_tenant_option(tenant), prefix=True)


def _report_and_exit(batch: Batch[Any], as_json: bool, wait: bool, file_row_count: int | None = None) -> None:
    from handrail.cli import batch_views

    raise typer.Exit(batch_views.report_batch(batch, as_json, wait=wait, file_row_count=file_row_count))
