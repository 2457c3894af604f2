"""What the CLI, the console and the logs derive from reasons, records and arguments."""

import json
import logging
from decimal import Decimal

import pytest

from handrail import InvalidInput, JsonLogFormatter
from handrail.cli.options import parse_json
from handrail.cli.runs import warn_if_no_worker
from handrail.core.text import format_advice, remove_advice


@pytest.mark.parametrize("introduction", ["To go on,", "Then", "Fix the cause, then"])
def test_only_the_advice_is_removed_from_a_reason(introduction):
    explanation = "Paused by dana. It spent $1.50."
    assert remove_advice(f"{explanation} {format_advice(introduction, 'resume order.7')}") == explanation
    assert remove_advice(explanation) == explanation


def test_a_json_log_line_takes_its_run_id_from_extra_and_not_from_the_message():
    def format_record(**fields):
        return json.loads(JsonLogFormatter().format(logging.makeLogRecord(fields)))

    assert format_record(msg="Paused.", run_id="A100")["run_id"] == "A100"
    assert "run_id" not in format_record(msg="Run %s of the backup", args=("3",))


def test_the_missing_worker_warning_depends_on_the_state_of_the_run(sqlite_app, capsys):
    @sqlite_app.workflow
    async def echo_text(text: str) -> str:
        return text

    run = echo_text.start("a")
    warn_if_no_worker(run)
    assert "No worker is running" in capsys.readouterr().err
    run.pause()
    warn_if_no_worker(run)
    assert capsys.readouterr().err == ""


def test_a_json_argument_keeps_every_digit():
    assert Decimal(parse_json("--input", "12345678901234567.89")) == Decimal("12345678901234567.89")
    with pytest.raises(InvalidInput, match="--input is not JSON"):
        parse_json("--input", "yes")
