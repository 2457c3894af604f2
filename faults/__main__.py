"""python -m faults: exits with 1 if a guarantee was broken."""

import argparse
import contextlib
import math
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from faults import catalog, injection
from faults.campaign import Campaign, CampaignResult
from faults.checker import KINDS
from faults.deployment import Deployment
from faults.soak import ResourceMonitor


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m faults", description="Run a mixed workload under faults, and check it.")
    add = parser.add_argument
    add("--seeds", type=int, nargs="+", default=[1])
    add("--database", choices=("postgres", "pgbouncer", "sqlite"), default="postgres")
    add("--runs", type=int, default=3000, help="for each seed")
    add("--faults", type=int, default=50, help="for each seed")
    add("--seconds", type=float, default=75, help="the minimum time over which a seed's runs and faults are spread")
    add("--workers", type=int, default=3)
    add("--only", nargs="+", choices=catalog.ALL_FAULTS, metavar="FAULT", help=", ".join(catalog.ALL_FAULTS))
    add("--without", choices=injection.SAFEGUARDS, help="remove a safeguard, to see the checker fail")
    add("--soak", action="store_true", help="no faults; check that memory, threads, connections and keys stay flat")
    options = parser.parse_args()
    available = catalog.COMMON_FAULTS if options.database == "sqlite" else catalog.ALL_FAULTS
    options.only = options.only or list(available)
    if options.database == "sqlite" and (options.soak or set(options.only) - set(available)):
        parser.error("--soak and the cluster faults need --database postgres")
    return options


def run_seed(options: argparse.Namespace, seed: int) -> tuple[CampaignResult, bool]:
    directory, started_at = Path(tempfile.mkdtemp(prefix="handrail-faults-")), time.monotonic()
    faults = catalog.plan_faults(options.only, 0 if options.soak else options.faults, random.Random(seed))
    with Deployment(
        directory, options.database, workers=options.workers, removed_safeguard=options.without
    ) as deployment:
        deployment.add_server()
        with ResourceMonitor(deployment, options.seconds) if options.soak else contextlib.nullcontext() as monitor:
            result = Campaign(deployment, seed, options.runs, faults, options.seconds).run_campaign()
    violation_lines = [
        f"  {kind}: {violation}" for kind, violations in result.violations.items() for violation in violations[:5]
    ]
    elapsed = time.monotonic() - started_at
    print(
        f"Seed {seed}: {result.runs:,} runs, {len(faults)} faults, {elapsed:.0f} s",
        *violation_lines,
        sep="\n",
        flush=True,
    )
    passed = (monitor is None or monitor.print_report()) and not violation_lines
    if passed:
        shutil.rmtree(directory)
    else:
        print(f"  The ledger and the log are in {directory}", flush=True)
    return result, passed


def print_summary(results: list[CampaignResult]) -> None:
    fault_counts = Counter(fault.name for result in results for fault in result.faults)
    print(f"runs: {sum(result.runs for result in results):,}; calls: {sum(result.effects for result in results):,}")
    print(
        f"faults: {fault_counts.total()}",
        *(f"{name} {count}" for name, count in sorted(fault_counts.items())),
        sep="; ",
    )
    exercised = sum((result.exercised for result in results), Counter())
    print(*(f"{name}: {count:,}" for name, count in sorted(exercised.items())), sep="; ")
    print(f"in-doubt writes decided: {sum(result.in_doubt_count for result in results):,}")
    print(f"calls after a freeze and a takeover: {sum(result.post_freeze_call_count for result in results)}")
    takeovers = [takeover for result in results for takeover in result.takeovers]
    for label, kills in (*((kill, {kill}) for kill in sorted(catalog.KILLS)), ("any kill", catalog.KILLS)):
        if delays := sorted(delay for name, delay in takeovers if name in kills):
            median, p99 = (delays[math.ceil(len(delays) * share) - 1] for share in (0.5, 0.99))
            figures = f"median {median:.1f} s, p99 {p99:.1f} s, slowest {delays[-1]:.1f} s"
            print(f"takeover after {label}: {figures}, of {len(delays)} kills")
    for kind in KINDS:
        print(f"{kind}: {sum(len(result.violations[kind]) for result in results)}")


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # No server may outlive the campaign.
    results = [run_seed(options, seed) for seed in options.seeds]
    print_summary([result for result, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
