"""The demo: it starts a support agent, kills its worker during a refund, and shows that the refund is paid once."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from handrail import Client, Run, State
from handrail.cli import views
from handrail.cli.follow import StepPrinter, prompt_for_decision
from handrail.cli.terminal import EXIT_CODES_BY_STATE, EXIT_SUCCESS, get_console, print_json, print_text
from handrail.client.context import resolve_actor
from handrail.client.watcher import STOPPED_STATES
from handrail.demo.support_app import Shop, create_app

TICKET = "Order A100 arrived broken. Please refund it."


def run_demo(*, yes: bool, model: str | None, as_json: bool) -> int:
    get_console().quiet = as_json
    with tempfile.TemporaryDirectory(prefix="handrail-demo-") as name:
        directory = Path(name)
        shop = Shop(directory)
        shop.create_tables()
        model_name = model or "a stand-in that follows fixed rules. For a real one, pass --model."
        print_text(f"Model: {model_name}", "dim")
        print_text(f"Ticket: {TICKET}\n", "bold")
        started = create_app(directory, model).workflows["support"].start(TICKET)
        # This client has no workflow code, so only the worker processes can execute the run.
        run = Client(f"sqlite:///{directory}/handrail.db", broker_url="").get_run(started.id)
        printer, killed = StepPrinter(run), False
        with _start_worker(directory, model) as worker:
            state = _follow_and_approve(run, printer, yes, until_paid=shop)
            if state not in STOPPED_STATES:
                worker.kill()
                killed = True
                print_text(f"\nThe refund is paid, but not yet recorded. kill -9 {worker.pid}", "bold red")
        if killed:
            print_text("A new worker takes over, and repeats the call with the same idempotency key.\n", "bold")
            with _start_worker(directory, model):
                state = _follow_and_approve(run, printer, yes, until_paid=None)
        details, refunds = run.details(), shop.list_refunds()
        attempts = sum(step.attempts for step in run.steps() if step.name == "refund")
        summary = f"Answer: {details.output}" if state == State.DONE else f"The run is {state}: {details.reason}"
        print_text(f"\n{summary}", "bold")
        print_text(f"Refund calls: {attempts}. Refunds in the shop's database: {len(refunds)}.", "bold green")
        if as_json:
            print_json({**views.serialize_run(run), "worker_killed": killed, "attempts": attempts, "refunds": refunds})
        return EXIT_CODES_BY_STATE.get(state, EXIT_SUCCESS)


def _follow_and_approve(run: Run[Any], printer: StepPrinter, yes: bool, until_paid: Shop | None) -> State:
    while True:
        state = printer.print_updates()
        if state == State.WAITING_FOR_APPROVAL:
            for request in run.approvals():
                if yes:
                    views.print_request(request)
                    request.approve(by=resolve_actor(None), comment="demo --yes")
                    print_text("Approved by --yes.")
                elif not prompt_for_decision(request, resolve_actor(None).id):
                    return state
        elif state in STOPPED_STATES or (until_paid and until_paid.list_refunds()):
            return state


@contextlib.contextmanager
def _start_worker(directory: Path, model: str | None) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "handrail.demo", str(directory), *filter(None, [model])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process
