import asyncio
import sys
import threading
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from handrail import (
    Approval,
    DefinitionError,
    Handrail,
    InvalidInput,
    NotAllowed,
    NotInRun,
    Principal,
    RequestChanged,
    RunFailed,
    ToolContext,
    ToolError,
)
from handrail.store import runs
from tests.support.flows import define_calling_workflow
from tests.support.waiting import wait_until


class Order(BaseModel):
    id: str
    total: Decimal


class OutOfStock(ToolError):
    def __init__(self, item, count):
        super().__init__(f"{count} of {item} left")


def test_arguments_and_results_have_their_declared_types(sqlite_app):
    @sqlite_app.tool(effect="read")
    def double_total(order: Order, factor: int = 2) -> Order:
        return {"id": order.id, "total": order.total * factor}

    @sqlite_app.workflow
    async def double_order() -> Order:
        order = await double_total({"id": "A", "total": "1.10"})
        assert isinstance(order, Order)
        return order

    assert double_order.run() == Order(id="A", total=Decimal("2.20"))
    assert double_total.fn(Order(id="B", total=1))["total"] == 2


def test_a_tool_gets_its_context(sqlite_app):
    @sqlite_app.tool(effect="read")
    async def read_context(context: ToolContext):
        return [context.run_id, context.attempt, context.tenant, context.principal.roles, context.idempotency_key]

    @sqlite_app.workflow
    async def read_two_contexts():
        return [await read_context(), await read_context()]

    first, second = read_two_contexts.options(id="r", principal=Principal("sam", roles="agent", tenant="acme")).run()
    assert first[:4] == second[:4] == ["r", 1, "acme", ["agent"]]
    other_tenant, _ = read_two_contexts.options(id="r", principal=Principal("sam")).run()
    assert len({first[4], second[4], other_tenant[4]}) == 3


def test_a_tool_from_a_schema_checks_its_arguments(sqlite_app):
    schema = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}
    tool = sqlite_app.tool_from_schema("repeat", schema, lambda count: "x" * count, effect="read")
    assert define_calling_workflow(sqlite_app, tool, 2).run() == "xx"
    with pytest.raises(RunFailed, match="count: 0 is less than the minimum"):
        define_calling_workflow(sqlite_app, tool, count=0).run()


def test_a_read_is_retried_with_growing_delays_and_then_fails(app):
    @app.tool(effect="read", retries=9, breaker=False)
    def call_failing_service() -> None:
        raise ConnectionError("refused")

    run, clock, delays = define_calling_workflow(app, call_failing_service).start(), app._executor.clock, []
    while run.wait(0.02) != "failed":
        if (wake_at := get_wake_time(app, run)) and wake_at > clock.now():
            delays.append(wake_at - clock.now())
            clock.advance(delays[-1])
    assert run.steps()[0].attempts == 10
    assert delays[0] < 2 < 25 < delays[-1] <= 60
    assert "ConnectionError: refused" in run.reason


def get_wake_time(app, run):
    return app._executor.database.read_now(lambda db: runs.get_run(db, run._pk)).wake_at


def test_a_tool_error_is_final_and_keeps_its_class(sqlite_app):
    @sqlite_app.tool(effect="write", approval=False)
    def submit_order() -> None:
        raise OutOfStock("tea", 0)

    @sqlite_app.workflow
    async def catch_tool_error() -> str:
        try:
            await submit_order()
        except OutOfStock as error:
            return str(error)

    run = catch_tool_error.start()
    assert (run.result(), run.steps()[0].attempts) == ("0 of tea left", 1)


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_read_that_exceeds_its_timeout_raises_timeout_error(sqlite_app, style):
    release = threading.Event()

    async def wait_forever():
        await asyncio.Event().wait()

    tool = sqlite_app.tool(name="hang", effect="read", timeout=0.05, retries=0)(
        wait_forever if style == "async" else lambda: release.wait()
    )

    @sqlite_app.workflow
    async def catch_timeout() -> str:
        try:
            await tool()
        except TimeoutError as error:
            return str(error)

    assert catch_timeout.run() == "hang did not finish within 0.05 s."
    release.set()


@pytest.mark.parametrize("exception_type", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, StopIteration])
@pytest.mark.parametrize("style", ["sync", "async"])
def test_no_exception_from_a_tool_stops_the_worker(sqlite_app, exception_type, style):
    def raise_exception():
        raise exception_type

    async def raise_exception_async():
        raise_exception()

    tool = sqlite_app.tool(name="leave", effect="read", retries=0)(
        raise_exception if style == "sync" else raise_exception_async
    )
    assert define_calling_workflow(sqlite_app, tool).start().wait(20) == "failed"


def test_a_workflow_that_exits_fails_its_run(sqlite_app):
    @sqlite_app.workflow
    async def exit_process():
        sys.exit(3)

    assert exit_process.start().wait(20) == "failed"


def test_changing_an_argument_after_the_call_changes_nothing(sqlite_app):
    @sqlite_app.tool(effect="read")
    def sum_numbers(numbers: list[int]) -> int:
        return sum(numbers)

    @sqlite_app.workflow
    async def mutate_argument() -> int:
        numbers = [1]
        task = asyncio.create_task(sum_numbers(numbers))
        await asyncio.sleep(0)
        numbers.append(100)
        return await task

    assert mutate_argument.run() == 1


@pytest.mark.parametrize(("amount", "state"), [(5, "done"), (500, "waiting_for_approval"), (0, "waiting_for_approval")])
def test_when_chooses_the_calls_that_need_approval_and_fails_closed(sqlite_app, amount, state):
    @sqlite_app.tool(effect="write", approval=Approval(when=lambda amount: 100 / amount < 1))
    def issue_refund(order: str, amount: int) -> None: ...

    assert define_calling_workflow(sqlite_app, issue_refund, "A", amount).start().wait() == state


def test_approvers_quorum_and_edits(app):
    @app.tool(effect="write", approval=Approval(approvers=["role:finance", "user:lee"], quorum=2))
    def issue_refund(amount: int) -> int:
        return amount

    run = define_calling_workflow(app, issue_refund, 10).start()
    run.wait()
    dana, [stale], [request] = Principal("dana", roles=["finance"]), run.approvals(), run.approvals()
    for outsider in ("dana", "finance", "role:finance"):
        with pytest.raises(NotAllowed):
            request.approve(by=outsider)
    request.approve(by=dana)
    request.approve(by=dana)
    request.approve(by="lee", arguments={"amount": 7})
    assert request.status == "open"
    with pytest.raises(RequestChanged):
        stale.approve(by=dana)
    request.approve(by=dana)
    assert run.result() == 7


def test_edits_can_be_forbidden(sqlite_app):
    tool = sqlite_app.tool(name="t", effect="write", approval=Approval(allow_edit=False))(lambda amount: amount)
    run = define_calling_workflow(sqlite_app, tool, 1).start()
    run.wait()
    with pytest.raises(NotAllowed, match="may not be edited"):
        run.approvals()[0].approve(by="dana", arguments={"amount": 2})


def test_an_edit_that_validation_rejects_or_changes_opens_a_new_request(sqlite_app):
    def validate_code(code: str) -> str:
        if code == "bad":
            raise ValueError("not a code")
        return code.upper()

    @sqlite_app.tool(effect="write")
    def redeem_code(code: Annotated[str, AfterValidator(validate_code)]) -> str:
        return code

    run = define_calling_workflow(sqlite_app, redeem_code, "a").start()
    for edit, expected, reason in (("bad", "bad", "not a code"), ("b", "B", "changed")):
        run.wait()
        run.approvals()[0].approve(by="dana", arguments={"code": edit})
        assert run.wait() == "waiting_for_approval"
        [reopened] = run.approvals()
        assert (reopened.arguments, reason in reopened.reason) == ({"code": expected}, True)
    reopened.approve(by="dana")
    assert run.result() == "B"


@pytest.mark.parametrize("allowed", [True, False])
def test_an_admin_tool_is_off_until_named_and_then_needs_approval(tmp_path, allowed):
    app = Handrail(f"sqlite:///{tmp_path}/db", allow_admin=["wipe"] if allowed else [])
    run = define_calling_workflow(app, app.tool(name="wipe", effect="admin")(lambda: None)).start()
    assert run.wait() == ("waiting_for_approval" if allowed else "failed")
    app.close()


@pytest.mark.parametrize(
    ("returns", "reconcile_result", "state"),
    [(None, True, "done"), (None, None, "waiting_for_approval"), (bool, False, "waiting_for_approval")],
)
def test_an_ambiguous_reconcile_result_opens_an_in_doubt_request(sqlite_app, returns, reconcile_result, state):
    @sqlite_app.tool(effect="write", approval=False, reconcile=lambda: reconcile_result)
    def send_payment() -> returns:
        raise OSError

    run = define_calling_workflow(sqlite_app, send_payment).start()
    assert (run.wait(20), run.steps()[0].attempts) == (state, 1)


def test_retry_keeps_the_idempotency_key_and_asks_for_approval_again(app):
    keys = []

    @app.tool(effect="write")
    def send_payment(ctx: ToolContext) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ToolError("declined")

    run = define_calling_workflow(app, send_payment).start()
    for expected_state in ("failed", "done"):
        assert run.wait() == "waiting_for_approval"
        run.approvals()[0].approve(by="dana")
        assert run.wait() == expected_state
        if expected_state == "failed":
            run.retry()
    assert keys[0] == keys[1]


def test_a_slow_call_shows_as_the_runs_state(sqlite_app):
    release = threading.Event()
    run = define_calling_workflow(
        sqlite_app, sqlite_app.tool(name="slow", effect="read")(lambda: release.wait())
    ).start()
    wait_until(lambda: run.wait(0.05) == "awaiting_tool")
    assert run.reason == "Calling slow"
    release.set()
    assert run.result() is True


def test_a_tool_awaited_outside_a_run_raises_not_in_run(sqlite_app):
    with pytest.raises(NotInRun, match=r"\.fn\(\)"):
        asyncio.run(sqlite_app.tool(name="t", effect="read")(lambda: None)())


@pytest.mark.parametrize(
    ("options", "fn", "message"),
    [
        ({}, lambda: None, "needs effect="),
        ({"effect": "delete"}, lambda: None, "needs effect="),
        ({"effect": "read", "timeout": "soon"}, lambda: None, "timeout of t"),
        ({"effect": "read", "retries": -1}, lambda: None, "retries"),
        ({"effect": "read", "retry": 1}, lambda: None, '"retry" is not an option'),
        ({"effect": "read"}, lambda *args: None, "stored by name"),
        ({"effect": "read", "reconcile": lambda: None}, lambda: None, "is for writes"),
        ({"effect": "admin", "approval": False}, lambda: None, "every call needs approval"),
        ({"effect": "write", "approval": 0}, lambda: None, "True, False or"),
        ({"effect": "write", "approval": Approval(when=lambda total: True)}, lambda amount: None, 'takes "total"'),
    ],
)
def test_an_invalid_definition_is_rejected_with_its_fix(options, fn, message):
    with pytest.raises((DefinitionError, InvalidInput), match=message):
        Handrail().tool(name="t", **options)(fn)


def test_two_tools_cannot_share_a_name_but_a_notebook_cell_can_be_run_again():
    app = Handrail()
    cell = '@app.tool(effect="read")\ndef t(): return {}'
    for number in (1, 2):
        exec(compile(cell.format(number), "<cell>", "exec"), {"__name__": "__main__", "app": app})
    assert app.tools["t"].fn() == 2
    with pytest.raises(DefinitionError, match='already has a tool "t"'):
        app.tool(name="t", effect="read")(lambda: None)
