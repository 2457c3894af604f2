"""Crash isolation: finds the poison run that kills its workers, by bisecting the runs that were present.

A crash counts for every run that the worker held, until that run finishes a step. From the third crash, a run starts
in a group of limited size, and its worker claims nothing else for a short window. Each further crash splits the
group. A run is paused only for crashes at which no other run was present.

Unrelated kills are indistinguishable from a poison run at first, so their cost is bounded. Only the group that was
present at a crash is split, and the window grows only after a crash that it failed to contain.
"""

import json
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from handrail.store.runs import RunRow

# From this count, a run is isolated if its worker holds no run with a lower count.
ISOLATE_AFTER_CRASHES = 3
# From this count, a worker also releases its other runs first.
EVICT_AFTER_CRASHES = 5
PAUSE_AFTER_CRASHES, PAUSE_AFTER_SOLO_CRASHES = 8, 3
WINDOW_SECONDS = (0.5, 1.0, 2.0, 8.0, 32.0, 128.0, 512.0, 2048.0, 86400.0)
_MIN_EVICTION_SECONDS = 4.0
_LARGE_GROUP_SIZE = 32


@dataclass(frozen=True, slots=True)
class Isolation:
    """Stored as JSON in `handrail_runs.isolation`."""

    group_size: int  # The worker may hold at most this many runs during the window.
    escape_count: int = 0  # This counts the crashes at which the worker held more than `group_size` runs.
    solo_crash_count: int = 0

    @property
    def window_seconds(self) -> float:
        return WINDOW_SECONDS[min(self.escape_count, len(WINDOW_SECONDS) - 1)]

    @property
    def eviction_seconds(self) -> float:
        """How long the run waits for the calls of evicted runs to end."""
        return max(self.window_seconds, _MIN_EVICTION_SECONDS)


def get_isolation(run: RunRow) -> Isolation | None:
    if run.crashes < ISOLATE_AFTER_CRASHES or run.isolation is None:
        return None
    return Isolation(**json.loads(run.isolation))


def get_enforced_isolation(run: RunRow, *, worker_is_busy: bool) -> Isolation | None:
    """`worker_is_busy` is whether the claiming worker holds a run that is not subject to isolation."""
    return None if worker_is_busy and run.crashes < EVICT_AFTER_CRASHES else get_isolation(run)


def record_crash(orphans: Sequence[RunRow], held_count: int) -> None:
    """Update the runs of one dead worker, which held `held_count` runs."""
    crash_counts = sorted(run.crashes for run in orphans)
    for run in orphans:
        previous = get_isolation(run)
        # A run with fewer crashes was absent from some of this run's crashes, so it cannot explain them all.
        peer_count = len(crash_counts) - bisect_left(crash_counts, run.crashes)
        run.crashes += 1
        if run.crashes < ISOLATE_AFTER_CRASHES:
            run.isolation = None
            continue
        isolation = Isolation(
            group_size=math.ceil(peer_count / (4 if peer_count > _LARGE_GROUP_SIZE else 2)),
            escape_count=previous.escape_count + (held_count > previous.group_size) if previous else 0,
            solo_crash_count=previous.solo_crash_count + (held_count == 1) if previous else 0,
        )
        run.isolation = json.dumps(asdict(isolation))


def is_poison(run: RunRow, held_count: int) -> bool:
    """Return whether `run` must be paused. Call record_crash() first."""
    if held_count > 1 or run.crashes < PAUSE_AFTER_CRASHES or (isolation := get_isolation(run)) is None:
        return False
    return isolation.solo_crash_count >= PAUSE_AFTER_SOLO_CRASHES
