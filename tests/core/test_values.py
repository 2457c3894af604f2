"""What code passes is what a tool, a workflow and a model receive, or it is refused naming the field."""

import dataclasses
import itertools
import json
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import AliasPath, BaseModel, ConfigDict, Field, PlainSerializer, PrivateAttr, RootModel, computed_field

import handrail
from handrail import DefinitionError, InvalidInput, RunConflict, RunFailed
from handrail.core.values.argument_digest import PassedArguments, is_same_input
from handrail.core.values.codec import ANY_CODEC, Codec
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import merge_objects
from handrail.core.values.signature import Contract
from handrail.models.base import ToolRequest
from handrail.testing import ScriptedModel, call
from handrail.tools.http.input import TypedArguments
from tests.support.flows import define_calling_workflow


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    active: bool = True


class Payment(BaseModel):
    amount: Decimal


class CardPayment(Payment):
    last_digits: str


class Charge(BaseModel):
    kind: Literal["charge"] = "charge"
    amount: int


class Refund(BaseModel):
    kind: Literal["refund"] = "refund"
    amount: int


class Deposit(BaseModel):
    amount: int
    fee: int = 0


class Withdrawal(BaseModel):
    amount: int
    reason: str = ""


class Attachment(BaseModel):
    data: bytes = Field(max_length=8)


class Document(BaseModel):
    pages: list[str]


class Authenticated(BaseModel):
    _token: str = PrivateAttr("")


class Color(StrEnum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float


@dataclasses.dataclass
class LabeledPoint(Point):
    label: str


@dataclasses.dataclass
class Stream:
    items: Iterable[int]


def round_trip(annotation, value, **options):
    codec = Codec(annotation, **options)
    return codec.decode(codec.encode(value))


def test_unset_fields_survive_a_result_an_approval_and_a_crash(harness):
    @harness.app.tool(effect="read")
    def build_patch() -> Patch:
        return Patch(name="New")

    @harness.app.tool(effect="write")
    def update(patch: Patch) -> dict:
        return patch.model_dump(exclude_unset=True)

    @harness.app.workflow
    async def rename_record(first: Patch) -> list[dict]:
        return [first.model_dump(exclude_unset=True), await update(await build_patch())]

    harness.crash(after="build_patch")
    run = harness.start(rename_record, Patch(email=None))
    [request] = run.approvals()
    assert request.arguments == {"patch": {"name": "New", "active": True}}
    assert run.steps()[0].output == {"name": "New", "email": None, "active": True}
    request.approve(by="dana")
    harness.drain()
    assert run.result() == [{"email": None}, {"name": "New"}]


@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (dict[int, list[Patch]], lambda patch: {7: [patch]}, lambda value: value[7][0]),
        (tuple[int, Patch | None], lambda patch: (1, patch), lambda value: value[1]),
        (RootModel[list[Patch]], lambda patch: [patch], lambda value: value.root[0]),
    ],
)
def test_unset_fields_survive_in_containers(annotation, wrap, unwrap, is_input):
    decoded = round_trip(annotation, wrap(Patch(name='"\t\r:', email=None)), is_input=is_input)
    assert unwrap(decoded).model_dump(exclude_unset=True) == {"name": '"\t\r:', "email": None}


def test_merging_an_edit_keeps_the_unset_fields_of_other_arguments():
    codec = Codec(dict[str, Patch], is_input=True)
    merged = merge_objects(codec.encode({"a": Patch(name="A"), "b": Patch()}), '{"b": {"active": false}}')
    decoded = codec.decode(codec.normalize_json(merged))
    assert [patch.model_fields_set for patch in decoded.values()] == [{"name"}, {"active"}]


@pytest.mark.parametrize("options", [{}, {"omit_defaults": True}])
def test_a_generated_default_is_stored_and_an_invalid_default_is_restored(options):
    class Order(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        note: str = None

    codec = Codec(Order)
    stored = codec.normalize_json("{}", **options)
    assert codec.decode(stored) == codec.decode(stored)
    assert (codec.decode(stored).note, codec.decode(stored).model_fields_set) == (None, set())


@pytest.mark.parametrize("extra", ["ignore", "forbid", "allow"])
def test_the_model_and_the_workflow_receive_computed_fields(sqlite_app, extra):
    class Line(BaseModel):
        model_config = ConfigDict(extra=extra)
        quantity: int

        @computed_field
        @property
        def total(self) -> int:
            return self.quantity * 3

    @sqlite_app.tool(effect="read")
    def get_lines() -> list[Line]:
        return [Line(quantity=2)]

    @sqlite_app.workflow
    async def read_lines() -> list[Line]:
        return await get_lines()

    model = ScriptedModel(call("get_lines"), "done")
    sqlite_app.agent("agent", model=model, tools=[get_lines]).run("go")
    assert json.loads(model.conversations[1].turns[-1][0].content) == [{"quantity": 2, "total": 6}]
    assert read_lines.run() == [Line(quantity=2)]


def test_a_type_that_shows_a_loss_is_refused_at_definition(sqlite_app):
    class User(BaseModel):
        password_hash: str = Field("", exclude=True)

    class Accepted(BaseModel):
        message: str

    class Declined(BaseModel):
        message: str = Field("no", description="Why.")

    def save_users(users: list[User]) -> None: ...

    async def decide_requests() -> dict[str, Accepted | Declined]: ...

    with pytest.raises(DefinitionError, match=r"parameter users of save.*password_hash has exclude=True"):
        sqlite_app.tool(effect="write")(save_users)
    with pytest.raises(DefinitionError, match=r"result of decide.*Accepted and Declined have the same fields"):
        sqlite_app.workflow(decide_requests)
    with pytest.raises(DefinitionError, match="password_hash"):
        sqlite_app.agent("agent", model=ScriptedModel(), output=User)


def build_authenticated():
    value = Authenticated()
    value._token = "abc"
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Payment, CardPayment(amount=1, last_digits="42"), "field: this CardPayment would be decoded as Payment"),
        (list[Point], [LabeledPoint(1, "a")], r"field\.0: this LabeledPoint would be decoded as Point"),
        (str | date, date(2024, 1, 2), "field: this date would be decoded as str"),
        (str | Color, Color.RED, "field: this Color would be decoded as str"),
        (list[int] | tuple[int, ...], (1,), "field: this tuple would be decoded as list"),
        (dict[int | str, int], {1: 1}, r"field\.1: this int would be decoded as str"),
        (dict[str | None, int], {None: 1}, "field.None: this NoneType would be decoded as str"),
        (dict, {1: "a", "1": "b"}, "field: two keys are the same"),
        (Annotated[float, PlainSerializer(round)], 1.5, "field: the value changes each time"),
        (Authenticated, build_authenticated(), r"field\._token: a private attribute"),
        (Any, [b"\xff"], r"field\.0: .*utf-8"),
        (Any, {"a": object()}, r"field\.a: .*unknown type"),
        (list[int], (1 // item for item in (1, 0)), "field: the iterator raised ZeroDivisionError at item 1"),
    ],
)
def test_a_value_that_would_change_is_refused_naming_the_field(annotation, value, message):
    with pytest.raises(InvalidInput, match=message):
        Codec(dict[str, annotation]).encode({"field": value})


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Payment | CardPayment, CardPayment(amount=1, last_digits="42")),
        (Charge | Refund, Refund(amount=5)),
        (Annotated[Charge | Refund, Field(discriminator="kind")], Refund(amount=5)),
        (Deposit | Withdrawal, Withdrawal(amount=5)),
        (bytes, b"\x89PNG\r\n"),
        (bytes | None, b"data:application/octet-stream;base64,AA=="),
        (bytes | str, "text"),
        (dict[bytes, Attachment], {b"\xfe": Attachment(data=b"\xff" * 8)}),
        (Decimal, Decimal("120.500")),
        (deque[Decimal], deque([Decimal("1E+30")])),
    ],
)
@pytest.mark.parametrize("is_input", [False, True])
def test_a_value_is_decoded_with_its_class_and_digits(annotation, value, is_input):
    assert repr(round_trip(annotation, value, is_input=is_input)) == repr(value)


def test_equal_values_of_an_interchangeable_type_are_accepted():
    ambiguous_time = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert round_trip(datetime, ambiguous_time).timestamp() == ambiguous_time.timestamp()
    assert round_trip(str | Sequence[int], (1, 2)) == [1, 2]
    assert round_trip(Point, Point(1)) == Point(1.0)
    assert round_trip(dict[str, Any], {"day": date(2024, 1, 2)}) == {"day": "2024-01-02"}


def test_utf8_bytes_are_stored_as_text():
    assert Codec(bytes).encode("café".encode()) == '"café"'


class Invoice(BaseModel):
    total: Decimal = Field(alias="Total", le=Decimal("0.30000000000000000001"))
    rates: dict[str, tuple[float, Decimal | None]] = {}


def test_a_json_number_keeps_its_digits_where_a_decimal_is_expected():
    decoded = Codec(list[Invoice]).decode('[{"Total": 0.30000000000000000001, "rates": {"a": [1.50, 1.50]}}]')
    assert (str(decoded[0].total), repr(decoded[0].rates)) == (
        "0.30000000000000000001",
        "{'a': (1.5, Decimal('1.50'))}",
    )
    with pytest.raises(InvalidInput, match="Total: Input should be less"):
        Codec(Invoice).decode('{"Total": 0.30000000000000000002}')
    with pytest.raises(InvalidInput, match="0: this number has more digits"):
        Codec(list[Decimal | str]).decode("[0.30000000000000000002]")


def test_a_tool_receives_every_digit_that_the_model_wrote(sqlite_app):
    received = []

    @sqlite_app.tool(effect="write", approval=False)
    def send_payment(amount: Decimal) -> None:
        received.append(str(amount))

    model = ScriptedModel(ToolRequest("call", "send_payment", '{"amount": 1.234567890123456789}'), "done")
    sqlite_app.agent("agent", model=model, tools=[send_payment]).run("go")
    assert received == ["1.234567890123456789"]


def test_an_iterator_arrives_with_its_items_and_can_be_read_twice(sqlite_app):
    @sqlite_app.tool(effect="read")
    def read_twice(names: Iterable[str], nested: dict[str, list[int]], stream: Stream) -> Iterable[Any]:
        return iter([list(names), list(names), nested, list(stream.items)])

    @sqlite_app.workflow
    async def echo_items(items: list[int]) -> list[int]:
        return items

    @sqlite_app.workflow
    async def read_iterators() -> list:
        result = await read_twice(map(str.lower, "AB"), {"k": iter([1])}, Stream(iter([2])))
        return [*result, await echo_items.map([iter([3])])]

    assert read_iterators.run() == [["a", "b"], ["a", "b"], {"k": [1]}, [2], [[3]]]
    echo_items.options(id="once").run(iter([1]))
    with pytest.raises(RunConflict):
        echo_items.options(id="once").run(iter([2]))


PAGES = ["x" * 2**20] * 200


class Repeated(BaseModel):
    @computed_field
    @property
    def pages(self) -> list[str]:
        return PAGES


@pytest.mark.parametrize(
    ("annotation", "build_value"),
    [
        (Document, lambda: Document(pages=PAGES)),
        (Any, lambda: Stream(deque(PAGES))),
        (list[bytes], lambda: [b"x" * 2**20] * 200),
        (Any, lambda: [{PAGES[0]: 1}] * 200),
        (list[Decimal], lambda: [Decimal("1" * 10**6)] * 200),
        (list[str], lambda: itertools.repeat(PAGES[0])),
        (Repeated, Repeated),
        (Any, Repeated),
        (Annotated[int, PlainSerializer(lambda _: PAGES)], int),
    ],
)
def test_an_oversized_value_is_refused_before_it_is_serialized(annotation, build_value):
    # The message of the check after serialization begins with the size in bytes.
    with pytest.raises(InvalidInput, match="the value is over the limit"):
        Codec(annotation).encode(build_value())


def test_oversized_arguments_are_refused_before_they_are_digested(sqlite_app):
    @sqlite_app.tool(effect="read")
    def upload_document(document: Document) -> None: ...

    expected = r"Bad arguments for upload_document: document\.pages\.15: the value is over the limit"
    with pytest.raises(RunFailed, match=expected):
        define_calling_workflow(sqlite_app, upload_document, Document(pages=PAGES)).run()


@pytest.mark.parametrize(
    ("annotation", "first", "second"),
    [
        (Charge | Refund, Charge(amount=5), Refund(amount=5)),
        (list[Deposit | Withdrawal], [Deposit(amount=5)], [Withdrawal(amount=5)]),
        (Any, Deposit(amount=5), Withdrawal(amount=5)),
        (bytes, b"a", "61"),
        (Patch, Patch(), Patch(email=None)),
        (Patch, Patch(), Patch(active=True)),
    ],
)
def test_a_start_with_other_input_is_a_conflict(sqlite_app, annotation, first, second):
    @sqlite_app.workflow
    async def settle_operation(operation: annotation) -> None: ...

    start = settle_operation.options(id="order-1").start
    assert start(first).id == start(first).id
    with pytest.raises(RunConflict):
        start(second)


def test_a_repeated_start_finds_a_run_of_version_0_1():
    async def settle_operation(
        operation: Charge | Refund | Patch,
        key: UUID = Field(default_factory=uuid4),  # noqa: B008
    ) -> None: ...

    codec = Contract.from_function("settle", settle_operation).arguments

    def is_repeated(stored_digest, stored_input, **arguments):
        run_digest = PassedArguments(arguments, codec).build_run_digest()
        return is_same_input(stored_digest, json.dumps(stored_input), run_digest, codec.encode(arguments))

    key = str(uuid4())
    charge = compute_digest({"operation": {"amount": 5}}), {"operation": {"kind": "charge", "amount": 5}, "key": key}
    assert is_repeated(*charge, operation=Charge(amount=5))
    assert not is_repeated(*charge, operation=Refund(amount=5))
    patch = "another digest", {"operation": {"name": "A", "email": None, "active": True}, "key": key}
    assert is_repeated(*patch, operation=Patch(name="A"), key=key)
    assert not is_repeated(*patch, operation=Patch(), key=key)


@pytest.mark.parametrize("is_released_journal", [False, True])
def test_a_step_tells_union_members_apart_and_matches_a_journal_of_version_0_1(
    harness, monkeypatch, is_released_journal
):
    posted, operations = [], [Charge(amount=5), Refund(amount=5)]

    @harness.app.tool(effect="write", approval=False)
    def post(operation: Charge | Refund) -> str:
        posted.append(operation.kind)
        return operation.kind

    @harness.app.workflow
    async def settle_operation() -> list[str]:
        kinds = [await post(operation) for operation in operations]
        await handrail.sleep("1h")
        return kinds

    with monkeypatch.context() as patch:
        if is_released_journal:
            patch.setattr(PassedArguments, "select_step_digest", lambda self, *_: compute_digest(self.values))
        run = harness.start(settle_operation)
    if not is_released_journal:
        operations.reverse()  # This simulates a deploy.
    harness.advance("1h")
    assert (run.state, posted) == ("done" if is_released_journal else "paused", ["charge", "refund"])


def test_a_journal_of_version_0_1_matches_an_iterator_of_unsorted_dicts():
    released_digest = compute_digest({"rows": iter([{"b": 1, "a": 2}])})
    arguments = PassedArguments({"rows": iter([{"b": 1, "a": 2}])}, ANY_CODEC)
    assert arguments.select_step_digest(lambda _, candidate: candidate == released_digest, "save") == released_digest


def test_json_that_is_aligned_with_tabs_has_no_marks():
    assert Codec(Patch).decode('{"name"\t\t: "A", "email"\t: null}').model_fields_set == {"name", "email"}


def test_a_decimal_behind_an_alias_path_keeps_its_digits():
    class Quote(BaseModel):
        price: Decimal = Field(validation_alias=AliasPath("prices", 0, "net"))

    assert str(Codec(Quote).decode('{"prices": [{"net": 1.234567890123456789}]}').price) == "1.234567890123456789"


def test_an_http_request_omits_nested_unset_nulls_and_refuses_binary_bytes():
    class Update(BaseModel):
        patches: list[Patch]
        data: bytes = b""

    codec = TypedArguments(Update)
    arguments = codec.decode(codec.encode({"patches": [Patch(name=None)]}))
    assert codec.split_arguments(arguments, ())[1] == {"patches": [{"name": None, "active": True}], "data": ""}
    with pytest.raises(InvalidInput, match="data: bytes that are not UTF-8"):
        codec.encode({"patches": [], "data": b"\xff"})


def test_unset_fields_survive_an_agent_output_an_edit_and_an_undo(harness):
    received = []

    def record_patch(label, patch):
        received.append((label, patch.model_dump(exclude_unset=True)))

    @harness.app.tool(
        effect="write", undo=lambda result, patch: (record_patch("result", result), record_patch("undo", patch))
    )
    def update(patch: Patch, note: str) -> Patch:
        record_patch(note, patch)
        return Patch(name="Old")

    agent = harness.app.agent("extract", model=ScriptedModel({"name": "New"}), output=Patch)

    @harness.app.workflow
    async def rename_record() -> None:
        async with handrail.saga():
            await update(await agent("Rename the customer"), "original")
            raise ValueError

    run = harness.start(rename_record)
    run.approvals()[0].approve(by="dana", arguments={"note": "edited"})
    harness.drain()
    assert received == [("edited", {"name": "New"}), ("result", {"name": "Old"}), ("undo", {"name": "New"})]
