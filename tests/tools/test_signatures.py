"""Tools and workflows as people write them: any callable, any default, any annotation, any JSON Schema."""

import functools
import json
import math
from contextvars import ContextVar
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from handrail import Approval, DefinitionError, Handrail, InvalidInput, ToolContext
from handrail.core.values.signature import Contract
from handrail.testing import ScriptedModel, call
from tests.support.flows import define_calling_workflow

if TYPE_CHECKING:
    from collections.abc import Iterator
    from fractions import Fraction

    import handrail as typing_only


def send_payment(account: str, amount: Decimal, currency: str = "EUR") -> str:
    """Send a payment.

    Args:
        amount: How much.
        account: The bound account.
    """
    return f"{account} {amount!r} {currency}"


class Bank:
    """Send a payment."""

    account = "account-1"

    def __call__(self, amount: Decimal) -> str:
        return send_payment(self.account, amount)

    async def send(self, amount: Decimal) -> str:
        """Send a payment."""
        return send_payment(self.account, amount)

    @classmethod
    def send_for_class(cls, amount: Decimal) -> str:
        """Send a payment."""
        return send_payment(cls.account, amount)


class AsyncBank:
    async def __call__(self, amount: Decimal, *, account: str) -> str:
        """Send a payment."""
        return send_payment(account, amount)


def wrap_function(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def get_results(model):
    return [turn[0].content for turn in model.conversations[-1].turns if isinstance(turn, list | tuple)]


@pytest.mark.parametrize(
    "fn",
    [
        functools.partial(send_payment, "account-1"),
        functools.partial(send_payment, account="account-1"),
        functools.update_wrapper(functools.partial(send_payment, account="account-1"), send_payment),
        wrap_function(functools.partial(send_payment, account="account-1")),
        functools.partial(wrap_function(send_payment), account="account-1"),
        functools.partial(AsyncBank(), account="account-1"),
        Bank(),
        Bank().send,
        Bank.send_for_class,
    ],
)
def test_any_callable_is_a_typed_tool_whose_bound_values_the_model_cannot_see_or_override(sqlite_app, fn):
    tool = sqlite_app.tool(effect="write", approval=False, name="pay")(fn)
    model = ScriptedModel(call("pay", amount="1", account="account-2"), call("pay", amount="9.50"), "done")
    sqlite_app.agent("agent", model=model, tools=[tool]).run("go")
    [spec] = model.conversations[0].tools
    assert spec.description == "Send a payment." and "account" not in repr(spec)
    refused, sent = get_results(model)
    assert "account: Extra inputs are not permitted" in refused
    assert sent == "account-1 Decimal('9.50') EUR"


def test_a_partial_or_callable_object_is_a_workflow_and_needs_no_name(sqlite_app):
    assert sqlite_app.workflow(functools.partial(AsyncBank(), account="a")).run("1.0") == "a Decimal('1.0') EUR"
    assert [sqlite_app.tool(effect="read")(fn).name for fn in (functools.partial(send_payment, "a"), Bank())] == [
        "send_payment",
        "Bank",
    ]


def test_stored_arguments_of_version_0_1_may_repeat_a_bound_value():
    codec = Contract.from_function("pay", functools.partial(send_payment, account="a")).arguments
    stored = '{"amount":"1","account":"a","currency":"EUR"}'
    assert codec.decode(stored) == {"amount": 1, "currency": "EUR"} and codec.is_equivalent(
        stored, codec.normalize_json(stored)
    )


def test_a_hook_keeps_its_bound_value(harness):
    def exceeds_limit(limit, **arguments):
        return arguments["amount"] > limit

    @harness.app.tool(effect="write", approval=Approval(when=functools.partial(exceeds_limit, limit=10)))
    def spend_amount(amount: int, limit: int) -> None: ...

    assert harness.start(define_calling_workflow(harness.app, spend_amount, 50, 100)).state == "waiting_for_approval"
    assert harness.start(define_calling_workflow(harness.app, spend_amount, 5, 0)).state == "done"


def test_a_method_decorated_in_its_class_is_refused_with_the_fix(sqlite_app):
    with pytest.raises(DefinitionError, match=r"scale is a method of .*Calculator.*\(instance\.scale\)"):

        class Calculator:
            @sqlite_app.tool(effect="read")
            def scale(self, number: int) -> int: ...


def test_a_callable_object_that_is_a_generator_is_refused(sqlite_app):
    class Pages:
        def __call__(self):
            yield 1

    with pytest.raises(DefinitionError, match="is a generator"):
        sqlite_app.tool(effect="read", name="pages")(Pages())


class Mode(Enum):
    FAST = 1


MISSING = object()


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (int, MISSING),
        (Any, MISSING),
        (float, math.inf),
        (Any, (1, 2)),
        (Any, Mode.FAST),
        (Mode, Mode.FAST),
        (int, None),
        (int, "auto"),
        (Any, str.lower),
        (bytes, b"\xff"),
        (date, date.max),
        (SecretStr, SecretStr("hunter2")),
        (Annotated[int, Field(gt=0)], -1),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("uses_field", [False, True])
def test_a_tool_and_its_hook_receive_an_unusual_default(sqlite_app, annotation, default, uses_field):
    received = []
    declared = Field(default, description="An option.") if uses_field else default

    @sqlite_app.tool(effect="write", approval=Approval(when=lambda option: received.append(option)))
    def run_action(option: annotation = declared) -> None:
        received.append(option)

    model = ScriptedModel(call("run_action"), "done")
    sqlite_app.agent("agent", model=model, tools=[run_action]).run("go")
    define_calling_workflow(sqlite_app, run_action).run()
    define_calling_workflow(sqlite_app, run_action, default).run()
    assert [(type(option), option) for option in received] == [(type(default), default)] * 6
    schema_text = json.dumps(run_action.definition.contract.documented[1], allow_nan=False)
    assert "hunter2" not in schema_text and ("An option." in schema_text) is uses_field


def get_total(order: LaterOrder) -> LaterOrder:
    return order


LATER_CONTRACT = Contract.from_function("get_total", get_total)


class LaterOrder(BaseModel):
    total: Decimal


def test_an_annotation_may_name_a_class_that_is_defined_below():
    assert LATER_CONTRACT.argument_names == ("order",)
    assert LATER_CONTRACT.arguments.decode('{"order": {"total": 1.50}}') == {"order": LaterOrder(total="1.50")}
    assert LATER_CONTRACT.result.encode(LaterOrder(total=2)) == '{"total":"2"}'


def test_annotations_that_are_not_needed_may_be_imported_under_type_checking(sqlite_url):
    def lifespan() -> Iterator[int]:
        yield 7

    def exceeds_limit(amount: Fraction) -> bool:
        return False

    def undo_action(result: Fraction) -> None: ...

    app = Handrail(sqlite_url, lifespan=lifespan)

    @app.tool(effect="write", approval=Approval(when=exceeds_limit), undo=undo_action)
    def add_deps(amount: int, context: typing_only.ToolContext | None) -> int:
        return amount + context.deps

    assert define_calling_workflow(app, add_deps, 1).run() == 8
    app.close()


def test_an_annotation_that_is_needed_and_undefined_is_refused_naming_the_parameter(sqlite_app):
    def scale(count: int, factor: Fraction) -> None: ...

    with pytest.raises(DefinitionError, match=r"parameter factor: name 'Fraction' is not defined.*TYPE_CHECKING"):
        sqlite_app.tool(effect="read")(scale)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"properties": {"a": {"type": "string", "default": None}}}, {"a": None}, {"a": 1}),
        ({"properties": {"a": True, "b": False}}, {"a": 1}, {"b": 1}),
        ({"type": ["object", "null"], "required": ["a"]}, {"a": 1}, {}),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": {"type": "integer"}}}}}, {"a": 1}, {"a": "x"}),
        ({"properties": {"a": {"items": [{"type": "integer"}]}}}, {"a": [1, "x"]}, {"a": ["x"]}),
        ({"properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}}, {"a": 1}, {"a": 0}),
        ({"properties": {"a": {"pattern": r"^\p{L}+$"}}}, {"a": "é"}, {"a": "1"}),
        ({"properties": {"a": {"pattern": r"^(?<year>\d{4})(?!x)"}}}, {"a": "2024"}, {"a": "2024x"}),
        ({"properties": {"a": {"multipleOf": 0.01}}}, {"a": 19.99}, {"a": 19.999}),
    ],
)
def test_any_valid_json_schema_defines_a_tool(sqlite_app, schema, valid, invalid):
    received = []
    tool = sqlite_app.tool_from_schema(
        "act", schema, lambda **arguments: received.append(arguments), effect="read", description="Act."
    )
    model = ScriptedModel(call("act", **invalid), call("act", **valid), "done")
    sqlite_app.agent("agent", model=model, tools=[tool]).run("go")
    assert received == [valid]


def test_a_hook_may_name_a_property_behind_a_reference():
    schema = {"allOf": [{"$ref": "#/$defs/A"}, {"$ref": "#"}], "$defs": {"A": {"properties": {"a": {}}}}}
    assert Contract.from_schema(schema).argument_names == ("a",)


@pytest.mark.parametrize("schema", [{"type": "array"}, {"properties": {"a": {"pattern": "("}}}, {"required": 1}, "{}"])
def test_an_invalid_json_schema_is_refused(schema):
    with pytest.raises(DefinitionError, match=r"(?i)schema"):
        Contract.from_schema(schema)


def test_a_schema_tool_accepts_neither_a_bound_keyword_nor_an_unknown_one():
    schema = {"properties": {"account": {}, "amount": {}}, "required": ["account", "amount"]}
    contract = Contract.from_schema(schema, None, functools.partial(send_payment, account="a"))
    assert "account" not in repr(contract.documented)
    assert contract.arguments.decode('{"amount": 1}') == {"amount": 1}
    for name in ("account", "other"):
        with pytest.raises(InvalidInput, match=f"{name}: there is no such argument"):
            contract.arguments.decode(json.dumps({"amount": 1, name: "b"}))


@pytest.mark.parametrize(
    "parameter_section",
    [
        "Args:\n    sql: The query,\n        in full.\n\n",
        "Parameters\n----------\nsql : str\n    The query,\n    in full.\n\n",
        ":param sql: The query,\n    in full.\n",
    ],
)
def test_only_the_parameter_section_leaves_a_docstring(parameter_section):
    def run_query(sql: str) -> None: ...

    rest = "Returns:\n    The rows.\n\nExamples:\n    SELECT 1\n\nIMPORTANT: amounts are in cents."
    run_query.__doc__ = f"Run a query.\n\n{parameter_section}{rest}"
    description, schema = Contract.from_function("query", run_query).documented
    assert description == f"Run a query.\n\n{rest}"
    assert schema["properties"]["sql"]["description"].split() == ["The", "query,", "in", "full."]
    assert Contract.from_schema({}, run_query.__doc__).documented[0] == run_query.__doc__


def test_a_sync_tool_and_its_hooks_see_the_context_variables_of_the_workflow(sqlite_app):
    request_id, seen = ContextVar("request_id", default="unset"), {}

    def record_request_id(hook_name):
        seen[hook_name] = request_id.get()

    @sqlite_app.tool(
        effect="write",
        approval=Approval(when=lambda: record_request_id("when")),
        reconcile=lambda: record_request_id("reconcile") or 1,
    )
    def run_action(ctx: ToolContext) -> int:
        record_request_id("tool")
        raise ConnectionError

    @sqlite_app.workflow
    async def set_request_id() -> int:
        request_id.set("request-7")
        return await run_action()

    assert set_request_id.run() == 1
    assert seen == dict.fromkeys(["when", "tool", "reconcile"], "request-7")
