"""Commands that start long-running processes: workers, the HTTP server, Flower and the demo."""

import json
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from handrail.cli.options import Commands, JsonOption, load_app, load_client
from handrail.core.errors import InvalidInput
from handrail.core.settings import Settings

if TYPE_CHECKING:
    from handrail.server.launch import ServerInfo

commands = Commands()
demo_commands = typer.Typer()  # The demo has its own app and database, so it takes neither --app nor --database-url.
HostOption = Annotated[str, typer.Option(help="The address to listen on.")]


@commands.command("worker")
def run_worker(
    queues: Annotated[str | None, typer.Option(metavar="Q,Q", help="Default: handrail.")] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Runs per process. Default: 1000.")] = None,
    processes: Annotated[int, typer.Option(min=1)] = 1,
    grace: Annotated[str | None, typer.Option(help="The shutdown timeout for calls. Default: 30s.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Execute runs until stopped. With a broker, this starts a Celery worker."""
    from handrail.workers.launch import run_celery_worker, run_local_workers, set_up_logging

    app = load_app()
    set_up_logging(for_celery=app.has_broker)
    names = None if queues is None else [name.strip() for name in queues.split(",")]
    options = app.worker_options.with_overrides(names, concurrency, grace)
    app.worker_options = replace(options, owns_process=True)
    app.summaries(limit=1)  # This reports an unusable database at once, as one line.
    details = {"workflows": sorted(app.workflows), "queues": options.queues, "celery": app.has_broker}
    kind = "Celery worker" if app.has_broker else "Worker"
    workflows = ", ".join(sorted(app.workflows)) or "no workflows"
    banner = f"{kind} for {workflows}. Queues: {', '.join(options.queues)}. Ctrl-C stops it."
    print(json.dumps(details) if as_json else banner, flush=True)
    if app.has_broker:
        raise typer.Exit(run_celery_worker(app.celery, options.queues, processes))
    run_local_workers(app.worker, processes)


@commands.command("flower")
def start_flower(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5555,
    host: HostOption = "127.0.0.1",
    as_json: JsonOption = False,
) -> None:
    """Start Flower in read-only mode, with a login. It listens on loopback by default.

    The password is HANDRAIL_FLOWER_PASSWORD. If that is unset, one is generated and printed.
    """
    import secrets

    from handrail.workers.launch import run_flower

    celery = load_client().celery
    configured = Settings().flower_password
    password = configured or secrets.token_urlsafe(16)
    details = {"url": f"http://{host}:{port}/tasks", "user": "handrail", "password": None if configured else password}
    banner = f"Flower is at {details['url']}  user: handrail  password: {details['password'] or '(as you set it)'}"
    run_flower(celery, host, port, password, lambda: print(json.dumps(details) if as_json else banner, flush=True))


@commands.command("serve")
def start_server(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: HostOption = "127.0.0.1",
    public_url: Annotated[str | None, typer.Option(metavar="URL", help="For links. Or HANDRAIL_PUBLIC_URL.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the HTTP API and the console. With an app and no broker, also execute runs."""
    from handrail.server.launch import run_server
    from handrail.workers.launch import set_up_logging

    def print_banner(server: ServerInfo) -> None:
        work = "It also executes runs." if server.works_runs else "Runs and notices need a worker: handrail worker"
        login = "For a link that signs you in, run: handrail keys login admin"
        if server.login_url:
            login = f"Sign in with this link; it works once, within an hour:\n  {server.login_url}"
        banner = f"Handrail is at {server.url}. {work}\n{login}\nCtrl-C stops it."
        print(json.dumps(server._asdict()) if as_json else banner, flush=True)

    if public_url:
        os.environ["HANDRAIL_PUBLIC_URL"] = public_url
    set_up_logging()
    run_server(load_client(), host, port, print_banner)


@demo_commands.command("demo")
def start_demo(
    yes: Annotated[bool, typer.Option("--yes", help="Approve without asking.")] = False,
    model: Annotated[str | None, typer.Option(help="A real model, such as anthropic:claude-sonnet-5-5.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a demo agent that survives a worker crash and pays a refund once."""
    from handrail.cli.demo import run_demo

    if not yes and (as_json or not sys.stdin.isatty()):
        raise InvalidInput("The demo asks for an approval on the terminal. To run it without one, add --yes.")
    raise typer.Exit(run_demo(yes=yes, model=model, as_json=as_json))
