"""One seed's campaign: apply load and faults together, wait for the last runs, and check the guarantees."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from faults import catalog, journal, ledger
from faults.catalog import KILLS, OUTAGES, FaultContext, FaultRecord
from faults.checker import Checker
from faults.deployment import Deployment
from faults.users import SimulatedUsers, retry_while_unavailable

TICK_SECONDS = 0.5
MAX_CONCURRENT_FAULTS = 4
MAX_OPEN_RUNS = 3000  # The load pauses above this, so that faults meet runs at every stage.
STUCK_AFTER_SECONDS = 45


@dataclass
class CampaignResult:
    runs: int
    effects: int
    in_doubt_count: int
    post_freeze_call_count: int
    exercised: Counter[str]
    faults: list[FaultRecord]
    # For each kill, its name and the seconds until the last of its runs had a new worker.
    takeovers: list[tuple[str, float]]
    violations: dict[str, list[str]]


class Campaign:
    def __init__(self, deployment: Deployment, seed: int, runs: int, faults: Sequence[str], seconds: float) -> None:
        self._deployment, self._seed, self._runs, self._fault_names, self._seconds = (
            deployment,
            seed,
            runs,
            faults,
            seconds,
        )
        self._users = SimulatedUsers(deployment, seed)
        self._injected_faults: list[FaultRecord] = []
        self._open_run_count = 0

    def run_campaign(self) -> CampaignResult:
        asyncio.run(self._execute_campaign())
        stored, record = journal.read_journal(self._deployment.client), self._users.record
        effects = list(ledger.read_effects(self._deployment.directory))
        checker = Checker(stored, effects, record, self._injected_faults)
        violations = checker.find_violations()
        return CampaignResult(
            runs=len(stored.runs),
            effects=len(effects),
            in_doubt_count=record.in_doubt_count,
            post_freeze_call_count=checker.post_freeze_call_count,
            exercised=record.exercised,
            faults=self._injected_faults,
            takeovers=self._measure_takeovers(stored),
            violations=violations,
        )

    async def _execute_campaign(self) -> None:
        async with asyncio.timeout(120):
            await self._users.wait_for_workers()
        async with asyncio.TaskGroup() as background:
            operator = background.create_task(self._simulate_operator())
            with ThreadPoolExecutor(MAX_CONCURRENT_FAULTS) as pool:
                async with asyncio.TaskGroup() as group:
                    await self._apply_load(group, pool)
            await self._wait_for_runs()
            operator.cancel()
        while await self._users.decide_requests():  # Cancelled runs may still have in-doubt writes.
            pass
        await self._users.close_connections()

    async def _apply_load(self, group: asyncio.TaskGroup, pool: ThreadPoolExecutor) -> None:
        ticks, started, injected = max(int(self._seconds / TICK_SECONDS), 1), 0, 0
        fault_slots, started_at = asyncio.Semaphore(MAX_CONCURRENT_FAULTS), time.monotonic()

        async def inject_fault(number: int) -> None:
            await asyncio.get_running_loop().run_in_executor(pool, self._inject_fault, number)
            fault_slots.release()

        for tick in range(1, ticks + 1):
            deadline = time.monotonic() + STUCK_AFTER_SECONDS
            await asyncio.sleep(max(started_at + tick * TICK_SECONDS - time.monotonic(), TICK_SECONDS / 2))
            while self._open_run_count > MAX_OPEN_RUNS and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
            while started < self._runs * tick // ticks:
                group.create_task(self._users.simulate_customer(started))
                started += 1
            while injected < min(len(self._fault_names), (len(self._fault_names) + 1) * tick // ticks):
                await fault_slots.acquire()
                group.create_task(inject_fault(injected))
                injected += 1

    def _inject_fault(self, number: int) -> None:
        fault = FaultRecord(self._fault_names[number], started_at=ledger.get_true_time())
        catalog.ALL_FAULTS[fault.name][0](
            FaultContext(self._deployment, random.Random(f"{self._seed} fault {number}"), fault)
        )
        fault.ended_at = ledger.get_true_time()
        self._injected_faults.append(fault)

    async def _simulate_operator(self) -> None:
        while True:
            await self._users.decide_requests()
            await self._count_open_runs()
            await asyncio.sleep(0.5)

    async def _count_open_runs(self) -> int:
        self._open_run_count = await retry_while_unavailable(
            lambda: asyncio.to_thread(journal.count_open_runs, self._deployment.client)
        )
        return self._open_run_count

    async def _wait_for_runs(self) -> None:
        fewest, since = float("inf"), time.monotonic()
        while (open_count := await self._count_open_runs()) and time.monotonic() - since < STUCK_AFTER_SECONDS:
            if open_count < fewest:
                fewest, since = open_count, time.monotonic()
            await asyncio.sleep(0.5)

    def _measure_takeovers(self, stored: journal.Journal) -> list[tuple[str, float]]:
        """Skip kills that overlapped a database outage, during which no run can be recovered."""
        outages = [fault for fault in self._injected_faults if fault.name in OUTAGES]
        delays = []
        for kill in (fault for fault in self._injected_faults if fault.name in KILLS):
            times = [row.claimed_at or row.freed_at for row in stored.takeovers if row.pid == kill.pid]
            times = [at for at in times if at > kill.started_at]
            if times and not any(
                outage.started_at < max(times) and outage.ended_at + 5 > kill.started_at for outage in outages
            ):
                delays.append((kill.name, max(times) - kill.started_at))
        return delays
