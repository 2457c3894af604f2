"""What is timed. Each workload checks its runs' results, and returns its figures by unit."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg

from benchmarks.engines import airline
from benchmarks.engines.base import EngineAdapter

Figures = dict[str, float]
RUNS, LONG_STEPS, SAMPLES, TURNS_AT_ONCE = 1000, 2000, 300, 100


def warm_up(engine: EngineAdapter) -> None:
    """Open connections, import modules and compile statements before the timing starts."""
    if airline.replay_url():
        _time_runs(engine, "turn", list(range(10)), 10)
    elif engine.config.processes:
        _time_runs(engine, "steps", [3] * round(100 * engine.config.share), 100)
    else:
        engine.enqueue_runs(20)


def measure_throughput(shape: str, engine: EngineAdapter, share: float) -> Figures:
    count = round(RUNS * share)
    return {"s": _time_runs(engine, shape, [10] * count, count), "steps": count * 10}


def measure_agents(engine: EngineAdapter, share: float) -> Figures:
    count = round(RUNS * share)
    return {"s": _time_runs(engine, "agent", [5] * count, count) / engine.config.share}


def measure_turns(engine: EngineAdapter, share: float) -> Figures:
    indexes = list(range(len(airline.get_turns())))
    return {"s": _time_runs(engine, "turn", indexes, TURNS_AT_ONCE)}


def measure_latency(engine: EngineAdapter, share: float) -> Figures:
    return _measure_percentiles([partial(engine.run_one, "steps", 3)] * round(SAMPLES * share), 3)


def measure_long_run(engine: EngineAdapter, share: float) -> Figures:
    before, started_at = _get_database_megabytes(engine), time.perf_counter()
    _check_results([engine.run_one("long", LONG_STEPS)], [LONG_STEPS])
    seconds = time.perf_counter() - started_at
    return (
        {"s": seconds}
        if engine.urls.temporal_address
        else {"s": seconds, "MB": _get_database_megabytes(engine) - before}
    )


def measure_enqueue(count: int, engine: EngineAdapter, share: float) -> Figures:
    count, started_at = round(count * share), time.perf_counter()
    engine.enqueue_runs(count)
    return {"runs/s": count / (time.perf_counter() - started_at)}


def measure_signals(engine: EngineAdapter, share: float) -> Figures:
    suspended_runs = engine.start_suspended_runs(round(RUNS * share))
    return _measure_percentiles([partial(engine.signal_run, run, 7) for run in suspended_runs[:SAMPLES]], 7)


def _time_runs(engine: EngineAdapter, shape: str, sizes: list[int], concurrency: int) -> float:
    started_at = time.perf_counter()
    finished = engine.run_many(shape, sizes, concurrency)
    seconds = time.perf_counter() - started_at
    expected = {"turn": airline.get_answer, "agent": lambda size: 2 * size}.get(shape, int)
    _check_results(engine.get_results(finished), [expected(size) for size in sizes])
    return seconds


def _measure_percentiles(actions: list[Callable[[], Any]], expected: int) -> Figures:
    timings = []
    for index, action in enumerate(actions):
        time.sleep(0.005 + index % 11 / 1000)  # jitter, so that the samples do not align with a polling interval
        started_at = time.perf_counter()
        result = action()
        timings.append((time.perf_counter() - started_at) * 1000)
        _check_results([result], [expected])
    percentiles = statistics.quantiles(timings[len(timings) // 15 :], n=100, method="inclusive")
    return {"p50 ms": percentiles[49], "p99 ms": percentiles[98]}


def _get_database_megabytes(engine: EngineAdapter) -> float:
    with psycopg.connect(engine.urls.database_url) as db:
        [size] = db.execute(
            "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"
        ).fetchone()
    return float(size) / 1e6


def _check_results(results: list[Any], expected: list[Any]) -> None:
    for result, expected_result in zip(results, expected, strict=True):
        if result != expected_result:
            raise AssertionError(f"A run returned {result!r}, expected {expected_result!r}.")
