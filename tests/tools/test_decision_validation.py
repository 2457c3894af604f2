"""A decision is validated when it is made, and what only a worker can refuse is kept for the next request."""

import json
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
)
from pydantic.alias_generators import to_camel
from starlette.testclient import TestClient
from typer.testing import CliRunner

import handrail
from handrail import Approval, Client, InvalidInput, NotAllowed, ToolContext
from handrail.cli.main import cli
from handrail.core.values.codec import Codec
from handrail.engine.input_schemas import apply_edits, check_value, describe_value
from tests.support.flows import define_calling_workflow

Money = Annotated[Decimal, Field(gt=0, le=500, decimal_places=2)]


class Order(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    order_id: str
    ship_on: date | None = None


class Color(Enum):
    RED = "red"


class Permission(Flag):
    READ = 1
    WRITE = 2


class Card(BaseModel):
    kind: Literal["card"]
    expires: date


class Cash(BaseModel):
    kind: Literal["cash"]


class Tree(BaseModel):
    planted: date
    branches: list[Tree] = []


class Code(BaseModel):
    model_config = ConfigDict(str_max_length=3, extra="forbid")
    text: str


@dataclass
class Window:
    opens: time
    days: int = 1


class Point(NamedTuple):
    x: int


def require_even(number: int) -> int:
    if number % 2:
        raise ValueError("it must be even")
    return number


Even = Annotated[int, AfterValidator(require_even)]
EuropeanDate = Annotated[date, BeforeValidator(lambda text: "-".join(reversed(str(text).split("/"))))]

# The type, a valid value, an invalid one, and the start of the error.
CASES = [
    (date, "2027-04-15", "15/04/2027", "Input should be a valid date"),
    (Annotated[date, Field(ge=date(2027, 1, 1))], "2027-01-01", "2026-12-31", "Input should be greater"),
    (datetime, "2027-04-15T09:30", 20270415, "Input should be a date and time"),
    (datetime, "2027-04-15", "20270415", "Input should be a date and time"),
    (AwareDatetime, "2027-04-15T09:30:00+02:00", "2027-04-15T09:30:00", "Input should have timezone"),
    (Annotated[timedelta, Field(le=timedelta(hours=1))], "PT60M", "PT61M", "Input should be less"),
    (Decimal, 68.5, "68,50", "Input should be a valid decimal"),
    (Decimal, "1E+3", "NaN", "Input should be a finite number"),
    (Money, "500.00", "500.01", "Input should be less"),
    (Money | None, None, "1.005", "Decimal input should have no more than 2 decimal places"),
    (Annotated[float, Field(multiple_of=0.01)], 0.07, 0.075, "Input should be a multiple"),
    (int, 80.0, True, "Input should be an integer"),
    (Annotated[str, Field(pattern=r"^\p{L}+$")], "Zoë", "Z0e", "String should match"),
    (UUID, "0" * 32, "0" * 31, "Input should be a valid UUID"),
    (HttpUrl, "https://example.com/a", "ftp://example.com", "URL scheme should be"),
    (Color, "red", "blue", "Input should be 'red'"),
    (int | date, "2027-04-15", "soon", "Input should be an integer"),
    (dict[int, date], {"1": "2027-04-15"}, {"1": "2027-02-30"}, "1: Input should be a valid date"),
    (set[UUID], ["0" * 32], ["x"], "0: Input should be a valid UUID"),
    (tuple[int, date], [1, "2027-04-15"], [1], "1: Field required"),
    (tuple[date, ...], ["2027-04-15"] * 2, ["2027-04-15", ""], "1: Input should be a valid date"),
    (Order, {"orderId": "A1"}, {"order_id": "A1", "shipOn": "x"}, "shipOn: Input should be a valid date"),
    (Window, {"opens": "09:00"}, {"opens": "25:00"}, "opens: Input should be in a valid time"),
    (Code, {"text": "abc"}, {"text": "abcd"}, "text: String should have at most 3"),
    (Code, {"text": "abc"}, {"text": "abc", "other": 1}, "other: Extra inputs"),
    (Annotated[int, Field(gt=0), PlainSerializer(str)], "1", "0", "Input should be greater"),
    (tuple[Permission, int], [3, 1], [3, "x"], "1: Input should be an integer"),
    (Point, [1], ["x"], "0: Input should be an integer"),
    (Annotated[Card | Cash, Field(discriminator="kind")], {"kind": "cash"}, {"kind": "card"}, "card.expires: Field"),
    (
        Tree,
        {"planted": "2027-04-15"},
        {"planted": "2027-04-15", "branches": [{"planted": "x"}]},
        "branches.0.planted: Input should be a valid date",
    ),
]


@pytest.mark.parametrize(("annotation", "valid", "invalid", "error"), CASES)
def test_stored_schema_validates_without_the_type(annotation, valid, invalid, error):
    codec = Codec(annotation)
    schema = json.dumps(describe_value(codec))
    codec.normalize_json(json.dumps(valid))
    check_value(schema, json.dumps(valid))
    with pytest.raises(InvalidInput, match=f"^{re.escape(error)}"):
        check_value(schema, json.dumps(invalid))


def test_a_format_that_only_a_before_validator_parses_is_left_to_the_worker():
    class Visit(BaseModel):
        day: EuropeanDate
        guests: int

    schema = json.dumps(describe_value(Codec(Visit)))
    with pytest.raises(InvalidInput, match=r"^guests: Input should be an integer$"):
        check_value(schema, json.dumps({"day": "15/04/2027", "guests": "two"}))


def test_a_request_stored_with_only_a_json_schema_can_be_edited_despite_aliases():
    properties = {"order": Order.model_json_schema(), "pay_on": {"type": "string", "format": "date"}}
    schema, arguments = json.dumps({"properties": properties}), '{"order":{"order_id":"A1"},"pay_on":"2027-04-01"}'
    assert json.loads(apply_edits(schema, arguments, '{"pay_on":"2027-04-15"}'))["pay_on"] == "2027-04-15"
    with pytest.raises(InvalidInput, match=r"^pay_on: '15/04/2027' is not a 'date'$"):
        apply_edits(schema, arguments, '{"pay_on":"15/04/2027"}')


def define_refund(app, **options):
    @app.tool(effect="write", **options)
    def issue_refund(order: Order, amount: Money, pay_at: datetime, parts: Even = 2) -> list[str]:
        return [order.order_id, str(amount), pay_at.isoformat(), str(parts)]

    return define_calling_workflow(app, issue_refund, Order(orderId="A1"), Decimal("120.50"), datetime(2027, 4, 1))


def create_http_client(app):
    key = app.keys.create("dana", ["approve"])
    return TestClient(app.asgi(), base_url="http://localhost", headers={"Authorization": f"Bearer {key}"})


def run_command(database_url, *arguments):
    return CliRunner().invoke(cli, arguments, env={"HANDRAIL_DATABASE_URL": database_url, "COLUMNS": "300"})


def get_link_path(request):
    return "/a/" + request.url("dana").partition("/a/")[2]


def test_every_interface_refuses_an_invalid_edit_without_user_code(harness, database_url):
    run = harness.start(define_refund(harness.app))
    client, edits = Client(database_url, ""), {"amount": "68.50", "pay_at": "15/04/2027"}
    [request], http = client.approvals(), create_http_client(client)
    expected = "pay_at: Input should be a valid datetime"

    with pytest.raises(InvalidInput, match=expected):
        request.approve(by="dana", arguments=edits)
    response = http.post(f"/v1/approvals/{request.id}/decision", json={"decision": "approve", "arguments": edits})
    assert (response.status_code, expected in response.text) == (422, True)
    form = {"decision": "approve", "version": request.version, "f.1": "68.50", "f.2": "15/04/2027"}
    page = http.post(get_link_path(request), data=form)
    assert (page.status_code, expected in page.text, 'value="68.50"' in page.text) == (422, True, True)
    command = run_command(database_url, "approve", request.id, "--arguments", json.dumps(edits))
    assert expected in f"{command.output} {command.exception}"

    [unchanged] = run.approvals()
    assert (unchanged.id, unchanged.arguments["amount"], unchanged.decisions) == (request.id, "120.50", [])
    assert unchanged.schema.keys() <= {"$defs", "additionalProperties", "properties", "required", "title", "type"}
    client.close()


@pytest.mark.parametrize("field", ["order_id", "orderId"])
def test_a_valid_edit_runs_after_one_approval_however_it_is_spelled(sqlite_app, field):
    run = define_refund(sqlite_app).start()
    run.wait()
    [request], http = run.approvals(), create_http_client(sqlite_app)
    with pytest.raises(InvalidInput, match=r"order\.shipon: Extra inputs.*amout: Extra inputs"):
        request.approve(by="dana", arguments={"order": {field: "B2", "shipon": "2027-04-15"}, "amout": 1})
    edits = {"order": {field: "B2"}, "amount": 68.5, "pay_at": "2027-04-15 09:30"}
    for _ in range(2):  # The resend is recognized although its spelling differs from the stored one.
        response = http.post(f"/v1/approvals/{request.id}/decision", json={"decision": "approve", "arguments": edits})
        assert response.json()["status"] == "approved"
    assert (run.wait(), run.result()) == ("done", ["B2", "68.5", "2027-04-15T09:30:00", "2"])


def test_a_top_level_alias_replaces_its_argument(sqlite_app):
    @sqlite_app.tool(effect="write")
    def issue_refund(amount: Annotated[int, Field(alias="Amount")]) -> int:
        return amount

    run = define_calling_workflow(sqlite_app, issue_refund, 500).start()
    run.wait()
    run.approvals()[0].approve(by="dana", arguments={"Amount": 80})
    assert (run.wait(), run.result()) == ("done", 80)


class Patch(BaseModel):
    name: str | None = None
    seats: int = 1
    starts_on: date | None = None


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"note": "b"}, ["name"]),
        ({"patch": {"seats": 2}}, ["seats"]),
        ({"patch": Patch(starts_on=None)}, ["starts_on"]),
    ],
)
def test_an_edit_sets_no_field_that_was_left_unset(sqlite_app, edits, expected):
    @sqlite_app.tool(effect="write")
    def update_account(patch: Patch, note: str) -> list[str]:
        return sorted(patch.model_fields_set)

    run = define_calling_workflow(sqlite_app, update_account, Patch(name="x"), "a").start()
    run.wait()
    run.approvals()[0].approve(by="dana", arguments=edits)
    assert (run.wait(), run.result(20)) == ("done", expected)


def test_edits_of_http_and_json_schema_tools_are_validated(sqlite_app):
    schema = {"properties": {"ship_on": {"type": "string", "format": "date"}, "order_id": {"type": "string"}}}
    tools = (
        sqlite_app.tool_from_schema("ship", schema, lambda **arguments: None, effect="write"),
        sqlite_app.http_tool("ship_remote", "POST", "http://127.0.0.1/orders", input=Order, effect="write"),
    )
    for tool in tools:
        run = define_calling_workflow(sqlite_app, tool, order_id="A1").start()
        run.wait()
        with pytest.raises(InvalidInput, match="ship_on: "):
            run.approvals()[0].approve(by="dana", arguments={"ship_on": "2027-02-30"})


def test_an_invalid_edit_of_a_tool_that_allows_none_is_not_allowed(sqlite_app):
    run = define_refund(sqlite_app, approval=Approval(allow_edit=False)).start()
    run.wait()
    with pytest.raises(NotAllowed, match="may not be edited"):
        run.approvals()[0].approve(by="dana", arguments={"amount": "x"})


def test_a_reopened_request_keeps_the_edits(harness, database_url):
    run, http = harness.start(define_refund(harness.app)), create_http_client(harness.app)
    run.approvals()[0].approve(by="dana", arguments={"amount": "68.50", "parts": 3})
    harness.drain()
    [request] = run.approvals()
    assert (request.arguments["amount"], request.arguments["parts"]) == ("68.50", 3)
    outputs = http.get(f"/v1/approvals/{request.id}").text, http.get(get_link_path(request)).text
    for output in (*outputs, run_command(database_url, "approvals").output):
        assert "68.50" in output and "parts: Value error, it must be even" in output
    request.approve(by="dana", arguments={"parts": 4})
    assert run.result()[1::2] == ["68.50", "4"]


def test_an_awaited_signal_is_validated_when_it_is_sent(harness):
    run = harness.start(define_calling_workflow(harness.app, handrail.receive, "ship_on", type=date))
    with pytest.raises(InvalidInput, match="Input should be a valid date"):
        run.signal("ship_on", "15/04/2027")
    run.signal("ship_on", "2027-04-15")
    assert run.result(20) == "2027-04-15"


class Count(BaseModel):
    taken_on: date
    boxes: Even


def start_question(harness):
    return harness.start(define_calling_workflow(harness.app, handrail.ask, "How many?", type=Count))


def start_in_doubt_write(harness):
    @harness.app.tool(effect="write", approval=False)
    def count_stock() -> Count:
        raise ConnectionError

    return harness.start(define_calling_workflow(harness.app, count_stock))


@pytest.mark.parametrize(
    ("start_run", "decision"),
    [(start_question, "answer"), (start_in_doubt_write, "happened")],
    ids=["answer", "result"],
)
def test_an_answer_or_result_is_validated_and_kept_if_the_worker_refuses_it(harness, database_url, start_run, decision):
    def submit_value(value):
        [request] = run.approvals()
        request.answer(value, by="dana") if decision == "answer" else request.resolve(decision, by="dana", result=value)
        harness.drain()

    run, http = start_run(harness), create_http_client(harness.app)
    assert run.approvals()[0].previous_value is None
    with pytest.raises(InvalidInput, match="taken_on: Input should be a valid date"):
        submit_value({"taken_on": "15/04/2027", "boxes": 2})
    submit_value(value := {"taken_on": "2031-04-15", "boxes": 3})
    [request] = run.approvals()
    assert request.previous_value == http.get(f"/v1/approvals/{request.id}").json()["previous_value"] == value
    assert "2031-04-15" in run_command(database_url, "approvals").output
    assert 'value="2031-04-15"' in http.get(get_link_path(request)).text
    http.post(get_link_path(request), data={"decision": decision, "version": request.version, "f.1": "4"})
    assert run.result(20) == {"taken_on": "2031-04-15", "boxes": 4}


@pytest.mark.parametrize("corrected_by", ["person", "callback"])
def test_a_deferred_result_is_validated_and_kept_if_the_worker_refuses_it(harness, corrected_by):
    app, tokens = harness.app, []

    @app.tool(effect="write", approval=False, idempotent=True)
    def count_stock(ctx: ToolContext) -> Count:
        tokens.append(ctx.callback_token)
        return ctx.defer(timeout="1h")

    run = harness.start(define_calling_workflow(app, count_stock))
    with pytest.raises(InvalidInput, match="taken_on: Input should be a valid date"):
        app.complete(tokens[0], result={"taken_on": "15/04/2027", "boxes": 2})
    assert app.complete(tokens[0], result=(value := {"taken_on": "2027-04-15", "boxes": 3, "ignored": True}))
    harness.advance("2h")
    [request] = run.approvals()
    assert (request.kind, request.previous_value) == ("in_doubt", value)
    corrected = {"taken_on": "2027-04-15", "boxes": 4}
    if corrected_by == "person":
        request.resolve("happened", by="dana", result=corrected)
    else:
        assert app.complete(tokens[0], result=corrected)
    assert (run.result(20), len(tokens), run.approvals()) == (corrected, 1, [])
