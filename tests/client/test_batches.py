import asyncio
import io
import json
import threading
from collections import Counter

import pytest

import handrail
from handrail import InvalidInput, Model, NotAllowed, Principal, RunConflict, ToolError, WrongState
from handrail.calls.limits.commands import apply_limit_requests
from handrail.client import batch as batch_module
from handrail.core.event_loop import run_sync
from handrail.engine.commands import batches
from handrail.testing import ScriptedModel
from tests.support.provider import Provider, chat_reply
from tests.support.waiting import wait_until


@pytest.fixture
def square(app):
    calls, broken = [], set()

    @app.tool(effect="write", approval=False)
    async def record_number(number: int) -> None:
        if number in broken:
            raise ToolError(f"{number} is broken")
        calls.append(number)

    @app.workflow
    async def square_number(number: int, waits: bool = False) -> int:
        if waits:
            await handrail.sleep("1h")
        await record_number(number)
        return number**2

    square_number.calls, square_number.broken = calls, broken
    return square_number


@pytest.fixture
def small_window(monkeypatch, app):
    monkeypatch.setattr(batches, "SPARE_RUNS", 5)
    monkeypatch.setattr(batch_module, "CHUNK_ITEMS", 7)
    app.worker_options = app.worker_options.with_overrides(None, 5, None)


def build_sleeping_items(count):
    return [{"number": number, "waits": True} for number in range(count)]


def test_results_are_in_input_order_and_an_invalid_item_fails_alone(square, small_window):
    batch = square.batch(iter([*range(40), "many", {"number": 2}, {"numbr": 2}]), id="b")
    assert batch.wait() == "done"
    results = list(batch.results())
    assert [result.output for result in results] == [n**2 for n in range(40)] + [None, 4, None]
    assert (results[3].input, results[3].run_id, results[41].input) == (3, "b-4", {"number": 2})
    assert (results[40].state, results[40].input) == ("failed", "many")
    assert results[40].error.startswith("Item 41: number: Input should be a valid integer")
    progress = batch.progress()
    assert (progress.counts, progress.total, progress.seconds_left) == ({"done": 41, "failed": 2}, 43, None)
    assert progress.rate > 0 and square.batch([]).wait() == "done"


def test_only_a_window_of_items_is_inserted_as_runs(app, square, small_window):
    batch = square.batch(range(100))
    assert (len(app.runs()), batch.progress().counts) == (5, {"pending": 100})
    assert [result.state for result in batch.results(start=98)] == ["pending"] * 2


def test_async_api_accepts_an_async_iterator(square):
    async def generate_numbers():
        for number in range(3):
            yield number

    async def run_batch():
        batch = await square.abatch(generate_numbers())
        await batch.await_()
        return [result.output async for result in batch.aresults()]

    assert asyncio.run(run_batch()) == [0, 1, 4]


def test_resubmitting_an_id_resumes_the_batch_and_repeats_no_item(square, small_window):
    def generate_until_interrupted():
        yield from range(30)
        raise KeyboardInterrupt

    assert square.batch(range(3), id="b").wait() == "done"
    with pytest.raises(KeyboardInterrupt):
        square.batch(generate_until_interrupted(), id="b")
    batch = square.batch([*range(50), "typo"], id="b")
    assert batch.wait() == "done"
    assert square.batch(range(51), id="b").wait() == "done"  # with the invalid item corrected
    assert (sorted(square.calls), batch.progress().counts) == (list(range(51)), {"done": 51})
    with pytest.raises(RunConflict, match="Item 2 differs"):
        square.batch([0, 9], id="b")


def test_a_batch_with_an_interrupted_submission_stays_running(app, square, small_window):
    def generate_until_interrupted():
        yield from range(10)
        raise OSError

    with pytest.raises(OSError):
        square.batch(generate_until_interrupted(), id="b")
    batch = app.get_batch("b")
    wait_until(lambda: batch.wait(0.05) and batch.progress().done == 7)
    assert batch.state == "running" and "repeat it with the same id" in batch.progress().reason


def test_suspended_runs_count_only_against_an_explicit_concurrency(small_window, harness, square):
    limited, free = square.batch(build_sleeping_items(5), concurrency=2), square.batch(build_sleeping_items(30))
    harness.drain()
    assert (limited.progress().counts, free.progress().counts) == ({"pending": 3, "waiting": 2}, {"waiting": 30})
    harness.advance("61m")
    assert (limited.progress().counts, free.state) == ({"pending": 1, "waiting": 2, "done": 2}, "done")
    assert 3600 < limited.progress().seconds_left < 7200


def test_pause_resume_and_cancel(harness, square):
    batch = square.options(tenant="acme").batch(build_sleeping_items(6), concurrency=2)
    harness.drain()
    with pytest.raises(NotAllowed):
        batch.pause(by=Principal("eve", tenant="other"))
    batch.pause(by="dana")
    harness.advance("2h")
    assert (batch.wait(), batch.progress().counts, square.calls) == ("paused", {"pending": 4, "paused": 2}, [])
    batch.resume()
    harness.drain()
    batch.cancel()
    harness.advance("9h")
    assert (batch.wait(), batch.progress().counts) == ("cancelled", {"done": 2, "cancelled": 4})
    assert [result.state for result in batch.results()] == ["done"] * 2 + ["cancelled"] * 4
    with pytest.raises(WrongState):
        batch.resume()


def test_a_worker_finishes_a_pause_whose_client_died(harness, square):
    batch = square.batch(build_sleeping_items(3))
    harness.drain()
    run_sync(harness.app._executor.execute("dana", batches.pause_batch, batch._pk, Principal("dana")))
    harness.drain()
    assert batch.progress().counts == {"paused": 3}


def test_failed_items_are_retried_within_the_batchs_concurrency(harness, square):
    square.broken |= {1, 3, 5, 6, 7}
    batch = square.batch(range(9), concurrency=2)
    assert (batch.wait(), batch.progress().failed) == ("done", 5)
    assert list(batch.results())[3].error == "3 is broken"
    square.broken &= {6}
    assert batch.retry_failed() == 5
    assert (batch.wait(), batch.progress().counts) == ("done", {"done": 8, "failed": 1})
    assert sorted(square.calls) == [0, 1, 2, 3, 4, 5, 7, 8]


def test_too_many_failures_pause_a_batch_early(harness, square):
    square.broken |= set(range(500))
    batch = square.batch(range(500), max_failure_rate=0.1)
    assert batch.wait() == "paused"
    progress = batch.progress()
    assert 20 <= progress.failed < 100 and "--max-failure-rate" in progress.reason
    batch.resume(max_failure_rate=1)
    assert (batch.wait(), batch.progress().failed) == ("done", 500)


def test_max_cost_is_never_passed_and_can_be_raised(harness):
    with Provider(*[chat_reply("$1.10")] * 10) as provider:
        model = Model("openai-chat:local", base_url=provider.url, price=(1000, 1000), settings={"max_tokens": 1200})
        batch = harness.app.agent("agent", model=model).batch(["hi"] * 10, max_cost=5)
        assert batch.wait() == "paused"
        harness.advance("1h")
        assert (len(provider.requests), batch.usage.cost) == (4, pytest.approx(4.4))
        assert "--max-cost" in batch.progress().reason
        batch.resume(max_cost=12)
        harness.advance("5s")
        assert (batch.wait(), batch.usage.cost, batch.usage.tokens) == ("done", pytest.approx(11), 11_000)


def test_max_cost_is_refused_without_a_price(sqlite_app):
    agent = sqlite_app.agent("agent", model=Model("openai-chat:homemade", base_url="http://127.0.0.1:1"))

    @sqlite_app.workflow
    async def call_agent() -> str:
        return await agent("hi")

    with pytest.raises(InvalidInput, match="price of openai-chat:homemade is unknown"):
        agent.batch(["hi"], max_cost=1)
    batch = call_agent.batch([{}], max_cost=1)
    assert batch.wait() == "done" and "price" in next(batch.results()).error
    sqlite_app.agent("known", model="anthropic:claude-sonnet-4-5").check_priced()


def test_wait_returns_when_every_run_needs_a_decision(sqlite_app):
    @sqlite_app.tool(effect="write")
    def send_message() -> None: ...

    agent = sqlite_app.agent(
        "agent", model=ScriptedModel(handrail.testing.call("send_message"), "sent"), tools=[send_message]
    )
    batch = agent.batch(["a", "b"])
    assert (batch.wait(), batch.usage.model_calls) == ("waiting_for_approval", 2)
    for request in sqlite_app.approvals():
        request.approve(by="dana")
    assert (batch.wait(), batch.usage.model_calls) == ("done", 4)


def test_export_includes_valid_and_invalid_items(square):
    batch = square.batch([{"number": 3}, "x"], id="b")
    batch.wait()
    stream = io.BytesIO()
    assert batch.export(stream, "jsonl") == 2
    good, bad = map(json.loads, stream.getvalue().splitlines())
    assert (good["number"], good["output"], bad["input"], bad["state"]) == (3, 9, "x", "failed")


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"max_cost": "5"}, {"max_failure_rate": 5}], ids=str)
def test_bad_options_store_nothing(sqlite_app, options):
    @sqlite_app.workflow
    async def item_workflow() -> None: ...

    with pytest.raises(InvalidInput, match=next(iter(options))):
        item_workflow.batch([{}], **options)
    with pytest.raises(InvalidInput, match="not one str"):
        item_workflow.batch("rows.csv")
    assert sqlite_app.batches() == []


def test_batches_and_tenants_are_scheduled_fairly_after_priority(app):
    order = []

    @app.tool(effect="read")
    async def record_lane(lane: str) -> None:
        order.append(lane)

    @app.workflow
    async def item_workflow(lane: str) -> None:
        await record_lane(lane)

    item_workflow.batch(["huge"] * 300)
    for _ in range(60):
        item_workflow.options(tenant="busy").start("busy")
    item_workflow.batch(["small"] * 5)
    item_workflow.options(tenant="quiet").start("quiet")
    item_workflow.options(priority=1).start("urgent")
    with app.worker(concurrency=1):
        wait_until(lambda: len(order) >= 40)
    lane_counts = Counter(order[:40])
    assert order[0] == "urgent" and "quiet" in order[:7]
    assert lane_counts["small"] == 5 and abs(lane_counts["huge"] - lane_counts["busy"]) <= 3


def test_a_batch_of_slow_calls_leaves_room_for_a_single_run(app):
    release, entered = threading.Event(), []

    @app.tool(effect="read")
    def block_if_slow(slow: bool) -> None:
        entered.append(slow)
        release.wait(20 * slow)

    @app.workflow
    async def item_workflow(slow: bool) -> None:
        await block_if_slow(slow)

    with app.worker(concurrency=20):
        item_workflow.batch([True] * 100)
        wait_until(lambda: len(entered) == 19)
        single = handrail.Client(str(app._executor.database)).get_workflow("item_workflow").start(False)
        assert (single.wait(10), len(entered)) == ("done", 20)
        release.set()


def create_priced_model(provider):
    return Model("openai-chat:local", base_url=provider.url, price=(1000, 1000), settings={"max_tokens": 1200})


def test_a_max_cost_given_on_resume_binds_runs_that_exist(app, harness):
    with Provider(*[chat_reply("$1.10")] * 10) as provider:
        agent = app.agent("agent", model=create_priced_model(provider))

        @app.workflow
        async def item_workflow(text: str) -> str:
            await handrail.sleep("1m")
            return await agent(text)

        batch = item_workflow.batch(["hi"] * 10)
        harness.drain()
        batch.pause()
        batch.resume(max_cost=3)
        harness.advance("2m")
        assert batch.usage.cost <= 3, batch.progress()


def test_an_exchange_sent_twice_does_not_wait_for_its_own_reservation(app, harness, monkeypatch):
    def exchange_twice(transaction, request_batch):  # the first answer was lost
        apply_limit_requests(transaction, request_batch)
        return apply_limit_requests(transaction, request_batch)

    monkeypatch.setattr("handrail.calls.limits.limiter.apply_limit_requests", exchange_twice)
    with Provider(chat_reply("$1.10")) as provider:
        batch = app.agent("agent", model=create_priced_model(provider)).batch(["hi"], max_cost=2)
        harness.advance("5m")
        assert batch.state == "done", app.runs()[0].reason


def test_large_items_are_started_and_read_a_few_at_a_time(harness, monkeypatch):
    @harness.app.workflow
    async def echo_text(text: str) -> str:
        return text

    def read_and_count(*arguments):
        read_counts.append(len(items := read_items(*arguments)))
        return items

    read_counts, read_items = [], handrail.store.batches.list_items
    monkeypatch.setattr("handrail.store.batches.MAX_READ_BYTES", 5000)
    monkeypatch.setattr("handrail.store.batches.list_items", read_and_count)
    texts = [str(index) * (9000 if index == 4 else 1000) for index in range(10)]
    batch = echo_text.batch(texts)
    assert (batch.wait(), [result.output for result in batch.results()]) == ("done", texts)
    assert max(read_counts) <= 4
