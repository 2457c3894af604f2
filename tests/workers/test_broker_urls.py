"""rediss:// and sentinel:// brokers, on real servers."""

import contextlib
import re

import httpx
import pytest
import redis
from celery import Celery

from handrail import Client, Handrail
from handrail.cli.doctor import run_checks
from handrail.core.errors import DefinitionError
from scripts.servers import free_port
from tests.support.deployment import Deployment
from tests.support.redis_servers import ConfiguredRedis, create_certificate
from tests.support.waiting import wait_until

APP = "tests.support.celery_app"
PASSWORD = "s3cret"


@pytest.fixture(scope="module")
def tls(new_redis, tmp_path_factory):
    with new_redis():  # skips the test if Redis is not installed
        return create_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def tls_server(tls):
    with ConfiguredRedis(f"requirepass {PASSWORD}", tls=tls) as server:
        yield server


def create_sentinel(master, tls=None):
    lines = f"sentinel monitor main 127.0.0.1 {master.port} 1", f"sentinel auth-pass main {PASSWORD}"
    return ConfiguredRedis(*lines, f"requirepass other-{PASSWORD}", tls=tls, is_sentinel=True)


def get_sentinel_url(sentinel):
    """The first Sentinel is down."""
    nodes = f"sentinel://127.0.0.1:{free_port()};sentinel://:{PASSWORD}@127.0.0.1:{sentinel.port}/3"
    return f"{nodes}?master_name=main&sentinel_password=other-{PASSWORD}"


def diagnose_broker(client):
    [finding] = (finding for finding in run_checks(client) if finding.check == "broker")
    assert PASSWORD not in str(finding)
    return finding


@pytest.mark.parametrize("is_joined", [False, True], ids=["broker_url", "celery"])
@pytest.mark.parametrize(
    ("address", "reason"),
    [("127.0.0.1:{port}/0", "self.signed certificate"), ("localhost:{port}/0?ssl_ca_certs={ca}", "Hostname mismatch")],
)
def test_untrusted_certificate_is_rejected(sqlite_url, tls, tls_server, caplog, address, reason, is_joined):
    url = f"rediss://:{PASSWORD}@" + address.format(port=tls_server.port, ca=tls[0])
    app = (
        Handrail(sqlite_url, celery=Celery(broker=url, set_as_current=False))
        if is_joined
        else Handrail(sqlite_url, url)
    )

    @app.workflow
    async def do_nothing() -> None: ...

    do_nothing.start()
    wait_until(lambda: re.search(f"certificate was rejected: {reason}", caplog.text))
    assert PASSWORD not in caplog.text
    assert re.search(reason, diagnose_broker(app).found)
    app.close()


def test_verification_can_be_turned_off_explicitly(sqlite_url, tls_server):
    client = Client(sqlite_url, f"rediss://:{PASSWORD}@127.0.0.1:{tls_server.port}/0?ssl_cert_reqs=none")
    assert diagnose_broker(client).fix is None


def test_worker_and_flower_send_nothing_to_an_untrusted_server(sqlite_url, tls, tls_server, tmp_path):
    url = f"rediss://:{PASSWORD}@127.0.0.1:{tls_server.port}/0"
    with Deployment(APP, tmp_path, sqlite_url, url, JOIN="1", HANDRAIL_FLOWER_PASSWORD="flower") as deployment:
        deployment.launch_module("handrail", "worker")
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in deployment.log, timeout=90)
        with open_flower(deployment) as flower:
            flower.get("/api/queues/length")
        statistics = redis.Redis.from_url(url, ssl_ca_certs=str(tls[0])).info("commandstats")
        login_count = sum(statistics.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("auth", "hello"))
        assert login_count == 1  # that of this test
        assert PASSWORD not in deployment.log


@contextlib.contextmanager
def open_flower(deployment):
    port = free_port()
    deployment.launch_module("handrail", "flower", "--port", str(port), HANDRAIL_FLOWER_PASSWORD="flower")
    wait_until(lambda: "Flower is at" in deployment.log, timeout=90)
    options = {"auth": ("handrail", "flower"), "trust_env": False, "timeout": 60}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
        yield client


@pytest.mark.parametrize("scheme", ["rediss", "sentinel"])
def test_publisher_worker_flower_and_doctor_connect_with_a_private_ca(sqlite_url, tls, tls_server, tmp_path, scheme):
    with contextlib.ExitStack() as stack:
        if scheme == "sentinel":
            url = get_sentinel_url(stack.enter_context(create_sentinel(tls_server, tls))) + "&"
            assert (
                "no Sentinel returned a master"
                in diagnose_broker(Client(sqlite_url, f"{url}ssl_cert_reqs=required")).found
            )
        else:
            url = f"rediss://:{PASSWORD}@127.0.0.1:{tls_server.port}/3?"
        deployment = stack.enter_context(Deployment(APP, tmp_path, sqlite_url, f"{url}ssl_ca_certs={tls[0]}"))
        assert diagnose_broker(deployment.client).fix is None
        deployment.scale_to(1, POLL_SECONDS="3600")  # so that only the broker can start a run
        assert deployment.start_run("double_number", 2).result(60) == 4

        flower = stack.enter_context(open_flower(deployment))
        workers = wait_until(lambda: flower.get("/api/workers?refresh=1").json())
        assert "broker_url" in str(workers)
        assert PASSWORD not in str(workers) + flower.get("/broker").text + deployment.log
        deployment.processes[0].kill()
        deployment.processes[0].wait()
        deployment.start_run("double_number", 3)
        queues = {"active_queues": [{"name": "handrail", "messages": 1}]}
        wait_until(lambda: flower.get("/api/queues/length").json() == queues)


def test_wake_ups_follow_a_sentinel_failover(sqlite_url, tls, tmp_path):
    login = f"requirepass {PASSWORD}", f"masterauth {PASSWORD}", "repl-diskless-sync-delay 0"
    with contextlib.ExitStack() as stack:
        master = stack.enter_context(ConfiguredRedis(*login))
        replica = stack.enter_context(ConfiguredRedis(*login, f"replicaof 127.0.0.1 {master.port}"))
        replica_client = redis.Redis("127.0.0.1", replica.port, password=PASSWORD)
        wait_until(lambda: replica_client.info("replication")["master_link_status"] == "up")
        sentinel = stack.enter_context(create_sentinel(master))
        deployment = stack.enter_context(Deployment(APP, tmp_path, sqlite_url, get_sentinel_url(sentinel)))
        deployment.scale_to(1, POLL_SECONDS="3600")
        assert deployment.start_run("double_number", 1).result(60) == 2

        sentinel_client = redis.Redis("127.0.0.1", sentinel.port, password=f"other-{PASSWORD}")
        sentinel_client.execute_command("SENTINEL", "FAILOVER", "main")
        wait_until(lambda: sentinel_client.sentinel_master("main")["port"] == replica.port)
        master.stop()
        # A wake-up that is sent on the old connection is lost, so runs are started until one finishes.
        runs = []
        wait_until(
            lambda: runs.append(deployment.start_run("double_number", 2)) or any(run.state == "done" for run in runs),
            every=0.5,
        )


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("localhost:6379", "no scheme"),
        ("redis://:s3cret/x@localhost/0", "percent-encoded"),
        ("redis://:s3cret@localhost/first", "database_number"),
        ("rediss://:s3cret@localhost?ssl_ca_cert=ca.pem", "'ssl_ca_cert'"),
        ("rediss://:s3cret@localhost?ssl_ca_certs=missing.pem", "'missing.pem', which does not exist"),
        ("rediss://:s3cret@localhost?ssl_cert_reqs=yes", "required, optional, none"),
        ("sentinel://:s3cret@localhost", "master_name=NAME"),
        ("sentinel://:s3cret@localhost/1;sentinel://localhost/2?master_name=main", "different logins or database"),
    ],
)
def test_invalid_url_is_refused_without_its_password(url, message):
    with pytest.raises(DefinitionError, match=message) as raised:
        Client(broker_url=url)
    assert PASSWORD not in str(raised.value)
