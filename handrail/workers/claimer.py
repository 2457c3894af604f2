"""Claims pending runs for a worker's free slots."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from handrail.core.batcher import Batcher
from handrail.engine.commands.backlog_rank import RECOVERED_RANKS, is_resumed
from handrail.engine.commands.claim import Claim, ClaimRequest, claim_if_pending, release_unreceived_runs
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.start import StartRequest
from handrail.store.workers import WorkerRow
from handrail.workers.active_runs import ActiveRuns
from handrail.workers.heartbeat import Heartbeat

MAX_CLAIM_SIZE = 250
# A dead worker's runs are claimed together, because the replay of one claim's runs would delay the next claim.
MAX_RECOVERED_CLAIM_SIZE = 2000
# Batches cannot use this share of a worker's slots, so that a single run never waits for a batch's slow calls.
SINGLE_RUN_SHARE = 0.05
# Under a backlog, one run that has not begun is claimed after this many resumed runs of its priority.
RESUMED_RUNS_PER_NEW_RUN = 9
# A claim whose connection broke may still commit after its retry has checked for it, so it is rechecked this long.
UNCERTAIN_CLAIM_SECONDS = 60.0


class ClaimPlanner:
    """Decides which runs the worker requests next. It is truthy while there may be runs to claim."""

    def __init__(self, queues: Iterable[str]) -> None:
        self._queues, self.has_work = list(queues), asyncio.Event()
        self._woken_pks: set[int] = set()
        self._backlog_queues: list[str] = []  # Queues that may have pending runs.
        self._single_run_queues: list[str] = []  # Queues that may have pending runs outside batches.
        self._recovered_queues: list[str] = []  # Queues that may have a dead worker's runs.
        self._resumed_counts = Counter[str]()  # Resumed runs claimed per queue since new runs last went first.
        self.takeover_slot_count = 0  # Only a dead worker's runs may use these slots.
        self.mark_backlog()

    def __bool__(self) -> bool:
        return bool(self._backlog_queues or self._woken_pks or self._recovered_queues)

    def __contains__(self, run_pk: int) -> bool:
        return run_pk in self._woken_pks

    def wake_runs(self, pks: Iterable[int]) -> None:
        self._woken_pks.update(pks)
        self._single_run_queues = self._queues.copy()
        self.has_work.set()

    def notify_slot_freed(self) -> None:
        if self:
            self.has_work.set()

    def reserve_slots(self, slot_count: int) -> None:
        """Withhold `slot_count` slots from the backlog as they become free, for the runs of dead or silent workers."""
        previous_count, self.takeover_slot_count = self.takeover_slot_count, slot_count
        if slot_count < previous_count:
            self.notify_slot_freed()

    def mark_backlog(self) -> None:
        self._backlog_queues += [queue for queue in self._queues if queue not in self._backlog_queues]
        self._single_run_queues = self._queues.copy()
        self.notify_slot_freed()

    def mark_recovered_runs(self) -> None:
        self._recovered_queues += [queue for queue in self._queues if queue not in self._recovered_queues]
        self.has_work.set()

    def plan_claim(self, worker: WorkerRow, used_slots: int) -> ClaimRequest | None:
        free_slots = worker.capacity - used_slots
        if free_slots > 0 and self._recovered_queues:
            limit = min(free_slots, MAX_RECOVERED_CLAIM_SIZE)
            return ClaimRequest(worker, limit, queue=self._recovered_queues.pop(0), ranks=RECOVERED_RANKS)
        free_slots -= self.takeover_slot_count
        batch_slots = min(free_slots - int(worker.capacity * SINGLE_RUN_SHARE), MAX_CLAIM_SIZE)
        limit = min(free_slots, MAX_CLAIM_SIZE)
        if free_slots <= 0 or not self:
            return None
        if not self._backlog_queues and (not self._queues or len(self._woken_pks) <= batch_slots):
            limit = min(limit, len(self._woken_pks))
            return ClaimRequest(worker, limit, pks=[self._woken_pks.pop() for _ in range(limit)])
        if self._woken_pks:  # Claiming by pk would overtake the backlog, so the database decides the order.
            self._woken_pks.clear()
            self.mark_backlog()
        if batch_slots > 0:
            request = ClaimRequest(worker, batch_slots, queue=self._backlog_queues.pop(0))
        elif self._single_run_queues:
            request = ClaimRequest(worker, limit, queue=self._single_run_queues.pop(0), include_batches=False)
        else:
            return None
        request.new_run_quota = min(self._resumed_counts[request.queue] // RESUMED_RUNS_PER_NEW_RUN, request.limit)
        return request

    def record_claims(self, request: ClaimRequest, claims: Sequence[Claim]) -> None:
        if request.pks is not None:
            if request.has_more:
                self._woken_pks.update(set(request.pks).difference(claim.run.pk for claim in claims))
            return
        if request.ranks == RECOVERED_RANKS:
            queues = self._recovered_queues
            self.takeover_slot_count = max(self.takeover_slot_count - len(claims), 0)
        else:
            queues = self._backlog_queues if request.include_batches else self._single_run_queues
            self._resumed_counts[request.queue] -= request.new_run_quota * RESUMED_RUNS_PER_NEW_RUN
            if request.has_more:
                self._resumed_counts[request.queue] += sum(is_resumed(claim.run) for claim in claims)
        if request.has_more and request.queue not in queues:
            queues.append(request.queue)


class Claimer:
    """Sends the planner's claim requests and starts the claimed runs."""

    def __init__(
        self,
        executor: CommandExecutor,
        get_row: Callable[[], WorkerRow],
        planner: ClaimPlanner,
        runs: ActiveRuns,
        heartbeat: Heartbeat,
    ) -> None:
        self._executor, self._get_row, self._active_runs, self._heartbeat = executor, get_row, runs, heartbeat
        self._planner, self.is_stopped = planner, False
        self.claiming_count = 0  # Slots reserved for claim requests in flight.
        self._claiming_pks: Collection[int] = ()
        self._has_uncertain_claims = asyncio.Event()
        # Maps a request's number to the deadline for rechecking it and the pks that it is known to have claimed.
        self._uncertain_claims: dict[int, tuple[float, set[int]]] = {}

    def is_handling_run(self, run_pk: int) -> bool:
        """Return whether the run is active on this worker or about to be claimed by it."""
        return run_pk in self._active_runs or run_pk in self._claiming_pks or run_pk in self._planner

    def stop_claiming(self) -> None:
        self.is_stopped = True
        self._planner.has_work.set()

    async def claim_once(self) -> None:
        await self._planner.has_work.wait()
        if not self._heartbeat.is_recent and not self.is_stopped:
            await self._heartbeat.send_heartbeat()
        used_slots = len(self._active_runs) + self.claiming_count
        request = None if self.is_stopped else self._planner.plan_claim(self._get_claiming_worker(), used_slots)
        if request is None:
            return self._planner.has_work.clear()
        self.claiming_count += request.limit
        request.admission = self._active_runs.get_admission_limits()
        claims, self._claiming_pks = [], set(request.pks or ())
        try:
            send_request = partial(self._executor.execute, request.worker.id, claim_if_pending, request)
            claims = await self._executor.retry_while_unavailable(send_request)
        finally:
            self._claiming_pks = ()
            self._start_claimed_runs(request, claims, is_certain=request.send_count == 1)
        return self._planner.record_claims(request, claims)

    async def store_and_claim(self, start: StartRequest, starts: Batcher[StartRequest, int]) -> int:
        """Insert a run and return its pk. The same commit claims it, unless it must wait for its turn."""
        worker = self._get_claiming_worker()
        can_claim = len(self._active_runs) + self.claiming_count < worker.capacity and self._heartbeat.is_recent
        can_claim = can_claim and len(start.spec.input) <= self._active_runs.memory.free_bytes
        if self._planner or self.is_stopped or start.delay or start.spec.session or not can_claim:
            return await starts.submit_item(start, len(start.spec.input))
        request = start.claim_request = ClaimRequest(worker, 1)
        self.claiming_count += 1

        def on_stored(stored: asyncio.Future[int]) -> None:
            claims, certain_sends = (request.claims, 1) if stored.exception() is None else ([], 0)
            self._start_claimed_runs(request, claims, is_certain=request.send_count <= certain_sends)
            self._planner.notify_slot_freed()

        stored = starts.submit_item(start, len(start.spec.input))
        stored.add_done_callback(on_stored)
        return await asyncio.shield(stored)

    async def release_stray_claims(self) -> None:
        """Release runs whose claim committed without this worker's knowledge. No peer recovers a live worker's runs."""
        await self._has_uncertain_claims.wait()
        now, known_pks = time.monotonic(), {number: pks for number, (_, pks) in self._uncertain_claims.items()}
        await self._executor.execute(self._get_row().id, release_unreceived_runs, known_pks)
        self._uncertain_claims = {number: entry for number, entry in self._uncertain_claims.items() if entry[0] > now}
        if not self._uncertain_claims:
            self._has_uncertain_claims.clear()
        await asyncio.sleep(1)

    def _get_claiming_worker(self) -> WorkerRow:
        row = self._get_row()
        return row._replace(capacity=int(min(row.capacity, self._active_runs.max_run_count)))

    def _start_claimed_runs(self, request: ClaimRequest, claims: list[Claim], *, is_certain: bool) -> None:
        self.claiming_count -= request.limit
        self._active_runs.start_runs(claims, request)
        if not is_certain:
            deadline = time.monotonic() + UNCERTAIN_CLAIM_SECONDS
            self._uncertain_claims[request.fencing_token] = deadline, {claim.run.pk for claim in claims}
            self._has_uncertain_claims.set()
