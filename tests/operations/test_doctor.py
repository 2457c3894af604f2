from handrail import Client, Handrail, Model
from handrail.cli.doctor import check_local_worker, run_checks
from handrail.store.tables import VERSION_TABLE
from scripts.servers import free_port
from tests.support.shell import Shell
from tests.support.waiting import wait_until


def get_problems(client):
    return {finding.check: f"{finding.found} {finding.fix}" for finding in run_checks(client) if finding.fix}


def test_a_run_that_no_worker_can_take_is_named_with_the_command_that_helps(app):
    @app.workflow
    async def build_report() -> None: ...

    assert get_problems(app) == {} and check_local_worker(app).fix
    run = build_report.options(queue="reports").start()
    with app.worker():
        assert not check_local_worker(app).fix
        assert (
            "has build_report. Start one whose app does: handrail worker --queues reports"
            in get_problems(app)["workers"]
        )
    with app.worker(queues=["reports"]):
        run.wait()
        assert get_problems(app) == {}


def test_every_unusable_part_is_reported_without_its_password(tmp_path):
    app = Handrail(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x", f"redis://:hunter2@127.0.0.1:{free_port()}")
    app.agent("helper", model=Model("openai:gpt-5", api_key="hunter2", fallback="anthropic:claude-sonnet-4-5"))
    found = get_problems(app)
    assert "HANDRAIL_DATABASE_URL" in found["database"] and "HANDRAIL_BROKER_URL" in found["broker"]
    assert "ANTHROPIC_API_KEY" in found["models"] and "hunter2" not in str(run_checks(app))


def test_a_schema_from_another_release_makes_the_command_exit_1(sqlite_app, tmp_path):
    handrail = Shell(tmp_path)
    assert [finding["fix"] for finding in handrail.json("doctor")] == [None] * 5
    sqlite_app._executor.database.write_now(
        lambda db: db.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = 'later'")
    )
    assert "Install the Handrail release" in handrail("doctor", code=1)


def test_a_server_that_does_not_sync_is_a_problem(postgres):
    with type(postgres)() as unsynced_server:
        client = Client(unsynced_server.url(), "")
        assert get_problems(client) == {}
        unsynced_server.execute("ALTER SYSTEM SET fsync = off")
        unsynced_server.execute("SELECT pg_reload_conf()")
        assert "Set fsync = on" in wait_until(lambda: get_problems(client))["database"]
        client.close()
