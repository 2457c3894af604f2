"""The cluster as docker-compose.yml, the manifests, the units and ops/local_cluster.py start it."""

import configparser
import contextlib
import re
import shlex
import sys

import httpx
import psutil
import typer.main
import yaml

from handrail import Client
from handrail.cli.main import cli
from scripts.servers import free_port
from tests.support.deployment import ROOT
from tests.support.processes import Processes
from tests.support.waiting import wait_until

COMPOSE = (ROOT / "docker-compose.yml").read_text()


def settle_ticket(client):
    def get_published_workflow():
        with contextlib.suppress(Exception):
            return client.get_workflow("support")

    run = wait_until(get_published_workflow, timeout=60).start("Order A100 arrived broken")
    assert run.wait(60) == "waiting_for_approval"
    run.approvals()[0].approve(by="dana")
    assert run.result(60) == "Your ticket is settled."
    client.close()
    return run.id


def test_the_compose_services_work_as_plain_processes(postgres, new_redis, tmp_path):
    url, redis_port, port, flower_port = postgres.new_database(), *(str(free_port()) for _ in range(3))
    text = re.sub(r"\$\{\w+:-([^}]*)}", r"\1", re.sub(r"\$\{\w+:\?[^}]*}", "sesame", COMPOSE))
    for original, replacement in {
        "6379": redis_port,
        "8000": port,
        "5555": flower_port,
        "@redis:": "@127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        "postgresql://postgres:sesame@postgres:5432/postgres": url,
    }.items():
        text = text.replace(original, replacement)
    services = yaml.safe_load(text)["services"]
    new_redis()
    with Processes(ROOT / "examples", tmp_path / "log") as host:

        def is_healthy(service):
            kind, *command = service["healthcheck"]["test"]
            return (
                host.run(*(["sh", "-c"] if kind == "CMD-SHELL" else []), *command, **service["environment"]).returncode
                == 0
            )

        assert host.run(*services["migration"]["command"], **services["migration"]["environment"]).returncode == 0
        assert not is_healthy(services["worker"])
        services["redis"]["command"] += ["--bind", "127.0.0.1"]
        running = [services[name] for name in ("redis", "worker", "server", "flower")]
        for service in running:
            host.start(*service["command"], **service["environment"])
        for service in reversed(running):
            wait_until(lambda service=service: is_healthy(service), timeout=90)
        settle_ticket(Client(url, services["worker"]["environment"]["HANDRAIL_BROKER_URL"]))
        assert httpx.get(f"http://127.0.0.1:{flower_port}/tasks").status_code == 401
        doctor = host.run("handrail", "doctor", **services["worker"]["environment"])
        assert doctor.returncode == 0 and "answers" in doctor.stdout and "sesame" not in doctor.stdout + host.log


def test_compose_has_no_default_password_and_publishes_only_on_loopback():
    assert {match[0] for match in re.findall(r"\$\{\w*PASSWORD:?([^}]*)", COMPOSE)} == {"?"}
    ports = [port for service in yaml.safe_load(COMPOSE)["services"].values() for port in service.get("ports", ())]
    assert [port.partition(":")[0] for port in ports] == ["127.0.0.1"] * 2


def test_the_manifests_and_units_use_real_commands_and_stop_timeouts_above_the_grace_period():
    def parse_grace_seconds(words):
        command = typer.main.get_command(cli)
        while hasattr(command, "commands"):
            command, words = command.commands[words[1]], words[1:]
        return int((command.make_context("handrail", words[1:]).params.get("grace") or "0s").removesuffix("s"))

    waits = []
    for path in (ROOT / "ops/kubernetes").glob("*.yaml"):
        for manifest in yaml.safe_load_all(path.read_text()):
            if pod := manifest.get("spec", {}).get("template", {}).get("spec"):
                waits.append(
                    (parse_grace_seconds(pod["containers"][0]["command"]), pod.get("terminationGracePeriodSeconds", 30))
                )
    for path in (ROOT / "ops/systemd").iterdir():
        (unit := configparser.ConfigParser(interpolation=None)).read(path)
        waits.append(
            (
                parse_grace_seconds(shlex.split(unit["Service"]["ExecStart"])),
                unit["Service"].getint("TimeoutStopSec", 90),
            )
        )
    assert len(waits) == 6 and all(grace + 10 <= allowed for grace, allowed in waits)


def test_the_local_cluster_starts_with_one_command_and_keeps_its_data(postgres, new_redis, tmp_path):
    new_redis()
    # PostgreSQL's own account must be able to reach this directory.
    data = postgres.directory.with_name(f"{postgres.directory.name}-cluster")
    port = str(free_port())
    options = "--data", data, "--workers", "1", "--port", port, "--flower-port", str(free_port())
    with Processes(ROOT, tmp_path / "log") as host:
        host.callback(host.run, "rm", "-rf", data)
        ids = []
        for _ in range(2):
            cluster = host.start(sys.executable, "ops/local_cluster.py", *options)
            host.await_url(f"http://127.0.0.1:{port}/readyz")
            settings = dict(re.findall(r"HANDRAIL_(\w+)=(\S+)", (data / "env").read_text()))
            client = Client(settings["DATABASE_URL"], settings["BROKER_URL"])
            ids = ids or [settle_ticket(client)]
            assert [run.id for run in client.runs()] == ids
            client.close()
            children = psutil.Process(cluster.pid).children()
            cluster.terminate()
            assert (cluster.wait(60), [child for child in children if child.is_running()]) == (0, []), host.log
