"""No edit or deploy fires a tick twice, and every skipped tick is recorded, logged and sent as a notice."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

import handrail
from handrail import Handrail, InvalidInput
from handrail.cli.main import cli
from handrail.core.event_loop import run_sync
from handrail.store import workers
from handrail.store.workers import WorkerRow
from handrail.testing import Harness
from tests.support.waiting import run_concurrently

NINE, TEN = "0 9 * * *", "0 10 * * *"


class Cluster:
    """Workers of several builds on one database. Each polls only when the test says so. Times are "DAY HH:MM"."""

    def __init__(self, app):
        self.app, self._schedules = app, {}

        @app.workflow(name="payout")
        async def send_payout(day: str = "") -> None: ...

        self.payout = send_payout

    def start_worker(self, worker_id, time, cron, **options):
        build = Handrail(str(self.app._executor.database))
        build.schedule("payout", self.payout, cron=cron, **{"overlap": "allow", **options})
        self._schedules[worker_id] = build._program.schedules["payout"]
        run_sync(
            self.app._executor.database.write(lambda db: workers.save_heartbeat(db, WorkerRow(worker_id, [], []), 0))
        )
        self.poll_at(time, worker_id)

    def stop_worker(self, worker_id):
        run_sync(self.app._executor.database.write(lambda db: workers.delete_worker(db, worker_id)))
        del self._schedules[worker_id]

    def poll_at(self, time, *worker_ids):
        clock = self.app._executor.clock
        target = datetime.strptime(f"2031-01-{time}", "%Y-%m-%d %H:%M").replace(tzinfo=UTC).timestamp()
        clock.advance(target + 1 - clock.now())
        for worker_id in worker_ids or list(self._schedules):
            while self.fire_due(worker_id) <= clock.now():
                pass

    def fire_due(self, worker_id):
        return run_sync(self.app._executor.execute(worker_id, self._schedules[worker_id].fire_due))[0]

    def list_fired_ticks(self):
        return [run.id[15:23].replace("T", " ") for run in reversed(self.app.runs())]

    def list_skips(self):
        records = reversed(self.app.skipped_ticks.list())
        return [(f"{record.first_tick:%d %H:%M}", record.tick_count, record.reason) for record in records]


@pytest.fixture
def cluster(app):
    return Cluster(app)


@pytest.mark.parametrize("catch_up", ["latest", "all"])
def test_a_revert_fires_no_tick_from_while_it_was_not_deployed(cluster, catch_up):
    for worker_id, cron, started_at, polled_at in (
        ("first", NINE, "01 08:00", "01 09:00"),
        ("edit", TEN, "01 12:00", "02 10:00"),
        ("revert", NINE, "02 12:00", "03 09:00"),
    ):
        cluster.start_worker(worker_id, started_at, cron, catch_up=catch_up)
        cluster.poll_at(polled_at)
        cluster.stop_worker(worker_id)
    assert (cluster.list_fired_ticks(), cluster.list_skips()) == (["01 09:00", "02 10:00", "03 09:00"], [])


def test_of_two_live_builds_only_the_newer_fires_and_the_older_records_its_ticks_once(cluster):
    cluster.start_worker("old", "01 08:00", "0 9,12 * * *")
    cluster.start_worker("new", "01 08:30", "0 10,12 * * *")
    cluster.start_worker("old, restarted", "01 08:40", "0 9,12 * * *")
    for time in ("01 09:00", "01 09:01", "01 10:00", "01 12:00", "01 12:01"):
        cluster.poll_at(time)
    assert cluster.list_fired_ticks() == ["01 10:00", "01 12:00"]
    assert cluster.list_skips() == [("01 09:00", 1, "edited")]


def test_the_older_build_fires_again_once_the_newer_is_rolled_back(cluster):
    cluster.start_worker("old", "01 08:00", NINE)
    cluster.start_worker("new", "01 08:30", TEN)
    cluster.poll_at("01 09:00")
    cluster.stop_worker("new")
    cluster.poll_at("01 09:01")
    assert (cluster.list_fired_ticks(), cluster.list_skips()) == (["01 09:00"], [])


def test_builds_that_poll_at_once_fire_a_common_tick_once(cluster):
    cluster.start_worker("old", "01 08:00", NINE, input="old")
    cluster.start_worker("same timing", "01 08:00", NINE, input="other")
    cluster.app._executor.clock.advance(3600)
    poll_times = run_concurrently(lambda: cluster.fire_due("old"), lambda: cluster.fire_due("same timing"))
    assert poll_times[0] == poll_times[1]
    assert (cluster.list_fired_ticks(), cluster.list_skips()) == (["01 09:00"], [])


@pytest.mark.parametrize(
    ("cron", "fired_ticks", "skips"),
    [
        ("0 9,21 * * *", ["01 09:00"], []),
        (TEN, [], [("01 09:00", 1, "edited")]),
        ("*/5 * * * *", [], [("01 09:00", 1, "edited")]),
    ],
)
def test_a_tick_during_a_deploys_downtime_fires_or_is_recorded(cluster, cron, fired_ticks, skips):
    cluster.start_worker("old", "01 08:00", NINE)
    cluster.stop_worker("old")
    cluster.start_worker("new", "01 09:07", cron)
    assert (cluster.list_fired_ticks(), cluster.list_skips()) == (fired_ticks, skips)


@pytest.mark.parametrize(("cron", "fired_ticks"), [("* * * * *", ["03 00:00"]), ("0 0 9 * *", [])])
def test_every_tick_of_a_long_outage_is_accounted_for(sqlite_app, cron, fired_ticks):
    cluster = Cluster(sqlite_app)
    cluster.start_worker("old", "01 00:00", "* * * * *")
    cluster.stop_worker("old")
    cluster.start_worker("new", "03 00:00", cron)
    assert cluster.list_fired_ticks() == fired_ticks
    assert sum(tick_count for _, tick_count, _ in cluster.list_skips()) == 2 * 1440 - len(fired_ticks)


@pytest.mark.parametrize(
    ("cron", "fired_ticks", "skips"),
    [
        (NINE, ["01 09:00", "02 14:00"], [("01 14:00", 1, "edited")]),
        ("0 * * * *", ["01 09:00", "01 10:00", "01 14:00", "02 14:00"], [("01 11:00", 3, "missed")]),
    ],
)
def test_a_new_time_zone_repeats_no_time_of_day_and_interrupts_no_interval(cluster, cron, fired_ticks, skips):
    cluster.start_worker("old", "01 08:30", cron)
    cluster.poll_at("01 09:00")
    cluster.stop_worker("old")
    cluster.start_worker("new", "01 09:30", cron, timezone="America/New_York")
    for time in ("01 10:00", "01 14:00", "02 14:00"):
        cluster.poll_at(time)
    assert (cluster.list_fired_ticks(), cluster.list_skips()[:1]) == (fired_ticks, skips)


def test_overlap_applies_across_an_edit(cluster):
    cluster.start_worker("old", "01 08:00", NINE, overlap="skip")
    cluster.poll_at("01 09:00")
    cluster.stop_worker("old")
    cluster.start_worker("new", "01 09:30", TEN, overlap="skip")
    cluster.poll_at("01 10:00")
    assert (cluster.list_fired_ticks(), cluster.list_skips()) == (["01 09:00"], [("01 10:00", 1, "overlap")])


def test_a_late_tick_and_a_taken_id_are_recorded(cluster):
    cluster.start_worker("worker", "01 08:00", NINE, catch_up="none")
    cluster.poll_at("01 09:02")
    cluster.payout.options(id="payout@2031-01-02T09:00:00Z").start("manual")
    cluster.poll_at("02 09:00")
    assert cluster.list_skips() == [("01 09:00", 1, "missed"), ("02 09:00", 1, "conflict")]


def test_a_skipped_tick_has_a_record_a_log_line_and_a_notice(app, database_url, caplog):
    notices = []
    app.on("schedule.skipped", name="collect")(lambda notice: notices.append(notice.data))

    @app.workflow(name="payout")
    async def send_payout() -> None:
        await handrail.receive("approval")

    app.schedule("payout", send_payout.options(tenant="acme"), cron=NINE)
    with Harness(app, database_url=database_url, now=datetime(2031, 1, 1, 8, tzinfo=UTC)) as harness:
        harness.advance("26h")
    run_id = "payout@2031-01-01T09:00:00Z"
    message = (
        "The schedule payout skipped the tick at 2031-01-02T09:00:00Z: "
        f'run {run_id} is still waiting, and overlap is "skip".'
    )
    expected = {"workflow": "payout", "tenant": "acme", "tick_count": 1, "reason": "overlap", "run_id": run_id}
    expected |= {"message": message, "first_tick": "2031-01-02T09:00:00Z", "last_tick": "2031-01-02T09:00:00Z"}
    assert notices == [{"id": "payout", **expected}]
    assert caplog.messages.count(message) == 1
    arguments = ["--database-url", database_url, "skipped-ticks"]
    [record] = json.loads(CliRunner().invoke(cli, [*arguments, "payout", "--json"]).stdout)
    assert record.items() >= {"schedule": "payout", **expected}.items()
    assert "overlap" in CliRunner().invoke(cli, arguments).stdout
    assert app.skipped_ticks.list("other") == []


@pytest.mark.parametrize("limit", [0, -1, "5", None])
def test_an_invalid_limit_is_refused(sqlite_app, limit):
    with pytest.raises(InvalidInput, match="limit must be an integer from 1"):
        sqlite_app.skipped_ticks.list(limit=limit)


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).parents[1].glob("stored/0001.*.sql")), ids=lambda path: path.stem
)
def test_the_migration_merges_the_timings_of_a_schedule(dump, request, tmp_path):
    rows = ", ".join(
        f"('payout', '{cron} UTC', {datetime(2031, 1, day, hour, tzinfo=UTC).timestamp()}, 1)"
        for cron, day, hour in ((NINE, 1, 9), (TEN, 2, 10))
    )
    insert = f"INSERT INTO handrail_schedules VALUES {rows};"
    if "sqlite" in dump.name:
        url = f"sqlite:///{tmp_path}/db"
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
            db.executescript(f"{dump.read_text()}\n{insert}")
    else:
        with psycopg.connect(url := request.getfixturevalue("postgres").new_database()) as db:
            db.execute(f"{dump.read_text()}\nSET search_path = public; {insert}")
    with contextlib.closing(Handrail(url)) as app:
        assert app.upgrade_schema() == ("0001", "0002")
        cluster = Cluster(app)
        cluster.start_worker("revert", "02 12:00", NINE)
        cluster.poll_at("03 09:00")
        assert [run.id for run in app.runs(workflow="payout")] == ["payout@2031-01-03T09:00:00Z"]
