"""The `handrail` command. Each subcommand imports its dependencies when it runs, so that --help is fast."""

import atexit
import gc
import json
import sys

import typer

from handrail.cli import agents, approvals, batches, evaluation, keys, maintenance, observability, processes, runs
from handrail.cli.options import AppOption, DatabaseOption
from handrail.core.error_status import get_error_status
from handrail.core.errors import HandrailError
from handrail.core.text import escape_unprintable

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
cli.add_typer(processes.demo_commands)
for module in (runs, approvals, processes, observability, maintenance):
    cli.add_typer(module.commands)
cli.add_typer(batches.commands, name="batch")
cli.add_typer(agents.session_commands, name="session")
cli.add_typer(agents.memory_commands, name="memory")
cli.add_typer(observability.feedback_commands, name="feedback")
cli.add_typer(evaluation.commands, name="eval")
cli.add_typer(keys.commands, name="keys")
cli.add_typer(maintenance.notice_commands, name="notices")
cli.add_typer(maintenance.database_commands, name="db")


@cli.callback()
def accept_global_options(app: AppOption = None, database_url: DatabaseOption = None) -> None:
    """Run and manage durable workflows and agents.

    An id may be a unique prefix. Exit codes: 0 success, 1 the run failed, 2 invalid usage or input,
    3 the run is paused or waiting for a decision.
    """


def main() -> None:
    # Garbage collection during imports and at exit would take a quarter of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        cli(prog_name="handrail")
    except HandrailError as error:
        if "--json" in sys.argv:
            print(json.dumps({"error": {"code": error.code, "message": str(error)}}))
        print(f"Error: {escape_unprintable(str(error))}", file=sys.stderr)
        sys.exit(get_error_status(error).exit_code)
