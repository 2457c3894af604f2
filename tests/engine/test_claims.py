"""The order in which pending runs are claimed, and the byte limits of claims and workers."""

import asyncio

import pytest
import sqlalchemy as sa

import handrail
from handrail.core.event_loop import run_sync
from handrail.engine.commands import claim as claim_commands
from handrail.engine.commands.claim import SMALL_RUN_BYTES, AdmissionLimits, ClaimRequest, claim_if_pending
from handrail.store import sizes
from handrail.workers import memory_budget
from handrail.workers.claimer import RESUMED_RUNS_PER_NEW_RUN, ClaimPlanner
from tests.support.claims import UNLISTED_WORKER, claim_run_ids, crash_unlisted_worker, execute_command
from tests.support.waiting import wait_until

LARGE_BYTES = 2 * SMALL_RUN_BYTES


@pytest.fixture
def sized_workflow(app):
    @app.tool(effect="read")
    async def fetch_document(index: int, byte_count: int) -> str:
        return "x" * byte_count

    @app.workflow(name=UNLISTED_WORKER.workflows[0])
    async def sized_workflow(text: str = "", step_count: int = 0, step_bytes: int = 0) -> None:
        await asyncio.gather(*(fetch_document(index, step_bytes) for index in range(step_count)))
        await handrail.receive("go")

    return sized_workflow


def suspend_runs(app, *started_runs):
    with app.worker():
        wait_until(lambda: {run.state for run in started_runs} == {"waiting"})
    return started_runs


def test_priority_orders_resumed_and_new_runs_and_resumed_runs_go_by_waiting_time(app, sized_workflow):
    priorities = {"first started": 0, "last started": 0, "lowest": -1000, "highest": 1000}
    suspend_runs(
        app, *(sized_workflow.options(id=id, priority=priority).start() for id, priority in priorities.items())
    )
    for id, priority in {"new": 0, "new highest": 1000, "new higher": 1, "new lower": -1}.items():
        sized_workflow.options(id=id, priority=priority).start()
    for id in ("lowest", "last started", "first started", "highest"):
        app.get_run(id).signal("go")
    expected = ["highest", "new highest", "new higher", "last started", "first started", "new", "new lower", "lowest"]
    assert claim_run_ids(app) == expected


def test_a_resumed_run_does_not_shift_the_turns_of_the_next_higher_priority(app, sized_workflow):
    [resumed] = suspend_runs(app, sized_workflow.start())
    resumed.signal("go")
    new = sized_workflow.options(priority=1).start()
    assert claim_run_ids(app) == [new.id, resumed.id]


def test_a_dead_workers_runs_precede_the_backlog_in_order_of_priority(app, sized_workflow):
    low, high = (sized_workflow.options(priority=priority).start() for priority in (-1000, 0))
    claim_run_ids(app)
    urgent = sized_workflow.options(priority=1000).start()
    crash_unlisted_worker(app)
    assert claim_run_ids(app) == [high.id, low.id, urgent.id]


def test_resumed_runs_do_not_starve_new_runs_of_their_priority(app, sized_workflow):
    for run in suspend_runs(app, *(sized_workflow.start() for _ in range(RESUMED_RUNS_PER_NEW_RUN + 3))):
        run.signal("go")
    sized_workflow.options(priority=-1).start()
    new_runs = [sized_workflow.start(), sized_workflow.start()]
    claim_planner, run_ids = ClaimPlanner(["handrail"]), []
    for _ in range(RESUMED_RUNS_PER_NEW_RUN + 3):
        request = claim_planner.plan_claim(UNLISTED_WORKER._replace(capacity=1), used_slots=0)
        claims = execute_command(app, claim_if_pending, request)
        claim_planner.record_claims(request, claims)
        run_ids += [claim.run.id for claim in claims]
    assert run_ids.index(new_runs[0].id) == RESUMED_RUNS_PER_NEW_RUN
    assert new_runs[1].id not in run_ids


@pytest.mark.parametrize(
    ("arguments", "signal_bytes"),
    [
        pytest.param({"text": "é" * (LARGE_BYTES // 2)}, 0, id="input"),
        pytest.param({"step_count": 1, "step_bytes": LARGE_BYTES}, 0, id="short journal"),
        pytest.param({"step_count": 128, "step_bytes": 512}, 0, id="long journal"),
        pytest.param({}, LARGE_BYTES, id="inbox"),
    ],
)
def test_a_claim_stops_at_its_byte_limit(app, sized_workflow, monkeypatch, arguments, signal_bytes):
    for run in suspend_runs(app, *(sized_workflow.start(**arguments) for _ in range(3))):
        run.signal("go", "x" * signal_bytes)
    monkeypatch.setattr(claim_commands, "MAX_READ_BYTES", 2.5 * LARGE_BYTES)
    request = ClaimRequest(UNLISTED_WORKER, 250, queue="handrail")
    claims = execute_command(app, claim_if_pending, request)
    assert (len(claims), request.has_more) == (2, True)
    assert all(arguments.get("text", "") in claim.spec.input for claim in claims)


def test_a_run_over_every_limit_is_claimed_alone(app, sized_workflow, monkeypatch):
    monkeypatch.setattr(claim_commands, "MAX_READ_BYTES", 1000)
    first, _ = (sized_workflow.start("x" * LARGE_BYTES) for _ in range(2))
    assert claim_run_ids(app, admission=AdmissionLimits(free_bytes=1000, max_run_bytes=500)) == [first.id]


def test_only_a_few_small_runs_pass_a_run_that_does_not_fit(app, sized_workflow):
    _, _, small, _ = (sized_workflow.start("x" * byte_count) for byte_count in (4 * LARGE_BYTES, LARGE_BYTES, 1, 1))
    limits = AdmissionLimits(free_bytes=2 * LARGE_BYTES, bypass_count=1)
    assert claim_run_ids(app, admission=limits) == [small.id]


def test_a_bulk_read_of_runs_is_split_by_their_inputs_and_journals(app, sized_workflow, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_READ_BYTES", 1.5 * LARGE_BYTES)
    arguments = {"text": "x" * 2 * LARGE_BYTES}, {}, {"step_count": 1, "step_bytes": LARGE_BYTES}
    started_runs = suspend_runs(
        app, *(sized_workflow.start(**item) for item in (*arguments, {"text": "x" * LARGE_BYTES}))
    )
    first, second, third, fourth = run_pks = [run._pk for run in started_runs]
    assert run_sync(app._executor.read(sizes.split_runs_by_size, run_pks)) == [[first], [second, third], [fourth]]


def test_sqlite_without_octet_length_counts_the_same_bytes(sqlite_app, monkeypatch):
    monkeypatch.setattr(sizes.sqlite3, "sqlite_version_info", (3, 40, 0))
    query = sa.select(sizes.count_bytes(sa.literal("é"), sa.null(), sa.literal("abc")))
    assert "octet_length" not in str(query.compile(dialect=sa.create_engine("sqlite://").dialect))
    assert run_sync(sqlite_app._executor.read(lambda db: db.scalar(query))) == 5


def set_worker_budget(monkeypatch, byte_count):
    monkeypatch.setattr(memory_budget, "get_memory_limit", lambda: byte_count * memory_budget.MEMORY_LIMIT_DIVISOR)


def test_a_worker_holds_no_more_bytes_than_its_budget_and_still_takes_small_runs(app, monkeypatch):
    set_worker_budget(monkeypatch, int(3.5 * LARGE_BYTES))
    gate = []

    @app.tool(effect="read", timeout=600)
    async def wait_for_gate() -> None:
        while not gate:
            await asyncio.sleep(0.02)

    @app.workflow
    async def measure_text(text: str) -> int:
        if len(text) > 1:
            await wait_for_gate()
        return len(text)

    large_runs = [measure_text.start("x" * LARGE_BYTES) for _ in range(8)]
    with app.worker(grace=0):
        wait_until(lambda: len(app.runs(state="awaiting_tool")) >= 3)
        assert measure_text.start("x").result(30) == 1
        assert len(app.runs(state="pending")) == 5
        gate.append(True)
        assert [run.result(30) for run in large_runs] == [LARGE_BYTES] * 8


def test_runs_that_outgrow_the_budget_are_released_and_finish_later(sqlite_app, monkeypatch):
    set_worker_budget(monkeypatch, 3 * LARGE_BYTES)
    gate, fetched_indexes = [], []

    @sqlite_app.tool(effect="read")
    async def fetch_document(index: int) -> str:
        fetched_indexes.append(index)
        return "x" * LARGE_BYTES

    @sqlite_app.tool(effect="read")
    async def poll_gate() -> bool:
        await asyncio.sleep(0.05)
        return bool(gate)

    @sqlite_app.workflow
    async def load_document(index: int) -> int:
        document = await fetch_document(index)
        while not await poll_gate():
            pass
        return len(document)

    started_runs = [load_document.start(index) for index in range(10)]
    with sqlite_app.worker(grace=0):
        wait_until(lambda: len(fetched_indexes) == 10 and len(sqlite_app.runs(state="pending")) >= 4)
        gate.append(True)
        assert [run.result(30) for run in started_runs] == [LARGE_BYTES] * 10
    assert sorted(fetched_indexes) == list(range(10))
