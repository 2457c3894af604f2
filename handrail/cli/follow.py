"""Follows a run on the terminal, and prompts for decisions on its approval requests."""

import json
import sys
from typing import Any

import typer

from handrail import Request, Run, State
from handrail.cli import views
from handrail.cli.options import parse_json
from handrail.cli.terminal import EXIT_CODES_BY_STATE, EXIT_SUCCESS, get_console, print_json, print_text
from handrail.client.context import resolve_actor
from handrail.client.watcher import STOPPED_STATES
from handrail.core.errors import InvalidInput, NotAllowed, RequestChanged, RequestClosed
from handrail.core.text import escape_unprintable

REFRESH_SECONDS, STREAMING_REFRESH_SECONDS = 0.3, 0.1


def follow_run(run: Run[Any], *, as_json: bool, by: str | None = None) -> int:
    """Print progress until the run finishes, pauses or needs a decision that is not made here. Return the exit code."""
    if as_json:
        state = run.wait()
        print_json(views.serialize_run(run))
        return EXIT_CODES_BY_STATE.get(state, EXIT_SUCCESS)
    printer = StepPrinter(run)
    while (state := printer.follow_until_stopped()) == State.WAITING_FOR_APPROVAL and sys.stdin.isatty():
        if not all(prompt_for_decision(request, resolve_actor(by).id) for request in run.approvals()):
            break
    details = run.details()
    if state == State.DONE:
        output = details.output
        if printer.printed_text is None or output != printer.printed_text:
            print_text(output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False))
        if (outcome := run.outcome()).status == "partial":
            print_text(f"This answer is partial ({outcome.code}). {outcome.action}", "yellow")
    elif state == State.WAITING_FOR_APPROVAL:
        for request in run.approvals():
            views.print_request_with_commands(request)
    else:
        print_text(f"Run {run.id} is {state}: {details.reason}", "red" if state == State.FAILED else "yellow")
    return EXIT_CODES_BY_STATE.get(state, EXIT_SUCCESS)


class StepPrinter:
    def __init__(self, run: Run[Any]) -> None:
        self._run, self._position = run, 0
        self._printed_reason: str | None = None
        self._previous_reason: str | None = None
        self._last_event_id = 0
        self._partial_replies: dict[int, str] = {}  # This maps a step number to the text streamed so far.
        self._streaming_step: int | None = None  # The number of the step whose reply is being printed.
        self.printed_text: str | None = None  # The printed part of the current or the latest reply.

    def follow_until_stopped(self) -> State:
        while (state := self.print_updates()) not in STOPPED_STATES:
            if self._streaming_step is None:
                self._print_wait_reason()
        return state

    def print_updates(self) -> State:
        state = self._run.wait(STREAMING_REFRESH_SECONDS if self._partial_replies else REFRESH_SECONDS)
        # Read the steps first, so that the stream already contains all of their text.
        finished = self._run.steps(after=self._position)
        for event in self._run.stream(after=self._last_event_id, follow=False):
            self._last_event_id = event.id
            if event.type == "text":
                step = event.data["step"]
                self._partial_replies[step] = self._partial_replies.get(step, "")[: event.data["offset"]] + event.text
            elif event.type == "reset":
                self._end_reply(event.data["step"], " [taken back]")
        if self._streaming_step is not None:
            self._print_new_text(self._streaming_step)
        for step in finished:
            self._end_reply(step.number)
        # The lines of other steps are deferred until the current reply ends.
        if self._streaming_step is None or state in STOPPED_STATES:
            self._end_reply(self._streaming_step)
            for step in finished:
                self._position = step.position or self._position
                get_console().print(views.format_step_line(step), soft_wrap=True)
            if self._partial_replies and state not in STOPPED_STATES:
                self._streaming_step, self.printed_text = min(self._partial_replies), ""
                self._print_new_text(self._streaming_step)
        return state

    def _print_new_text(self, step: int) -> None:
        text = self._partial_replies[step]
        get_console().print(escape_unprintable(text[len(self.printed_text or "") :], keep="\n"), end="", soft_wrap=True)
        self.printed_text = text

    def _end_reply(self, step: int | None, remark: str = "") -> None:
        if step is not None:
            self._partial_replies.pop(step, None)
            if step == self._streaming_step:
                print_text(remark, "dim")
                self._streaming_step, self.printed_text = None, None if remark else self.printed_text

    def _print_wait_reason(self) -> None:
        """Print the reason for a wait once, if the wait lasts longer than one refresh."""
        reason = self._run.reason
        if reason and reason == self._previous_reason and reason != self._printed_reason:
            print_text(f"     {reason}", "dim")
            self._printed_reason = reason
        self._previous_reason = reason


def prompt_for_decision(request: Request, by: str) -> bool:
    """Prompt for a decision, and return whether the request needs none any more. Only an explicit yes approves."""
    views.print_request(request)
    prompts_by_kind = {"in_doubt": _prompt_for_write_outcome, "question": _prompt_for_answer}
    while True:
        try:
            prompts_by_kind.get(request.kind, _prompt_for_approval)(request, by)
            return request.status != "open"
        except InvalidInput as error:
            print_text(str(error), "red")
        except (RequestClosed, RequestChanged, NotAllowed) as error:
            print_text(str(error), "yellow")
            return not isinstance(error, NotAllowed)


def _prompt_for_choice(question: str, *choices: str) -> str:
    menu = " / ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        answer = typer.prompt(f"{question} {menu}").strip().lower()
        if matches := [choice for choice in choices if answer in (choice, choice[0])]:
            return matches[0]


def _prompt_for_approval(request: Request, by: str) -> None:
    choice = _prompt_for_choice("Approve?", "yes", "no", *["edit"] * (request.kind == "tool"), "later")
    if choice == "yes":
        request.approve(by=by)
    elif choice == "no":
        request.reject(by=by, reason=typer.prompt("Reason", default="", show_default=False) or None)
    elif choice == "edit":
        request.approve(by=by, arguments=parse_json("The input", typer.prompt("Approve with these changes (JSON)")))


def _prompt_for_write_outcome(request: Request, by: str) -> None:
    choice = _prompt_for_choice("Outcome of the write?", "happened", "retry", "failed", "later")
    if choice == "happened":
        result = parse_json("The result", typer.prompt("Its result (JSON)", default="null"))
        request.resolve("happened", by=by, result=result)
    elif choice != "later":
        request.resolve("retry" if choice == "retry" else "failed", by=by)


def _prompt_for_answer(request: Request, by: str) -> None:
    is_text = request.schema.get("type") == "string"
    if answer := typer.prompt(f"Answer{'' if is_text else ' as JSON'} (empty: later)", default="", show_default=False):
        request.answer(answer if is_text else parse_json("The input", answer), by=by)
