"""A clock that is set while a worker runs."""

import time

import pytest
import sqlalchemy as sa

from handrail import Client, Handrail

JUMPS = pytest.mark.parametrize("jump", [3600, -3600])


def set_clock(monkeypatch, offset):
    monkeypatch.setattr(time, "time", lambda: time.clock_gettime(time.CLOCK_REALTIME) + offset)


@JUMPS
def test_setting_a_workers_clock_does_not_move_the_databases_time(postgres, monkeypatch, jump):
    client = Client(postgres.new_database())
    client._executor.database.write_now(lambda db: None)
    before = client._executor.clock.now()
    set_clock(monkeypatch, jump)
    assert 0 <= client._executor.clock.now() - before < 600
    client.close()


@JUMPS
def test_a_start_in_the_callers_transaction_goes_by_the_databases_time(postgres, monkeypatch, jump):
    app, now = Handrail(postgres.new_database()), time.time()

    @app.workflow
    async def empty_workflow():
        pass

    Client(str(app._executor.database)).runs()  # Migrating through `app` would have synchronized its clock.
    set_clock(monkeypatch, jump)
    user_engine = sa.create_engine(app._executor.database.url)
    with user_engine.begin() as transaction:
        run = empty_workflow.options(transaction=transaction).start()
    assert abs(run.details().created_at.timestamp() - now) < 600
    user_engine.dispose()
    app.close()
