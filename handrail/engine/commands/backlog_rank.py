"""A pending run's rank in the backlog, lowest first.

The runs of dead workers come first, because they already had a slot. All other runs are ordered by priority. Within
a priority, resumed runs come in the order in which they became ready, and then new runs, interleaved by lane.

Each tenant's single runs form a lane, and so does each batch. A new run ranks just after the later of its lane's
last run and the head of the whole queue (start-time fair queuing). So an idle lane goes next, however long
the others are.
"""

from collections.abc import Iterable

from handrail.store.backlog import ALL_RANKS, RankRange
from handrail.store.batches import BatchRow
from handrail.store.run_inserts import Lane, get_queue_head_rank
from handrail.store.runs import RunRow, RunSpec
from handrail.store.sql.statements import Connection

_RANKS_PER_PRIORITY = 1e12  # Resumed runs use the lower half, and new runs use the upper half.
_HALF_RANGE = _RANKS_PER_PRIORITY / 2
_RANKS_PER_SECOND = 100  # A double resolves 0.125 at the extreme priorities, which is about 1 ms.
# Priorities from -1000 to 1000 use ranks from about -1e15 to 1e15.
RECOVERED_RANKS = RankRange(ALL_RANKS.low, -2e15)
_RECOVERED_BASE, _ISOLATED_BASE = -4e15, -6e15
_RANKS_PER_CRASH = 1e6


def get_new_run_ranks(priority: int) -> RankRange:
    low = -priority * _RANKS_PER_PRIORITY
    return RankRange(low, low + _HALF_RANGE)


def get_resumed_rank(priority: int, now: float) -> float:
    return get_new_run_ranks(priority).low - _HALF_RANGE + min(now * _RANKS_PER_SECOND, _HALF_RANGE - 1)


def is_resumed(run: RunRow) -> bool:
    return RECOVERED_RANKS.high <= run.rank < get_new_run_ranks(run.priority).low


def get_recovered_rank(priority: int, now: float) -> float:
    return _RECOVERED_BASE + get_resumed_rank(priority, now)


def get_isolated_rank(crash_count: int, index: int) -> float:
    """Runs under crash isolation precede other recovered runs, so that a restarted worker takes them while empty."""
    return _ISOLATED_BASE - crash_count * _RANKS_PER_CRASH + index


def get_lane(spec: RunSpec) -> Lane:
    return Lane(spec.queue, spec.tenant, spec.priority, *get_new_run_ranks(spec.priority))


def assign_lane_offsets(specs: Iterable[RunSpec]) -> tuple[list[float], list[Lane]]:
    """Return each single run's rank as an offset from the end of its lane, and the distinct lanes."""
    counts_by_lane: dict[Lane, float] = {}
    offsets = []
    for lane in map(get_lane, specs):
        counts_by_lane[lane] = counts_by_lane.get(lane, 0) + 1
        offsets.append(counts_by_lane[lane])
    return offsets, list(counts_by_lane)


def assign_batch_ranks(db: Connection, batch: BatchRow, spec: RunSpec, run_count: int, batch_count: int) -> list[float]:
    """Return ranks for new runs of `batch`. The tenant's `batch_count` active batches together get one lane's share."""
    lane = get_lane(spec)
    head = get_queue_head_rank(db, lane)
    stride = max(batch_count, 1)
    # batch.rank is clamped, because ranks restart whenever the queue becomes empty.
    last_rank = lane.low if head is None else min(max(head, batch.rank), head + batch.active * stride)
    batch.rank = last_rank + run_count * stride
    return [last_rank + offset * stride for offset in range(1, run_count + 1)]
