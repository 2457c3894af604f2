"""An error that concerns one run reaches only the callers that wait for that run."""

import asyncio

import pytest
import sqlalchemy as sa

import handrail
from handrail import NotFound
from handrail.client import watcher
from handrail.core.batcher import Batcher


@pytest.mark.parametrize("is_missing_first", [True, False])
def test_a_rolled_back_run_fails_only_its_own_waiters(app, monkeypatch, is_missing_first):
    monkeypatch.setattr(watcher, "WARNING_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(watcher, "COMMIT_GRACE_SECONDS", 0.1)

    @app.workflow
    async def receive_text() -> str:
        return await handrail.receive("text", type=str)

    stored_run = receive_text.start()
    engine = sa.create_engine(app._executor.database.url)
    with engine.connect() as connection:
        missing_run = receive_text.options(transaction=connection).start()
        connection.rollback()
    engine.dispose()

    async def read_stream(run):
        return [event async for event in run.astream()]

    async def wait_for_both():
        order = [missing_run, stored_run] if is_missing_first else [stored_run, missing_run]
        results = {run: asyncio.create_task(run.aresult()) for run in order}
        stream = asyncio.create_task(read_stream(stored_run))
        with pytest.raises(NotFound, match="not stored"):
            await asyncio.wait_for(results[missing_run], 30)
        await stored_run.asignal("text", "hello")
        return await results[stored_run], (await stream)[-1].data["state"]

    assert asyncio.run(wait_for_both()) == ("hello", "done")


def test_an_error_about_one_item_fails_no_other_item_of_its_group():
    async def send_group(pks):
        if 2 in pks:
            raise NotFound("There is no run 2.")
        return pks

    async def submit_group():
        batcher = Batcher(send_group)
        return await asyncio.gather(*(batcher.submit_item(pk, 0) for pk in (1, 2, 3)), return_exceptions=True)

    first, second, third = asyncio.run(submit_group())
    assert (first, type(second), third) == (1, NotFound, 3)
