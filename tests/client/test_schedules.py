from datetime import UTC, datetime
from itertools import pairwise

import pytest

import handrail
from handrail import DefinitionError, InvalidInput
from handrail.testing import Harness

NEW_YEAR = datetime(2030, 1, 1, 0, 30, tzinfo=UTC)


def define_schedule(app, duration=0, **options):
    @app.workflow
    async def hourly_job(tick: datetime) -> None:
        await handrail.sleep(duration)

    app.schedule("job", hourly_job, **{"cron": "0 * * * *", "input": lambda tick: tick, **options})


def list_fired_ticks(app):
    return [datetime.fromisoformat(run.details().input["tick"]) for run in reversed(app.runs())]


@pytest.mark.parametrize(
    "start_time",
    [datetime(2030, 3, 9, 17, 10, tzinfo=UTC), datetime(2030, 11, 2, 17, 10, tzinfo=UTC)],
    ids=["spring", "autumn"],
)
@pytest.mark.parametrize(("cron", "fires"), [("0 * * * *", 24), ("30 1 * * *", 1), ("30 2 * * *", 1)])
def test_across_a_clock_change_hourly_fires_every_real_hour_and_daily_once(sqlite_app, start_time, cron, fires):
    define_schedule(sqlite_app, cron=cron, timezone="America/New_York")
    with Harness(sqlite_app, now=start_time) as harness:
        harness.advance("24h")
        assert len(list_fired_ticks(sqlite_app)) == fires
        assert all(
            (later - earlier).total_seconds() == 3600 for earlier, later in pairwise(list_fired_ticks(sqlite_app))
        )


@pytest.mark.parametrize(
    ("overlap", "hours", "states"),
    [
        ("skip", [1, 3], ["done", "waiting"]),
        ("allow", [1, 2, 3], ["done", "waiting", "waiting"]),
        ("replace", [1, 2, 3], ["cancelled", "cancelled", "waiting"]),
    ],
)
def test_overlap_policy_decides_which_ticks_start_runs(app, database_url, overlap, hours, states):
    define_schedule(app, duration="90m", overlap=overlap)
    with Harness(app, now=NEW_YEAR, database_url=database_url) as harness:
        harness.advance("155m")
        assert ([tick.hour for tick in list_fired_ticks(app)], [run.state for run in reversed(app.runs())]) == (
            hours,
            states,
        )


def test_overlap_can_wait(sqlite_app):
    define_schedule(sqlite_app, duration=3603, overlap="wait")
    with Harness(sqlite_app, now=NEW_YEAR) as harness:
        harness.advance("90m")
        assert len(list_fired_ticks(sqlite_app)) == 1
        harness.advance("5s")
        assert [tick.hour for tick in list_fired_ticks(sqlite_app)] == [1, 2]


@pytest.mark.parametrize(("catch_up", "hours"), [("latest", [3]), ("all", [1, 2, 3]), ("none", [])])
def test_catching_up_after_no_worker_ran(app, database_url, catch_up, hours):
    define_schedule(app, catch_up=catch_up)
    with Harness(app, now=NEW_YEAR, database_url=database_url) as harness:
        harness.drain()
        app._executor.clock.advance(3 * 3600)
        harness.advance("10s")
        assert [tick.hour for tick in list_fired_ticks(app)] == hours


def test_a_long_outage_fires_only_the_latest_of_thousands_of_ticks(sqlite_app):
    define_schedule(sqlite_app, cron="* * * * *")
    with Harness(sqlite_app, now=NEW_YEAR) as harness:
        harness.drain()
        sqlite_app._executor.clock.advance(3 * 86400)
        harness.advance("5s")
        assert [tick.day for tick in list_fired_ticks(sqlite_app)] == [4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "every day"}, "must look like"),
        ({"cron": "0 0 30 2 *"}, "must look like"),
        ({"timezone": "Mars/Olympus"}, "Europe/Oslo"),
        ({"overlap": "queue"}, "skip, wait"),
        ({"input": {"tock": 1}}, "Bad input for hourly_job"),
    ],
    ids=str,
)
def test_a_bad_schedule_is_refused_at_once(sqlite_app, options, message):
    with pytest.raises((DefinitionError, InvalidInput), match=message):
        define_schedule(sqlite_app, **options)
