"""A worker that has been asked to stop."""

import asyncio
import threading

from handrail.workers.claimer import Claimer
from tests.support.waiting import wait_until


def test_no_step_starts_while_the_last_claim_is_still_under_way(sqlite_app, monkeypatch):
    is_stopping, claim_may_end, is_calling = threading.Event(), threading.Event(), threading.Event()
    claim_once, calls = Claimer.claim_once, []

    async def end_the_last_claim_late(claimer):
        await claim_once(claimer)
        if claimer.is_stopped:
            is_stopping.set()
            await asyncio.to_thread(claim_may_end.wait)

    monkeypatch.setattr(Claimer, "claim_once", end_the_last_claim_late)

    @sqlite_app.tool(effect="read")
    def look_up(number: int) -> None:
        calls.append(number)
        is_calling.set()
        is_stopping.wait()

    @sqlite_app.workflow
    async def two_steps() -> None:
        await look_up(1)
        await look_up(2)

    def end_claim_after_release():
        try:
            wait_until(lambda: run.state in ("pending", "done"))
        finally:
            claim_may_end.set()

    with sqlite_app.worker():
        run = two_steps.start()
        is_calling.wait()
        (watcher := threading.Thread(target=end_claim_after_release)).start()
    watcher.join()
    assert (run.state, calls) == ("pending", [1])
