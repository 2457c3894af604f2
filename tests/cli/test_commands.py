import subprocess
import sys

import pytest

from scripts.servers import free_port
from tests.support.shell import Shell

SHOP = """
import handrail
from handrail import Handrail

app = Handrail()

@app.tool(effect="write")
def refund(order: str, amount: int = 10) -> str:
    if order == "flaky":
        raise ConnectionError("reset")
    return f"{amount} for {order}"

@app.workflow
async def settle_order(order: str) -> str:
    return await refund(order)

@app.workflow
async def wait_for_number() -> int:
    return 6 // await handrail.receive("n", type=int)

app.agent("assistant", model="openai:gpt-5")
"""


@pytest.fixture
def handrail(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    return Shell(tmp_path)


APP = "--app", "shop:app"


def test_a_run_is_started_listed_approved_and_shown(handrail):
    assert "Decide with: handrail approve" in handrail("run", "settle_order", "A1", "--id", "order-1", *APP, code=3)
    assert "waiting_for_approval" in handrail("runs")
    [request] = handrail.json("approvals")
    assert request["id"][:10] in handrail("approvals")
    assert "Approved" in handrail("approve", request["id"][:6], "--by", "dana", "--arguments", '{"amount": 4}')
    assert "No worker is running" in handrail.errors
    assert handrail(*APP, "watch", "ord").endswith("4 for A1\n")
    page = handrail("show", "order-1")
    assert all(text in page for text in ("TIMELINE", "━", "dana", "approval.approved", "edited", '"4 for A1"'))
    handrail("approve", request["id"], code=2)
    assert "approved by dana" in handrail.errors


@pytest.mark.parametrize(
    ("typed", "code", "output"),
    [
        ("\nmaybe\ny\n", 0, "10 for A1"),
        ('e\n{"amount": "x"}\ne\n{"amount": 2}\n', 0, "2 for A1"),
        ("n\ntoo much\n", 1, "too much"),
        ("l\n", 3, "Decide with"),
    ],
)
def test_run_asks_on_a_terminal(handrail, typed, code, output):
    assert output in handrail("run", "settle_order", "A1", *APP, typed=typed, code=code)


def test_an_in_doubt_write_is_resolved(handrail):
    assert "may or may not have happened" in handrail(
        "run", "settle_order", "flaky", "--id", "r", *APP, typed="y\nl\n", code=3
    )
    [request] = handrail.json("approvals")
    handrail("resolve", request["id"], "maybe", code=2)
    handrail("resolve", request["id"], "happened", "--result", '"found it"')
    assert handrail.json("watch", "r", *APP)["output"] == "found it"


def test_submit_signal_pause_resume_retry_and_cancel(handrail):
    id = handrail("submit", "wait_for_number", *APP).strip()
    assert [handrail.json(command, id[:8])["state"] for command in ("pause", "resume")] == ["paused", "pending"]
    handrail("signal", id, "n", "0")
    assert "ZeroDivisionError" in handrail("watch", id, *APP, code=1)
    assert "shop.py" in handrail("show", id)
    assert handrail.json("retry", id)["state"] == "pending"
    assert handrail.json("cancel", id) == {"id": id, "state": "cancelled", "started": []}
    assert [run["id"] for run in handrail.json("runs", "--state", "cancelled")] == [id]


def test_control_characters_and_markup_from_users_are_escaped(handrail):
    control_text = "\x1b[2J[bold]x[/nope]\u202eevil\x9b"
    outputs = [
        handrail("run", "settle_order", control_text, "--id", "r", *APP, code=3),
        handrail("approvals"),
        handrail("show", "r"),
    ]
    outputs.append(handrail("watch", "r", *APP, typed="y\n"))
    for output in outputs:
        assert "[bold]x[/nope]\\u202eevil" in output
        assert not {"\x1b", "\u202e", "\x9b"} & set(output)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ("run", "setle_order", "x", *APP),
            'There is no workflow "setle_order". Known: assistant, settle_order, wait_for_number.',
        ),
        (("run", "settle_order", *APP), "Bad input for settle_order: order: Field required"),
        (("run", "settle_order", "--input", "{", *APP), "--input is not JSON"),
        (("run", "settle_order", "x", "--app", "nope:app"), "No module named 'nope'"),
        (("run", "settle_order", "x", "--app", "shop:ap"), "Did you mean shop:app?"),
        (
            ("run", "settle_order", "x", "--app", "broken:app"),
            "ZeroDivisionError: division by zero (broken.py, line 2)",
        ),
        (("worker",), "Pass --app module:attribute"),
        (("flower",), "Set HANDRAIL_BROKER_URL"),
        (("show", "nothing"), "There is no run nothing"),
        (("runs", "--state", "stuck"), '"stuck" is not a state'),
        (("runs", "--database-url", "postgresql://me@127.0.0.1:PORT/x"), "Cannot use the database"),
        (("worker", *APP, "--database-url", "postgresql://me@127.0.0.1:PORT/x"), "Cannot use the database"),
        (("demo",), "add --yes"),
    ],
)
def test_bad_input_gets_one_clear_line(handrail, arguments, message):
    assert handrail(*(argument.replace("PORT", str(free_port())) for argument in arguments), code=2) == ""
    [line] = handrail.errors.splitlines()
    assert message in line


def test_errors_are_json_too(handrail):
    assert handrail.json("show", "nothing", code=2)["error"]["code"] == "not_found"


def test_a_missing_api_key_is_named(handrail):
    assert "OPENAI_API_KEY" in handrail("run", "assistant", "hi", *APP, code=1).splitlines()[-1]
    assert handrail.errors == ""


def test_db_upgrade_sets_up_and_is_repeatable(handrail):
    assert [handrail.json("db", "upgrade")["before"] for _ in range(2)] == [None, "0002"]


def test_the_demo_kills_its_worker_and_refunds_once(handrail):
    output = handrail.json("demo", "--yes")
    assert (output["state"], output["worker_killed"], output["attempts"]) == ("done", True, 2)
    assert output["refunds"] == [{"order_id": "A100", "amount": "42.50"}]
    assert not (handrail.directory / "handrail.db").exists()


def test_the_demo_names_its_stand_in_model_and_pays_nothing_after_a_rejection(handrail):
    output = handrail("demo", typed="n\nno proof\n")
    assert "stand-in" in output
    assert "Refunds in the shop's database: 0" in output


def test_help_imports_no_heavy_library():
    program = "import sys, handrail.cli.main; print({'rich', 'pydantic_core', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
