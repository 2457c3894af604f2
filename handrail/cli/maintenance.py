"""Commands for operators: deploy checks, diagnostics, retention, schedules, notice deliveries and the schema."""

from typing import Annotated

import typer

from handrail.cli.options import ByOption, Commands, JsonOption, load_app, load_client
from handrail.cli.terminal import EXIT_FAILURE, print_json, print_result, print_table, print_text
from handrail.core.text import format_age, shorten_id

commands = Commands()
notice_commands = Commands(help="Inspect and resend deliveries to webhooks and handlers.", no_args_is_help=True)
database_commands = Commands(help="Manage the database schema.", no_args_is_help=True)
LimitOption = Annotated[int, typer.Option(min=1, max=100_000, help="The maximum number of rows.")]
DeliveryArgument = Annotated[str, typer.Argument(metavar="ID", help="A delivery's id.")]
MAX_SHOWN_PROBLEMS = 50


@commands.command("check")
def check_app(as_json: JsonOption = False) -> None:
    """Replay open runs against this code without side effects, and check the agents. Exits 1 on a problem."""
    app = load_app()
    findings, agents = app.check(), app.check_agents()
    problems = [finding for finding in findings if finding.problem]
    if as_json:
        print_json({"checked": len(findings), "problems": problems, "agents": agents})
    else:
        for agent in agents:
            print_text(
                f"Agent {agent.agent}: {agent.tools} tools; about {agent.prompt_tokens:,} tokens in every prompt."
            )
            for messages, style in ((agent.errors, "red"), (agent.warnings, "yellow")):
                for message in messages:
                    print_text(f"  {message}", style)
        for finding in problems[:MAX_SHOWN_PROBLEMS]:
            print_text(f"Run {finding.run_id} of {finding.workflow}: {finding.problem}", "red")
        summary = f"{len(problems):,} do not match" if problems else "all match"
        print_text(f"Open runs: {len(findings):,}; {summary} this code.")
    raise typer.Exit(EXIT_FAILURE if problems or any(agent.errors for agent in agents) else 0)


@commands.command("doctor")
def run_doctor(
    probe: Annotated[bool, typer.Option("--probe", help="Only check that a worker on this host is alive.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the database, schema, broker, workers and model credentials. Exits 1 on a problem."""
    from handrail.cli.doctor import check_local_worker, run_checks

    findings = [check_local_worker(load_client())] if probe else run_checks(load_client())
    if as_json:
        print_json(findings)
    for finding in () if as_json else findings:
        print_text(
            f"{'FAIL' if finding.fix else 'ok':4}  {finding.check:8}  {finding.found}", "red" if finding.fix else ""
        )
        if finding.fix:
            print_text(f"{'':16}{finding.fix}")
    raise typer.Exit(EXIT_FAILURE if any(finding.fix for finding in findings) else 0)


@commands.command("prune")
def prune_runs(
    older_than: Annotated[str, typer.Option(help="The minimum time since they finished, such as 30d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them without deleting.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete finished runs and batches. Run trees with an open run or an in-doubt write are kept."""
    pruned = load_client().prune(older_than, dry_run=dry_run)
    message = f"{'Would delete' if dry_run else 'Deleted'} {pruned.runs:,} runs and {pruned.batches:,} batches."
    print_result(pruned, message, as_json)


@commands.command("skipped-ticks")
def list_skipped_ticks(
    schedule: Annotated[str | None, typer.Argument(metavar="[SCHEDULE]", help="A schedule's name.")] = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List the ticks that schedules skipped, newest first."""
    records = load_client().skipped_ticks.list(schedule, limit=limit)
    rows = ([record.schedule, str(record.tick_count), record.reason, record.message] for record in records)
    return print_json(records) if as_json else print_table(["SCHEDULE", "TICKS", "REASON", "DETAIL"], rows)


@notice_commands.command("list")
def list_deliveries(
    status: Annotated[str | None, typer.Option(help="pending, delivered or failed.")] = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List deliveries, newest first."""
    deliveries, rows = load_client().deliveries.page(status=status, limit=limit).items, []
    for delivery in deliveries:
        notice = shorten_id(delivery.id), delivery.subscriber, delivery.event, shorten_id(delivery.subject)
        last_result = delivery.log[-1].result if delivery.log else ""
        rows.append([*notice, format_age(delivery.created_at), delivery.status, str(delivery.attempts), last_result])
    headings = ["ID", "TO", "EVENT", "ABOUT", "WHEN", "STATUS", "TRIES", "LATEST"]
    return print_json(deliveries) if as_json else print_table(headings, rows)


@notice_commands.command("redeliver")
def redeliver_notice(id: DeliveryArgument, by: ByOption = None, as_json: JsonOption = False) -> None:
    """Queue a notice for delivery again."""
    delivery = load_client().deliveries.redeliver(id, by=by)
    print_result(delivery, f"Queued for {delivery.subscriber}.", as_json)


@notice_commands.command("secret")
def print_webhook_secret(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Required with several webhooks.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the generated signing secret of one webhook."""
    secret = load_client().deliveries.secret(name)
    return print_json({"secret": secret}) if as_json else print(secret)


@database_commands.command("upgrade")
def upgrade_schema(as_json: JsonOption = False) -> None:
    """Migrate the schema to this version of Handrail."""
    before, after = load_client().upgrade_schema()
    message = f"The schema is {'already' if before == after else 'now'} at {after}."
    print_result({"before": before, "after": after}, message, as_json)
