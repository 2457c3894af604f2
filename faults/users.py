"""Simulated customers and operators, with their own record of what they requested and what was accepted."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import httpx

from faults import ledger, switches
from faults.deployment import Deployment
from faults.journal import FORK_SUFFIX
from faults.ledger import get_true_time
from handrail import (
    DatabaseUnavailable,
    InvalidInput,
    NotAllowed,
    Request,
    RequestClosed,
    Run,
    UnknownWorkflow,
    WrongState,
)

Call = tuple[str, str]  # A run's id and a call's label.

WORKFLOW_WEIGHTS = {
    "notify_workflow": 52,
    "order_workflow": 12,
    "branch_workflow": 5,
    "payment_workflow": 5,
    "reminder_workflow": 5,
    "signal_workflow": 3,
    "parent_workflow": 2,
    "limit_workflow": 3,
    "agent": 2,
    "payroll_workflow": 3,
    "fork_workflow": 2,
    "timeout_workflow": 3,
}
STATE_TIMEOUT_SECONDS = 600
PAUSED_SHARE = CANCELLED_SHARE = 0.015
HTTP_SHARE, HTTP_CONNECTIONS = 0.04, 8


@dataclass
class UserRecord:
    accepted: list[str] = field(default_factory=list)
    # These are recorded before they are sent, because a decision whose response is lost may still take effect.
    approvals: dict[Call, tuple[float, int]] = field(default_factory=dict)  # The time and the amount.
    retries: Counter[Call] = field(default_factory=Counter)
    in_doubt_count: int = 0
    invalid_edits: list[Call] = field(default_factory=list)  # Only those that were accepted.
    exercised: Counter[str] = field(default_factory=Counter)
    # By run id: when the cancellation returned, and the labels of the started writes that it listed.
    cancels: dict[str, tuple[float, set[str]]] = field(default_factory=dict)


async def retry_while_unavailable[T](action: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await action()
        except DatabaseUnavailable, UnknownWorkflow, httpx.TransportError:
            await asyncio.sleep(0.3)


async def wait_until_stopped(run: Run[Any]) -> str:
    """Return the state of `run` once it has ended or paused."""
    while (state := await retry_while_unavailable(run.await_)) not in ("done", "failed", "cancelled", "paused"):
        await asyncio.sleep(0.5)  # The run waits for the operator.
    return state


class SimulatedUsers:
    def __init__(self, deployment: Deployment, seed: int) -> None:
        self._deployment, self._seed = deployment, seed
        self._workflows: dict[str, Any] = {}
        self._http = httpx.AsyncClient(timeout=60, trust_env=False)
        self._connections = asyncio.Semaphore(HTTP_CONNECTIONS)
        self.record = UserRecord()

    async def wait_for_workers(self) -> None:
        for name in WORKFLOW_WEIGHTS:
            self._workflows[name] = await retry_while_unavailable(
                lambda name=name: self._deployment.client.aget_workflow(name)
            )

    async def simulate_customer(self, number: int) -> None:
        rng = random.Random(f"{self._seed} {number}")
        [name] = rng.choices(list(WORKFLOW_WEIGHTS), list(WORKFLOW_WEIGHTS.values()))
        id = f"{name}-{number}"
        arguments = {"agent": ["Order 7"], "payroll_workflow": [id]}.get(name, [])
        if self._deployment.server and name == "notify_workflow" and rng.random() < HTTP_SHARE:
            async with self._connections:
                await retry_while_unavailable(lambda: self._post_run({"workflow": name, "id": id}))
            self.record.accepted.append(id)
            return
        run = await retry_while_unavailable(lambda: self._workflows[name].options(id=id).astart(*arguments))
        self.record.accepted.append(id)
        if name in ("payroll_workflow", "fork_workflow"):
            with contextlib.suppress(TimeoutError):  # The checker reports the run as stuck.
                async with asyncio.timeout(STATE_TIMEOUT_SECONDS):
                    await (
                        self._retry_run(run, changes_code=rng.random() < 0.5)
                        if name == "payroll_workflow"
                        else self._fork_run(run)
                    )
            return
        draw = rng.random()
        with contextlib.suppress(WrongState):  # The run is already in a terminal state.
            if draw < PAUSED_SHARE + CANCELLED_SHARE:
                await asyncio.sleep(rng.uniform(0, 1.5))
                await (self._pause_and_resume(run, rng) if draw < PAUSED_SHARE else self._cancel_run(run))
            if name == "signal_workflow":
                await asyncio.sleep(rng.uniform(0, 2))
                await retry_while_unavailable(lambda: run.asignal("go", "signal", id="once"))

    async def decide_requests(self) -> int:
        """Decide the open requests, and return their count."""
        requests = await retry_while_unavailable(lambda: self._deployment.client.aapprovals(limit=200))
        await asyncio.gather(*map(self._decide_request, requests))
        return len(requests)

    async def close_connections(self) -> None:
        await self._http.aclose()

    async def _post_run(self, body: dict[str, str]) -> None:
        deployment = self._deployment
        response = await self._http.post(
            f"{deployment.server_url}/v1/runs", json=body, headers={"Authorization": f"Bearer {deployment.key}"}
        )
        if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            raise DatabaseUnavailable(response.text)
        response.raise_for_status()

    async def _retry_run(self, run: Run[Any], *, changes_code: bool) -> None:
        """After a code change the run must pause before it repeats a transfer. The change is then rolled back."""
        directory = self._deployment.directory
        await wait_until_stopped(run)
        switches.set_switch(directory, run.id, switches.UNBLOCKED)
        if changes_code:
            switches.set_switch(directory, run.id, switches.CODE_CHANGED)
        with contextlib.suppress(WrongState):  # The first request was stored, but its response was lost.
            await retry_while_unavailable(run.aretry)
        self.record.exercised["retries"] += 1
        if changes_code and await wait_until_stopped(run) == "paused":
            switches.set_switch(directory, run.id, switches.CODE_CHANGED, is_on=False)
            with contextlib.suppress(WrongState):
                await retry_while_unavailable(run.aresume)
            self.record.exercised["pauses after a code change"] += 1

    async def _fork_run(self, run: Run[Any]) -> None:
        """The fork from the first step must be refused, since it would repeat the write."""
        await wait_until_stopped(run)
        for step in (1, 2):
            with contextlib.suppress(NotAllowed):
                fork_id = f"{run.id}-{step}{FORK_SUFFIX}"
                with contextlib.suppress(InvalidInput):  # The first request was stored, but its response was lost.
                    await retry_while_unavailable(lambda step=step, fork_id=fork_id: run.afork(step=step, id=fork_id))
                self.record.accepted.append(fork_id)
                self.record.exercised["forks"] += 1

    async def _pause_and_resume(self, run: Run[Any], rng: random.Random) -> None:
        await retry_while_unavailable(run.apause)
        await asyncio.sleep(rng.uniform(0, 2))
        await retry_while_unavailable(run.aresume)

    async def _cancel_run(self, run: Run[Any]) -> None:
        cancellation = await retry_while_unavailable(run.acancel)
        self.record.cancels[run.id] = get_true_time(), {step.input["label"] for step in cancellation.started}

    async def _decide_request(self, request: Request) -> None:
        call = request.run_id, request.arguments["label"]
        with contextlib.suppress(RequestClosed):
            await (
                self._resolve_in_doubt_write(request, call)
                if request.kind == "in_doubt"
                else self._review_approval(request, call)
            )

    async def _review_approval(self, request: Request, call: Call) -> None:
        amount = random.Random(f"{self._seed} {call}").choice((100, 100, 60, None))
        if amount is None:
            return await retry_while_unavailable(lambda: request.areject(by="dana", reason="No."))
        if amount == 60:
            try:
                await retry_while_unavailable(
                    lambda: request.aapprove(by="dana", arguments={"amount": amount, "due": "15/04/2031"})
                )
                self.record.invalid_edits.append(call)
            except InvalidInput:
                self.record.exercised["invalid edits"] += 1
        self.record.approvals.setdefault(call, (get_true_time(), amount))
        return await retry_while_unavailable(lambda: request.aapprove(by="dana", arguments={"amount": amount}))

    async def _resolve_in_doubt_write(self, request: Request, call: Call) -> None:
        self.record.in_doubt_count += 1
        if receipt := await asyncio.to_thread(ledger.get_receipt, self._deployment.directory, *call):
            return await retry_while_unavailable(lambda: request.aresolve("happened", by="dana", result=receipt))
        self.record.retries[call] += 1
        try:
            return await retry_while_unavailable(lambda: request.aresolve("retry", by="dana"))
        except WrongState:  # The run was cancelled.
            return await retry_while_unavailable(lambda: request.aresolve("failed", by="dana"))
