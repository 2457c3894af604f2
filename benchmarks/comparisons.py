"""The engine configurations to compare on each workload. `slower_configs` run only with --every-mode."""

from dataclasses import dataclass, field
from functools import partial

from benchmarks import workloads
from benchmarks.engines.base import EngineConfig
from benchmarks.measurement import Workload


@dataclass
class Comparison:
    title: str
    workload: Workload
    configs: list[EngineConfig]
    slower_configs: list[EngineConfig] = field(default_factory=list)
    peers_from: str | None = None  # peers have one kind of step, so they are measured once
    on_sqlite: bool = False
    needs_recordings: bool = False


def handrail_config(mode: str, processes: int = 1) -> EngineConfig:
    return EngineConfig("Handrail", mode, processes, "embedded" in mode)


def dbos_config(mode: str, processes: int = 1, share: float = 1) -> EngineConfig:
    return EngineConfig("DBOS", mode, processes, "direct" in mode, share)


def langgraph_config(mode: str, processes: int = 1) -> EngineConfig:
    return EngineConfig("LangGraph", mode, processes, embedded=True)


def temporal_config(mode: str = "eager", processes: int = 1, share: float = 1) -> EngineConfig:
    return EngineConfig("Temporal", mode, processes, share=share)


def celery_config(mode: str, processes: int = 1, share: float = 1) -> EngineConfig:
    return EngineConfig("Celery", mode, processes, share=share)


def _define_w1_variant(title: str, shape: str) -> Comparison:
    configs = [handrail_config("Celery batch", 2), handrail_config("Celery", 2)]
    return Comparison(title, partial(workloads.measure_throughput, shape), configs, peers_from="w1")


_W1 = partial(workloads.measure_throughput, "steps")
_BULK = "queued in one transaction"
_EVERY_DBOS = [
    dbos_config(f"{style} {dispatch}", n)
    for style in ("sync", "async")
    for dispatch in ("direct", _BULK)
    for n in (1, 2)
]

COMPARISONS = {
    "w1": Comparison(
        "1,000 runs of 10 trivial steps",
        _W1,
        [
            *(handrail_config(mode, 2) for mode in ("Celery batch", "Celery", "embedded")),
            *(
                dbos_config("sync direct", 2),
                langgraph_config("plain 20 at once", 2),
                temporal_config(share=0.05),
                celery_config("solo", 2, 0.2),
            ),
        ],
        [*_EVERY_DBOS, langgraph_config("plain"), langgraph_config("plain", 2), celery_config("threads", 2, 0.3)],
    ),
    "w1-writes": _define_w1_variant("w1 with write tools", "writes"),
    "w1-limited": _define_w1_variant("w1 under a rate and a concurrency that it does not reach", "limited"),
    "w1-sync": _define_w1_variant("w1 with sync tools", "sync"),
    "w1-sqlite": Comparison(
        "w1 on SQLite",
        _W1,
        [
            handrail_config("embedded batch"),
            handrail_config("embedded"),
            dbos_config("sync direct"),
            langgraph_config("plain 20 at once"),
        ],
        [
            dbos_config("async direct"),
            dbos_config("sync direct", 2),
            langgraph_config("plain"),
            langgraph_config("plain 20 at once", 2),
        ],
        on_sqlite=True,
    ),
    "w2": Comparison(
        "one run of 3 steps, in process",
        workloads.measure_latency,
        [handrail_config("embedded"), dbos_config("sync direct"), langgraph_config("plain")],
        [dbos_config("async direct")],
    ),
    "w2-queued": Comparison(
        "one run of 3 steps, through a queue",
        workloads.measure_latency,
        [handrail_config("Celery"), dbos_config("sync queued"), temporal_config(share=0.3), celery_config("solo")],
        [dbos_config("async queued")],
    ),
    "w3": Comparison(
        "1,000 runs of 5 x (200 ms model, 50 ms tool)",
        workloads.measure_agents,
        [
            handrail_config("Celery batch", 2),
            handrail_config("Celery", 2),
            dbos_config("async direct", 2),
            langgraph_config("plain", 2),
        ],
        [*_EVERY_DBOS, langgraph_config("delta", 2), temporal_config(share=0.2), celery_config("threads", 2)],
    ),
    "w4": Comparison(
        "one run of 2,000 steps of 1 KB",
        workloads.measure_long_run,
        [handrail_config("embedded"), handrail_config("Celery"), dbos_config("sync direct"), langgraph_config("delta")],
        [dbos_config("async direct"), temporal_config()],
    ),
    "w5": Comparison(
        "enqueue one run at a time",
        partial(workloads.measure_enqueue, 2000),
        [handrail_config("Celery", 0), dbos_config("sync queued", 0), temporal_config("eager", 0, 0.2)],
    ),
    "w5-batch": Comparison(
        "enqueue 20,000 runs at once",
        partial(workloads.measure_enqueue, 20_000),
        [
            handrail_config("Celery batch", 0),
            dbos_config(f"sync {_BULK}", 0, 0.2),
            temporal_config("eager 32 at once", 0, 0.05),
        ],
    ),
    "w6": Comparison(
        "signal to done, with 1,000 runs waiting, in process",
        workloads.measure_signals,
        [handrail_config("embedded"), dbos_config("async direct"), langgraph_config("plain")],
    ),
    "w6-queued": Comparison(
        "signal to done, with 1,000 runs waiting, through a queue",
        workloads.measure_signals,
        [handrail_config("Celery"), dbos_config("async queued"), temporal_config(share=0.2)],
    ),
    "airline": Comparison(
        "780 recorded agent turns over HTTP, 100 at once",
        workloads.measure_turns,
        [
            handrail_config("embedded"),
            handrail_config("embedded unstreamed"),
            dbos_config("async direct"),
            langgraph_config("plain"),
        ],
        needs_recordings=True,
    ),
}
