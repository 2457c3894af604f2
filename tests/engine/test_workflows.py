import asyncio
import contextvars
import gc
import logging
import socket
import threading
import weakref
from contextvars import ContextVar

import pytest
from pydantic import BaseModel

import handrail
from handrail import (
    Client,
    DefinitionError,
    Handrail,
    InvalidInput,
    NotAllowed,
    NotFound,
    NotInRun,
    Principal,
    RunConflict,
    RunFailed,
    UnknownWorkflow,
    WrongState,
)
from tests.support.waiting import run_concurrently, wait_until


class Ticket(BaseModel):
    id: int
    labels: set[str] = set()


@pytest.fixture
def echo_ticket(app):
    @app.workflow
    async def echo_ticket(ticket: Ticket, times: int = 1) -> list[Ticket]:
        return [ticket] * times

    return echo_ticket


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (({"id": "x"},), {}, r"ticket\.id: Input should be a valid integer"),
        ((), {}, "ticket: Field required"),
        (({"id": 1},), {"time": 2}, "time: Extra inputs"),
        (({"id": 1}, 2, 3), {}, "3 positional arguments"),
        (({"id": 1},), {"ticket": {"id": 1}}, "ticket: given twice"),
    ],
)
def test_wrong_arguments_are_refused_by_name_with_nothing_stored(app, echo_ticket, args, kwargs, message):
    with pytest.raises(InvalidInput, match=message):
        echo_ticket.start(*args, **kwargs)
    assert app.runs() == []


@pytest.mark.parametrize(
    "options", [{"id": ""}, {"id": "a\0"}, {"id": 7}, {"priority": "high"}, {"tenant": "a\n"}, {"tenat": "a"}]
)
def test_wrong_options_are_refused(app, echo_ticket, options):
    with pytest.raises(InvalidInput):
        echo_ticket.options(**options).start({"id": 1})
    assert app.runs() == []


def test_a_principal_cannot_start_a_run_for_another_tenant(echo_ticket):
    with pytest.raises(NotAllowed):
        echo_ticket.options(principal=Principal("sam", tenant="acme"), tenant="globex").start({"id": 1})


def test_the_same_id_and_input_give_the_same_run_however_they_race(app, echo_ticket):
    started = run_concurrently(*[lambda: echo_ticket.options(id="t-1").start(Ticket(id=1, labels={"a", "b"}))] * 8)
    assert set(started) == set(app.runs()) == {app.get_run("t-1")}
    assert [event.kind for event in started[0].events()] == ["start"]
    with pytest.raises(RunConflict, match="other input"):
        echo_ticket.options(id="t-1").start(Ticket(id=2))


def test_the_async_methods_work_from_the_users_own_loop(app, echo_ticket):
    async def start_runs():
        async with app.worker():
            runs = await asyncio.gather(*(echo_ticket.astart({"id": number}) for number in range(50)))
            blocking_in_a_loop = echo_ticket.run({"id": 99})
            return [(await run.aresult())[0].id for run in runs], blocking_in_a_loop, await runs[0].astate()

    assert asyncio.run(start_runs()) == (list(range(50)), [Ticket(id=99)], "done")


def test_a_client_with_no_code_checks_starts_and_reads(app, echo_ticket, database_url):
    client = Client(database_url)
    with app.worker():
        with pytest.raises(UnknownWorkflow, match="Known: echo_ticket"):
            client.get_workflow("eco")
        with pytest.raises(InvalidInput, match=r"ticket\.id"):
            client.get_workflow("echo_ticket").start({"id": "x"})
        assert client.get_workflow("echo_ticket").run({"id": 1}, 2) == [{"id": 1, "labels": []}] * 2
    client.close()


def test_runs_are_listed_filtered_and_paged(app, echo_ticket):
    first, second, third = (echo_ticket.options(id=id, tenant=id[0]).start({"id": 1}) for id in ("a1", "a10", "b1"))
    first.result()
    assert app.runs() == [third, second, first]
    assert app.runs(state="pending", tenant="a", workflow="echo_ticket") == [second]
    assert app.runs(limit=1, before=third) == [second]
    assert (app.get_run("a1", prefix=True), app.get_run("b", prefix=True)) == (first, third)
    with pytest.raises(InvalidInput, match="More than one"):
        app.get_run("a", prefix=True)
    with pytest.raises(NotFound):
        app.get_run("b")


def test_waiting_works_only_the_run_that_is_waited_for(echo_ticket):
    other, mine = echo_ticket.start({"id": 1}), echo_ticket.start({"id": 2})
    assert (mine.wait(), other.state) == ("done", "pending")
    assert other.reason == "No worker is running. Start one: handrail worker"


def test_a_worker_takes_higher_priority_first_and_no_more_than_its_concurrency(app):
    order, inside = [], []

    @app.tool(effect="read")
    async def record_order(number: int) -> int:
        order.append(number)
        inside.append(number)
        await asyncio.sleep(0)
        return len([inside.pop(), *inside])

    @app.workflow
    async def order_workflow(number: int) -> int:
        return await record_order(number)

    for number, priority in enumerate([0, 5, -1, 5]):
        order_workflow.options(priority=priority).start(number)
    with app.worker(concurrency=1):
        wait_until(lambda: len(app.runs(state="done")) == 4)
    assert (order, {run.result() for run in app.runs()}) == ([1, 3, 0, 2], {1})


def test_a_worker_leaves_another_apps_runs_alone(app, echo_ticket, database_url):
    other = Handrail(database_url)

    @other.workflow
    async def foreign_workflow(): ...

    run = foreign_workflow.start()
    with app.worker():
        echo_ticket.run({"id": 1})
        assert (run.state, 'has the workflow "foreign_workflow"' in run.reason) == ("pending", True)
    other.close()


def test_a_timeout_leaves_the_run_going_and_a_long_wait_says_what_to_run(sqlite_app, caplog):
    send_payment = sqlite_app.tool(name="send_payment", effect="write")(lambda: 1)

    @sqlite_app.workflow
    async def order_workflow() -> int:
        return await send_payment()

    run = order_workflow.start()
    run.wait()
    [request] = run.approvals()
    with pytest.raises(TimeoutError, match="still waiting_for_approval"):
        run.result(timeout=0)

    def approve_once_advised():
        wait_until(lambda: f"handrail approve {request.id}" in caplog.text)
        request.approve(by="dana")

    with caplog.at_level(logging.WARNING):
        assert run_concurrently(run.result, approve_once_advised) == [1, None]
    assert len(caplog.records) == 1


def test_transitions_are_recorded_with_cause_and_actor_and_illegal_ones_refused(echo_ticket):
    run = echo_ticket.start({"id": 1})
    run.pause(by="dana")
    assert (run.wait(), "Paused by dana" in run.reason) == ("paused", True)
    with pytest.raises(WrongState):
        run.retry()
    run.resume(by="lee")
    run.result()
    transitions = [(event.kind, event.state) for event in run.events()]
    assert transitions == [
        ("start", "pending"),
        ("pause", "paused"),
        ("resume", "pending"),
        ("claim", "running"),
        ("finish", "done"),
    ]
    assert [event.actor for event in run.events()[1:3]] == ["dana", "lee"]
    with pytest.raises(WrongState):
        run.pause()


@pytest.mark.parametrize("io", ["thread", "socket", "start", "astart"])
def test_io_in_a_workflow_body_points_to_tools(sqlite_app, io):
    @sqlite_app.workflow
    async def other_workflow(): ...

    @sqlite_app.workflow
    async def order_workflow():
        if io == "start":
            other_workflow.start()
        with socket.socket() as connection:
            await {
                "thread": lambda: asyncio.to_thread(int),
                "socket": lambda: asyncio.get_running_loop().sock_recv(connection, 1),
                "astart": other_workflow.astart,
            }[io]()

    with pytest.raises(RunFailed, match=r"Move this into an @app\.tool"):
        order_workflow.run()
    assert sqlite_app.runs(workflow="other_workflow") == []


def test_a_workflow_that_is_deadlocked_fails(sqlite_app):
    @sqlite_app.workflow
    async def order_workflow():
        await asyncio.Event().wait()

    with pytest.raises(RunFailed, match="no step will ever complete"):
        order_workflow.run()


def test_a_result_that_does_not_fit_fails_the_run_clearly(sqlite_app):
    @sqlite_app.workflow
    async def order_workflow() -> int:
        return "many"

    with pytest.raises(RunFailed, match="result of order_workflow cannot be stored"):
        order_workflow.run()


def test_suspension_unwinds_in_the_runs_own_context_and_keeps_nothing(sqlite_app):
    variable, unwound, objects = contextvars.ContextVar("variable"), [], weakref.WeakSet()

    @sqlite_app.workflow
    async def order_workflow(name: str):
        variable.set(name)
        local = threading.Event()
        objects.add(local)
        try:
            await handrail.sleep("1d")
        finally:
            unwound.append((name, variable.get()))

    runs = [order_workflow.start(name) for name in "ab"]
    for run in runs:
        wait_until(lambda run=run: run.wait(0.02) == "waiting")
    wait_until(lambda: gc.collect() is not None and not objects)
    assert sorted(unwound) == [("a", "a"), ("b", "b")]


def test_a_workflow_that_swallows_cancellation_is_still_suspended_and_runs_no_step(sqlite_app):
    ran = []
    tool = sqlite_app.tool(name="t", effect="write", approval=False)(lambda: ran.append(1))

    @sqlite_app.workflow
    async def uncancellable_workflow():
        step = handrail.sleep("1d")
        while True:
            try:
                return await step
            except asyncio.CancelledError:
                step = tool()

    run = uncancellable_workflow.start()
    wait_until(lambda: run.wait(0.02) == "waiting")
    sqlite_app.close()
    assert (ran, len(run.steps())) == ([], 1)


def test_a_task_group_that_a_bug_ended_continues_after_the_fix(app):
    send_payment, bug = app.tool(name="send_payment", effect="write")(lambda: "paid"), [True]

    @app.workflow
    async def order_workflow() -> str:
        async with asyncio.TaskGroup() as group:
            paying = group.create_task(send_payment())
            await handrail.now()
            if bug:
                raise KeyError
        return paying.result()

    run = order_workflow.start()
    assert (run.wait(), run.approvals()) == ("failed", [])
    bug.clear()
    run.retry()
    assert run.wait() == "waiting_for_approval"
    run.approvals()[0].approve(by="dana")
    assert run.result() == "paid"


def test_every_step_is_its_own_claim_when_asked(database_url):
    app = Handrail(database_url, steps_per_claim=1)

    @app.workflow
    async def order_workflow():
        return [await handrail.uuid() for _ in range(4)]

    run = order_workflow.start()
    assert len(set(run.result())) == 4
    assert [event.kind for event in run.events()].count("claim") == 4
    app.close()


def test_workflows_are_async_and_awaited_only_in_a_run(sqlite_app):
    with pytest.raises(DefinitionError, match="async def"):
        sqlite_app.workflow(name="plain")(lambda: None)
    with pytest.raises(NotInRun):
        asyncio.run(handrail.sleep(1))


def test_a_busy_worker_leaves_the_garbage_collector_as_it_found_it(sqlite_app):
    usual, barrier = (2000, 10, 10), asyncio.Barrier(100)
    gc.set_threshold(*usual)

    @sqlite_app.tool(effect="read")
    async def wait_at_barrier() -> int:
        await barrier.wait()
        return gc.get_threshold()[0]

    @sqlite_app.workflow
    async def order_workflow(number: int) -> int:
        return await wait_at_barrier()

    batch = order_workflow.batch(range(100))
    batch.wait()
    sqlite_app.close()
    assert (batch.page(0, 1)[0].output > usual[0], gc.get_threshold()) == (True, usual)


def test_wait_returns_gather_futures_in_the_same_order_on_replay(sqlite_url):
    app = Handrail(sqlite_url, steps_per_claim=1)

    @app.tool(effect="read")
    async def look_up(index: int) -> int:
        return index

    @app.workflow
    async def order_workflow() -> None:
        done, _ = await asyncio.wait([asyncio.gather(look_up(index)) for index in range(10)])
        for future in done:
            await look_up(future.result()[0] + 100)

    assert order_workflow.start().wait(60) == "done"
    app.close()


def test_tools_and_undos_see_the_context_variables_of_their_caller(sqlite_app):
    request_id, seen = ContextVar("request_id", default="unset"), []

    @sqlite_app.tool(effect="write", approval=False, undo=lambda result: seen.append(request_id.get()))
    def record_request_id() -> None:
        seen.append(request_id.get())
        request_id.set("changed by the tool")

    @sqlite_app.workflow
    async def order_workflow() -> None:
        request_id.set("request-7")
        async with handrail.saga():
            await record_request_id()
            await record_request_id()
            raise ValueError

    assert order_workflow.start().wait(60) == "failed" and seen == ["request-7"] * 4
