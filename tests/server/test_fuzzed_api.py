"""Schemathesis, on the server's own OpenAPI document."""

import os
import subprocess
import sys

import pytest

from handrail import Handrail
from tests.support.shop import Shop

EXAMPLES = os.environ.get("HANDRAIL_TEST_EXAMPLES", "8")


@pytest.mark.timeout(900)
def test_no_generated_request_gets_a_5xx_or_an_undocumented_answer(postgres, tmp_path):
    """On PostgreSQL, which refuses more than SQLite does. The ids exist, so that requests get past the look-up."""
    app = Handrail(postgres.new_database())
    with Shop(app) as shop:
        _, request = shop.start_until_request("settle")
        app.workflows["echo"].options(id=request.id).run("ended, so that its stream ends too")
        app.workflows["echo"].batch(["wait", "fail"], id=request.id)
        key = app.keys.create("fuzzer", ["admin", "delegate"])
        (tmp_path / "schemathesis.toml").write_text(
            f'[[operations]]\ninclude-path-regex = "id"\nparameters = {{ "path.id" = "{request.id}" }}\n'
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{shop.url}/openapi.json", "--no-color"]
        command += ["--header", f"Authorization: Bearer {key}", "--max-examples", EXAMPLES, "--seed", "1"]
        command += ["--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"]
        command += ["--phases", "fuzzing", "--suppress-health-check", "all"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    app.close()
    print(done.stdout[-4000:])
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    assert "passed" in done.stdout
