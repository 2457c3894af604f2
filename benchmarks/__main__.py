"""Compare Handrail with its peers, in interleaved rounds on empty databases. Run it on an otherwise idle machine."""

import argparse
import contextlib
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from benchmarks.comparisons import COMPARISONS, Comparison
from benchmarks.engines.base import EngineConfig, ServiceUrls
from benchmarks.engines.temporal_server import TemporalServer
from benchmarks.measurement import measure_config
from scripts.servers import NotInstalled, Postgres, Redis

PEERS = ("DBOS", "LangGraph", "Temporal", "Celery")
DURABLE_PEERS = PEERS[:3]
Samples = dict[str, dict[EngineConfig, list[float]]]  # by unit


@contextlib.contextmanager
def start_services(config: EngineConfig, comparison: Comparison, postgres: Postgres) -> Iterator[ServiceUrls]:
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        database_url = f"sqlite:///{directory}/db" if comparison.on_sqlite else postgres.new_database()
        temporal = stack.enter_context(TemporalServer()).address if config.engine == "Temporal" else ""
        if comparison.needs_recordings:
            data = Path(os.environ["HANDRAIL_TEST_DATA"])
            command = [sys.executable, data / "tools/replay_model.py", data / "data/airline-turns.jsonl"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            stack.enter_context(mock.patch.dict(os.environ, REPLAY_URL=server.stdout.readline().strip()))
        postgres.execute("CHECKPOINT")  # so that this measurement does not flush the previous one's writes
        yield ServiceUrls(database_url, stack.enter_context(Redis()).url, temporal)
    if not comparison.on_sqlite:
        postgres.execute(f"DROP DATABASE {database_url.rpartition('/')[2]} WITH (FORCE)")


def run_comparison(name: str, options: argparse.Namespace, postgres: Postgres) -> Samples:
    comparison, samples = COMPARISONS[name], {}
    configs = dict.fromkeys(comparison.configs + (comparison.slower_configs if options.every_mode else []))
    for _ in range(options.repeat):
        for config in (candidate for candidate in configs if candidate.engine not in options.without):
            with start_services(config, comparison, postgres) as urls:
                figures = measure_config(config, comparison.workload, urls)
            print(name, config, *(f"{value:,.2f} {unit}" for unit, value in figures.items()), sep="; ", file=sys.stderr)
            for unit, value in figures.items():
                samples.setdefault(unit, {}).setdefault(config, []).append(value)
    return samples


def print_report(name: str, samples: Samples, peer_samples: Samples) -> None:
    for unit, by_config in samples.items():
        is_rate = unit.endswith("/s")
        medians = [
            statistics.median(v) for config, v in peer_samples.get(unit, {}).items() if config.engine in DURABLE_PEERS
        ]
        best = (max if is_rate else min)(medians, default=None)
        print(f"\n{name}: {COMPARISONS[name].title}\n\n| Setup | Median {unit} | Range | Against the best peer |")
        print("|---|--:|--:|--:|")
        for config, values in by_config.items():
            low, median, high = min(values), statistics.median(values), max(values)
            against = f"{median / best if is_rate else best / median:.2f}x" if best else ""
            style = ",.0f" if is_rate else ".2f"
            print(f"| {config} | {median:{style}} | {low:{style}} to {high:{style}} | {against} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparisons", nargs="*", default=list(COMPARISONS), help=", ".join(COMPARISONS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--without", nargs="+", choices=PEERS, default=[], help="leave these peers out")
    parser.add_argument("--alone", action="store_const", dest="without", const=PEERS, help="leave all peers out")
    parser.add_argument("--every-mode", action="store_true", help="also the peers' slower modes")
    options = parser.parse_args()
    if unknown := set(options.comparisons) - COMPARISONS.keys():
        parser.error(f"unknown comparison {min(unknown)}")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("celery", "dbos", "langgraph", "temporalio"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    results: dict[str, Samples] = {}
    with Postgres() as postgres:
        for name in options.comparisons:
            if COMPARISONS[name].needs_recordings and "HANDRAIL_TEST_DATA" not in os.environ:
                print(f"\n{name} is left out: set HANDRAIL_TEST_DATA to the directory with the recordings.")
                continue
            results[name] = run_comparison(name, options, postgres)
            print_report(name, results[name], results.get(COMPARISONS[name].peers_from or name, {}))


if __name__ == "__main__":
    try:
        main()
    except NotInstalled as missing:
        sys.exit(str(missing))
