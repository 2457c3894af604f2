"""The group commit under forced races and lost responses."""

import asyncio
import itertools
import threading
from dataclasses import replace

import pytest

import handrail
from handrail import Handrail
from handrail.core.event_loop import run_sync, submit_coroutine
from handrail.engine.commands import maintenance
from handrail.engine.commands.claim import ClaimRequest, claim_if_pending
from handrail.engine.commands.commit import COMMIT_COMMANDS, Commit, CommitEffects, Transition, commit_optimistic
from handrail.engine.runtime import commit_buffer
from handrail.store import steps
from handrail.store.workers import WorkerRow
from tests.support.waiting import wait_until


def inject_before_commit(monkeypatch, app, matches, action):
    """Await `action` just before the first matching commit is sent."""
    command, fired = app._executor.execute, []

    async def intercept_command(actor, operation, /, *args, **kwargs):
        if operation in COMMIT_COMMANDS and not fired and any(map(matches, args[0])):
            fired.append(True)
            await action()
        return await command(actor, operation, *args, **kwargs)

    monkeypatch.setattr(app._executor, "execute", intercept_command)
    return fired


@pytest.mark.parametrize("halt", ["apause", "acancel"])
def test_an_intent_that_loses_the_race_with_a_halt_is_not_stored(app, monkeypatch, halt):
    paid = []
    send_payment = app.tool(name="send_payment", effect="write", approval=False)(lambda: paid.append(1))

    @app.workflow
    async def order_workflow():
        await send_payment()

    run = order_workflow.start()
    fired = inject_before_commit(monkeypatch, app, lambda commit: commit.intents, getattr(run, halt))
    run.wait()
    app.close()
    assert (fired, paid, run.approvals(), run.steps()[0].attempts) == ([True], [], [], 0)


def test_a_signal_that_lands_just_before_suspension_is_not_lost(app, monkeypatch):
    @app.workflow
    async def order_workflow():
        return await handrail.receive("go")

    run = order_workflow.start()
    fired = inject_before_commit(monkeypatch, app, lambda commit: commit.transition, lambda: run.asignal("go", 7))
    assert (run.result(20), fired) == (7, [True])


def test_a_worker_that_was_taken_over_stores_nothing_and_its_code_sees_nothing(app, monkeypatch):
    numbers, seen = itertools.count(1), []
    draw_number = app.tool(name="draw_number", effect="read")(lambda: next(numbers))

    @app.workflow
    async def order_workflow():
        seen.append(await draw_number())

    run = order_workflow.start()

    async def take_over():
        await app._executor.execute("rescuer", maintenance.recover_orphaned_runs, float("inf"))

    inject_before_commit(monkeypatch, app, lambda commit: commit.progressed, take_over)
    run.result(20)
    assert seen == [run.steps()[0].output] == [2]


@pytest.mark.parametrize("transition", [None, Transition("done", output="7")])
def test_an_optimistic_commit_stores_only_for_the_current_claim_of_an_unchanged_run(app, transition):
    @app.workflow
    async def order_workflow(): ...

    def execute_command(function, *arguments):
        return run_sync(app._executor.execute("worker", function, *arguments))

    def build_commit(claim, /, **changes):
        row = steps.snapshot_step(steps.StepRow(claim.run.pk, 1, "read", "look", "", 1))
        return Commit(replace(claim.run, **changes), [row], [], True, transition, CommitEffects(events=[("noted", {})]))

    runs = [order_workflow.options(deadline=f"{n}h").start() for n in (9, 9, 9, 9, 1, 9)]
    unchanged, stale, paused, signalled, _late, released = runs
    claims = execute_command(
        claim_if_pending, ClaimRequest(WorkerRow("worker", [], ["order_workflow"]), 6, [run._pk for run in runs])
    )
    claims.sort(key=lambda claim: claim.run.pk)
    paused.pause(), signalled.signal("go"), app._executor.clock.advance(7200)
    execute_command(maintenance.pause_if_claimed, released._pk, claims[0].run.claim, "")
    commits = [build_commit(claim, claim=1) if claim.run.pk == stale._pk else build_commit(claim) for claim in claims]
    assert execute_command(commit_optimistic, [build_commit(claims[0], claim=1), commits[0]]) == [None, None]
    assert [bool(result) for result in execute_command(commit_optimistic, commits)] == [True] + [False] * 5
    assert [len(run.steps()) for run in runs] == [1, 0, 0, 0, 0, 0]
    assert [run for run in runs if "noted" in (event.kind for event in run.events())] == [unchanged]
    assert app.runs(state="done") == [unchanged] * bool(transition)


def test_a_run_that_is_awaited_at_once_is_claimed_with_its_start_and_within_the_workers_concurrency(app):
    busy, concurrency_samples = set(), []

    @app.tool(effect="read")
    async def track_concurrency(number: int) -> None:
        busy.add(number)
        await asyncio.sleep(0)
        concurrency_samples.append(len(busy))
        busy.remove(number)

    @app.workflow
    async def order_workflow(number: int) -> int:
        await track_concurrency(number)
        return number

    async def run_all():
        return await asyncio.gather(*map(order_workflow.arun, range(20)))

    with app.worker(concurrency=3):
        assert (asyncio.run(run_all()), max(concurrency_samples) <= 3) == (list(range(20)), True)
        start, claim, finish = wait_until(
            lambda: order_workflow.run(1) and (e := app.runs()[0].events())[0].at == e[1].at and e
        )
    assert [event.state for event in (start, claim, finish)] == ["pending", "running", "done"]


def test_a_claim_whose_response_is_lost_is_released(app, monkeypatch):
    @app.workflow
    async def order_workflow() -> int:
        return 7

    command, lost = app._executor.execute, []

    async def drop_first_claim_response(actor, operation, /, *args, **kwargs):
        result = await command(actor, operation, *args, **kwargs)
        if operation is claim_if_pending and result and not lost:
            lost.append(True)
            args[0].send_count += 1  # The resend read the runs before the first attempt had committed.
            return []
        return result

    monkeypatch.setattr(app._executor, "execute", drop_first_claim_response)
    run = order_workflow.start()
    assert run.result(20) == 7
    assert [event.kind for event in run.events()] == ["start", "claim", "hand_back", "claim", "finish"]


def test_a_wait_continues_when_the_worker_that_served_it_stops(app):
    @app.workflow
    async def order_workflow() -> int:
        return await handrail.receive("go")

    run = order_workflow.start()
    with app.worker():
        waiting = submit_coroutine(run.aresult(20))
        wait_until(lambda: run.state == "waiting" and app._driver._wait_targets)
    run.signal("go", 7)
    assert waiting.result() == 7


def test_every_transaction_can_be_sent_twice(app, monkeypatch):
    """As when a commit succeeds and its response is lost."""
    database, paid = app._executor.database, []
    app.runs()
    write_now = database.write_now
    monkeypatch.setattr(
        database, "write_now", lambda *work, **options: [write_now(*work, **options) for _ in (1, 2)][1]
    )
    send_payment = app.tool(name="send_payment", effect="write")(lambda: paid.append(1))

    @app.workflow
    async def order_workflow():
        await send_payment()
        return [await handrail.receive("n"), await handrail.receive("n")]

    run = order_workflow.start()
    assert run.wait(20) == "waiting_for_approval"
    run.approvals()[0].approve(by="dana")
    run.signal("n", 1)
    run.signal("n", 2)
    assert (run.result(20), paid, app.runs()) == ([1, 2], [1], [run])
    kinds = [event.kind for event in run.events()]
    assert [kinds.count(kind) for kind in ("start", "approval.requested", "approval.approved", "finish")] == [1] * 4

    @app.workflow
    async def instant_workflow():
        return 7

    assert (instant_workflow.run(), len(app.runs())) == (7, 2)


def test_one_bad_row_does_not_fail_its_neighbours(app, monkeypatch):
    barrier = asyncio.Barrier(10)

    @app.tool(effect="read")
    async def wait_at_barrier(number: int) -> str:
        await barrier.wait()
        return "poison" if number == 3 else "fine"

    @app.workflow
    async def order_workflow(number: int):
        return await wait_at_barrier(number)

    def corrupt_snapshot(row):
        return (
            (*steps.snapshot_step(row)[:2], None, *steps.snapshot_step(row)[3:])
            if row.output == '"poison"'
            else steps.snapshot_step(row)
        )

    monkeypatch.setattr(commit_buffer, "snapshot_step", corrupt_snapshot)
    runs = [order_workflow.start(number) for number in range(10)]
    with app.worker():
        assert [run.wait(20) for run in runs] == ["paused" if number == 3 else "done" for number in range(10)]
    assert "could not be stored" in runs[3].reason


def test_a_write_does_not_start_on_an_intent_whose_deadline_has_passed(app, monkeypatch):
    lateness = []

    @app.tool(effect="write", approval=False, timeout=60)
    async def send_payment() -> None:
        [row] = await app._executor.read(steps.get_journals, [run._pk])
        lateness.append(app._executor.clock.now() + 60 - row.deadline)

    @app.workflow
    async def order_workflow():
        await send_payment()

    async def advance_clock():
        app._executor.clock.advance(100)

    run = order_workflow.start()
    inject_before_commit(monkeypatch, app, lambda commit: commit.intents, advance_clock)
    run.result(20)
    assert len(lateness) == run.steps()[0].attempts == 1
    assert lateness[0] < 0


def test_a_stop_that_runs_out_of_grace_leaves_an_in_doubt_write_that_the_late_result_resolves(app):
    started, release = threading.Event(), threading.Event()

    @app.tool(effect="write", approval=False)
    def send_payment() -> int:
        started.set()
        return release.wait() and 5

    @app.workflow
    async def order_workflow():
        return await send_payment()

    run = order_workflow.start()
    with app.worker(grace=0):
        assert started.wait(20)
    assert (run.wait(20), run.approvals()[0].kind) == ("waiting_for_approval", "in_doubt")
    release.set()
    assert run.result(20) == 5


def test_runs_survive_a_restart_of_postgresql(postgres):
    server = type(postgres)()
    with server:
        app = Handrail(server.new_database())

        @app.tool(effect="write", approval=False)
        def restart_database() -> str:
            server.stop()
            threading.Thread(target=server.start).start()
            return "once"

        @app.workflow
        async def order_workflow():
            return await restart_database()

        run = order_workflow.start()
        assert (run.result(60), run.steps()[0].attempts) == ("once", 1)
        app.close()
