"""The docs' Python examples run, their links resolve, and their generated parts are current."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

import handrail
from handrail.server.api.schemas import NewDecision
from handrail.statemachine.transitions import render_diagram
from scripts import generate_reference
from tests.support.deployment import ROOT
from tests.support.pages import PAGES, get_code_blocks
from tests.support.provider import Provider, anthropic_reply

# The Python examples of release 0.1.0, one script per page. Edit one only to apply an upgrade step of CHANGELOG.md.
# The extension .txt keeps formatters and renaming tools from changing them.
RELEASED_SCRIPTS = sorted((ROOT / "tests/docs/released").glob("*.py.txt"))


def check_example_runs(source, directory, *, is_readme):
    """Run `source` as a script in `directory`, with a fake model provider that requests the README's refund."""
    (directory / "example.py").write_text(source)
    refund_call = {"type": "tool_use", "id": "t", "name": "refund", "input": {"order_id": "A100", "amount": "42.50"}}
    with Provider(anthropic_reply(refund_call), anthropic_reply({"type": "text", "text": "Refunded."})) as provider:
        environment = {**os.environ, "ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "test"}
        process = subprocess.run(
            [sys.executable, "example.py"], cwd=directory, env=environment, capture_output=True, text=True
        )
    assert process.returncode == 0, process.stderr
    if is_readme:
        assert process.stdout == "Refunded.\n"
        assert "refunded 42.50" in str(provider.requests[1])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if get_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_examples_of_a_page_run_as_one_script(page, tmp_path):
    check_example_runs("\n".join(get_code_blocks(page, "python")), tmp_path, is_readme=page.name == "README.md")


@pytest.mark.parametrize("script", RELEASED_SCRIPTS, ids=lambda script: script.name)
def test_the_python_examples_of_the_last_release_still_run(script, tmp_path):
    check_example_runs(script.read_text(), tmp_path, is_readme=script.name == "README.py.txt")


def test_the_json_examples_match_their_types():
    [case], [decision] = (
        get_code_blocks(ROOT / f"docs/{name}.md", "json") for name in ("how-to/evaluating", "reference/http-api")
    )
    assert handrail.Case.model_validate_json(case).checks[0].before == "refund"
    assert NewDecision.model_validate_json(decision).decision_value == {"amount": 80}


def test_every_relative_link_resolves():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            anchors = [heading.lower().replace(" ", "-") for heading in re.findall(r"^#+ (.*)", text, re.M)]
            assert anchor in ("", *anchors), (page.name, target, anchor)


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


def test_the_python_reference_is_current():
    is_current = generate_reference.PAGE.read_text() == generate_reference.render_reference()
    assert is_current, "docs/reference/python.md is stale. Run: python3 scripts/generate_reference.py"


def test_the_state_diagram_matches_the_transition_table():
    assert get_code_blocks(ROOT / "docs/explanation/architecture.md", "mermaid") == [render_diagram() + "\n"]


def test_every_public_name_imports_and_is_in_the_reference():
    reference = (ROOT / "docs/reference/python.md").read_text()
    assert all(getattr(handrail, name) for name in handrail.__all__)
    assert [name for name in handrail.__all__ if f"`{name}`" not in reference] == []


@pytest.mark.timeout(400)  # with no cache, mypy reads every provider's SDK
def test_decorators_keep_types_for_checkers(tmp_path):
    pytest.importorskip("mypy")
    program = """
        from handrail import Handrail, ToolContext
        app = Handrail()
        @app.tool(effect="read")
        def get_size(text: str) -> int: return 1
        @app.tool(effect="write")
        async def send_payment(amount: int, ctx: ToolContext) -> bytes: return b""
        @app.workflow
        async def order_workflow(text: str) -> float:
            reveal_type(await send_payment(await get_size(text)))
            return await get_size(1)
        reveal_type(order_workflow.start(2).result())
    """
    (tmp_path / "typed.py").write_text(textwrap.dedent(program))
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r'Revealed type is "(?:builtins\.)?(\w+)"', report) == ["bytes", "float"]
    assert re.findall(r"typed.py:(\d+): error", report) == ["11", "12"]
