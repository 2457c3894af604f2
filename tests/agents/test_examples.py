import json
import os
import subprocess
import sys

import pytest

from handrail import Handrail
from tests.agents.helpers import WordCountEmbedder
from tests.support.deployment import ROOT


def run_python(directory, *arguments):
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT}/examples"}
    environment.pop("MODEL", None)
    return subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("example", "expected_output"),
    [
        ("customer_support", ["taken back", "needs approval", "success: I have refunded $42.50.", "Refunds paid: 1"]),
        ("research_planner", ["looked up {'topic': 'grants'}", "success, after 11 model calls"]),
        ("review_team", ["web_engineer, proposal", "lead, verdict", "success: I opened a change"]),
    ],
)
def test_an_example_runs_with_no_key(tmp_path, example, expected_output):
    process = run_python(tmp_path, ROOT / "examples" / f"{example}.py")
    assert [text for text in expected_output if text not in process.stdout] == [], process.stdout + process.stderr


def test_the_command_line_runs_turns_and_lists_and_deletes_what_agents_keep(tmp_path):
    def run_cli(*arguments):
        return run_python(tmp_path, "-m", "handrail", *arguments)

    process = run_cli("run", "support", "A100 is broken", "--session", "chat", "--app", "customer_support:app")
    assert (process.returncode, "Would you like a refund?" in process.stdout) == (0, True), process.stderr
    assert "> A100 is broken\n  get_order" in run_cli("session", "show", "chat").stdout
    assert json.loads(run_cli("session", "list", "--json").stdout)[0]["last_turn"] == 1
    app = Handrail(f"sqlite:///{tmp_path}/handrail.db")
    [id] = app.memory("notes", embeddings=WordCountEmbedder()).add("Tea is out.", source="stock list")
    assert "Tea is out. (stock list)" in run_cli("memory", "list", "notes").stdout
    assert [run_cli(*words).returncode for words in (("memory", "delete", id[:8]), ("session", "delete", "chat"))] == [
        0,
        0,
    ]
    assert (app.memories(), app.sessions()) == ([], [])
    app.close()
    (tmp_path / "wrong.py").write_text(
        "import handrail\napp = handrail.Handrail()\n"
        "app.agent('a', model='openai:gpt-5', instructions=handrail.Instructions('{{ shop }}'))"
    )
    check_process = run_cli("check", "--app", "wrong:app")
    assert (check_process.returncode, 'undefined variable "shop"' in check_process.stdout) == (1, True)
