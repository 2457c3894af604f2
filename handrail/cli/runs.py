"""Commands that start, inspect and control runs."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli.options import ByOption, Commands, JsonOption, LimitOption, TenantOption, load_client, parse_json
from handrail.cli.terminal import print_json, print_result, print_text
from handrail.core.errors import InvalidInput
from handrail.core.principal import parse_tenant_option
from handrail.core.text import format_compact_json

if TYPE_CHECKING:
    from handrail import Run

commands = Commands()

RunArgument = Annotated[str, typer.Argument(metavar="ID", help="A run's id.")]
WorkflowArgument = Annotated[str, typer.Argument(metavar="WORKFLOW", help="A workflow's or agent's name.")]
TextArgument = Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The first argument.")]
InputOption = Annotated[str | None, typer.Option("--input", metavar="JSON", help="The arguments, by name.")]
IdOption = Annotated[str | None, typer.Option("--id", help="The run's id. Reusing it returns the same run.")]
OwnerTenantOption = Annotated[str | None, typer.Option(help="The tenant that owns the run.")]
PrincipalOption = Annotated[str | None, typer.Option(help="The user on whose behalf it runs.")]
SessionOption = Annotated[str | None, typer.Option(help="The session to add this run to, as a turn.")]
SharedSessionOption = Annotated[bool, typer.Option("--shared-session", help="Let other principals join the session.")]
QueueOption = Annotated[str | None, typer.Option(help="The queue to run on.")]
PriorityOption = Annotated[int, typer.Option(help="Runs with a higher priority start first.")]
DelayOption = Annotated[str | None, typer.Option(help="The delay before it starts, such as 15m.")]
DeadlineOption = Annotated[str | None, typer.Option(help="Cancel the run if it is open after this long.")]


@commands.command("run")
def start_and_follow_run(
    context: typer.Context,
    workflow_name: WorkflowArgument,
    text: TextArgument = None,
    input: InputOption = None,
    id: IdOption = None,
    tenant: OwnerTenantOption = None,
    principal: PrincipalOption = None,
    session: SessionOption = None,
    shared_session: SharedSessionOption = False,
    queue: QueueOption = None,
    priority: PriorityOption = 0,
    delay: DelayOption = None,
    deadline: DeadlineOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a run, follow it, and prompt for approvals."""
    from handrail.cli.follow import follow_run

    run = _start_run(context.params)
    if not as_json:
        print_text(f"Run {run.id}", "dim")
    raise typer.Exit(follow_run(run, as_json=as_json, by=by))


@commands.command("submit")
def submit_run(
    context: typer.Context,
    workflow_name: WorkflowArgument,
    text: TextArgument = None,
    input: InputOption = None,
    id: IdOption = None,
    tenant: OwnerTenantOption = None,
    principal: PrincipalOption = None,
    session: SessionOption = None,
    shared_session: SharedSessionOption = False,
    queue: QueueOption = None,
    priority: PriorityOption = 0,
    delay: DelayOption = None,
    deadline: DeadlineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a run and print its id."""
    run = _start_run(context.params)
    print(json.dumps({"id": run.id}, indent=2) if as_json else run.id)
    warn_if_no_worker(run)


def _start_run(parameters: dict[str, Any]) -> Run[Any]:
    """Start a run, passing on those of the command's parameters that are start options."""
    from handrail.client.start import StartOptions

    name, text, input = parameters["workflow_name"], parameters["text"], parameters["input"]
    options = {option: value for option, value in parameters.items() if option in StartOptions.__annotations__}
    if text is not None and input is not None:
        raise InvalidInput("Pass TEXT or --input, not both.")
    arguments: Any = parse_json("--input", input) if input is not None else {} if text is None else text
    workflow = load_client().get_workflow(name).options(**options)
    return workflow.start(**arguments) if isinstance(arguments, dict) else workflow.start(arguments)


@commands.command("runs")
def list_runs(
    state: Annotated[str | None, typer.Option(help="Only runs in this state.")] = None,
    workflow: Annotated[str | None, typer.Option(help="Only runs of this workflow.")] = None,
    limit: LimitOption = 50,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    from handrail.cli import views

    runs = load_client().summaries(state=state, workflow=workflow, tenant=parse_tenant_option(tenant), limit=limit + 1)
    return print_json(runs[:limit]) if as_json else views.print_runs(runs, limit)


@commands.command("show")
def show_run(id: RunArgument, tenant: TenantOption = None, as_json: JsonOption = False) -> None:
    """Show a run's state, steps and audit trail."""
    from handrail.cli import views

    run = find_run(id, tenant)
    if as_json:
        journal = {"usage": run.usage, "steps": run.steps(), "events": run.events()}
        return print_json({**views.serialize_run(run), **journal})
    views.print_run_details(run.details(), run.usage, run.steps(), run.events())
    for request in run.approvals():
        print_text()
        views.print_request_with_commands(request)
    return None


@commands.command("watch")
def watch_run(id: RunArgument, tenant: TenantOption = None, by: ByOption = None, as_json: JsonOption = False) -> None:
    """Follow a run, and prompt for approvals."""
    from handrail.cli.follow import follow_run

    raise typer.Exit(follow_run(find_run(id, tenant), as_json=as_json, by=by))


def _add_control_command(name: str, help: str) -> None:
    @commands.command(name, help=help)
    def control_run(
        id: RunArgument, tenant: TenantOption = None, by: ByOption = None, as_json: JsonOption = False
    ) -> None:
        run = find_run(id, tenant)
        getattr(run, name)(by=by)
        _print_state(run, as_json)


_add_control_command("pause", "Pause a run before its next step.")
_add_control_command("retry", "Retry a failed run from the step that failed.")


@commands.command("resume")
def resume_run(
    id: RunArgument,
    repeat_writes: Annotated[
        bool, typer.Option("--repeat-writes", help="Allow a write that may repeat one from before a retry.")
    ] = False,
    tenant: TenantOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Resume a paused run."""
    run = find_run(id, tenant)
    run.resume(by=by, repeat_writes=repeat_writes)
    _print_state(run, as_json)


@commands.command("cancel")
def cancel_run(
    id: RunArgument,
    undo: Annotated[bool, typer.Option(help="Undo the writes of open sagas first.")] = True,
    tenant: TenantOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cancel a run, and list the writes that had already started."""
    run = find_run(id, tenant)
    outcome = run.cancel(by=by, undo=undo)
    if as_json:
        return print_json({"id": run.id, **vars(outcome)})
    descriptions = {"cancelled": "is cancelled", "done": "was already done", "failed": "had already failed"}
    print_text(f"Run {run.id} {descriptions.get(outcome.state, 'will end once a worker has undone its writes')}.")
    for step in outcome.started:
        print_text(
            f"Already started, and may take effect: {step.name} {format_compact_json(step.input, 200)}", "yellow"
        )
    return None


@commands.command("fork")
def fork_run(
    id: RunArgument,
    step: Annotated[int | None, typer.Option(min=1, help="The first step to repeat. Default: all.")] = None,
    repeat_writes: Annotated[bool, typer.Option("--repeat-writes", help="Repeat finished writes too.")] = False,
    new_id: Annotated[str | None, typer.Option("--id", help="The new run's id.")] = None,
    tenant: TenantOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a new run from a step of an existing run."""
    _print_state(find_run(id, tenant).fork(step, repeat_writes=repeat_writes, id=new_id, by=by), as_json)


@commands.command("signal")
def signal_run(
    id: RunArgument,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    value: Annotated[str, typer.Argument(metavar="JSON")] = "null",
    signal_id: Annotated[str | None, typer.Option("--id", help="Deduplicates repeated signals.")] = None,
    tenant: TenantOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a signal, which the run reads with handrail.receive()."""
    run = find_run(id, tenant)
    run.signal(name, parse_json("The signal's value", value), id=signal_id, by=by)
    _print_state(run, as_json)


def find_run(id: str, tenant: str | None) -> Run[Any]:
    return load_client().get_run(id, tenant=parse_tenant_option(tenant), prefix=True)


def warn_if_no_worker(run: Run[Any]) -> None:
    from handrail.core.event_loop import run_sync

    if warning := run_sync(run._describe_missing_worker()):
        print(warning, file=sys.stderr)


def _print_state(run: Run[Any], as_json: bool) -> None:
    state = run.state
    print_result({"id": run.id, "state": state}, f"Run {run.id} is {state}.", as_json)
    warn_if_no_worker(run)
