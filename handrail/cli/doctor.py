"""The checks of `handrail doctor`. They change nothing, except to initialize an empty database, and call no model."""

import socket
from collections.abc import Iterator
from dataclasses import dataclass

from handrail.agents.agent import Agent
from handrail.app import Handrail
from handrail.client import diagnostics
from handrail.connection import Client
from handrail.core.errors import DatabaseUnavailable, HandrailError, SchemaMismatch
from handrail.core.event_loop import run_sync
from handrail.engine.steps import QUEUED_TOOL_PREFIX
from handrail.models.base import ChatModel
from handrail.store import listings, workers
from handrail.store.workers import WorkerRow


@dataclass
class Diagnosis:
    check: str
    found: str
    fix: str | None = None  # None means that the check passed.


def run_checks(client: Client) -> list[Diagnosis]:
    findings = list(_check_database(client))
    if not any(finding.fix for finding in findings):
        findings += _check_workers(client)
    return [*findings, _check_broker(client), *_check_models(client)]


def check_local_worker(client: Client) -> Diagnosis:
    host = socket.gethostname()
    if any(worker.id.rsplit(":", 2)[0] == host for worker in _list_live_workers(client)):
        return Diagnosis("workers", f"A worker on {host} is alive.")
    return Diagnosis("workers", f"No worker on {host} is alive.", "Read its log, or start one: handrail worker")


def _check_database(client: Client) -> Iterator[Diagnosis]:
    database = client._executor.database
    try:
        client.summaries(limit=1)
        database.write_now(
            lambda db: workers.delete_worker(db, "")
        )  # A replica or a read-only file rejects this write.
    except SchemaMismatch as error:
        yield Diagnosis("schema", error.problem, error.fix)
    except DatabaseUnavailable as error:
        yield Diagnosis("database", str(error), "Check HANDRAIL_DATABASE_URL and that the database is up and writable.")
    else:
        if setting := database.read_now(database.dialect.find_unsafe_setting):
            message = f"{setting} is off, so a power cut can lose commits and repeat a write."
            yield Diagnosis("database", message, f"Set {setting} = on, and reload the server.")
        else:
            yield Diagnosis("database", f"{database} takes writes.")
        yield Diagnosis("schema", "It is current.")


def _check_broker(client: Client) -> Diagnosis:
    if not client.has_broker:
        return Diagnosis("broker", "None is set, so workers poll the database.")
    from handrail.workers.celery.app import connect_to_broker, describe_broker_error

    try:
        with connect_to_broker(client._get_celery()) as connection:
            return Diagnosis("broker", f"{connection.as_uri()} answers.")
    except Exception as error:
        cause = describe_broker_error(error)
        found = f"It cannot be used ({cause}). Runs still execute, with more latency, and Flower shows nothing."
        return Diagnosis("broker", found, "Check HANDRAIL_BROKER_URL and its password, and that the broker is up.")


def _check_workers(client: Client) -> Iterator[Diagnosis]:
    alive = _list_live_workers(client)
    needed = set(client._executor.database.read_now(listings.list_pending_queues_and_workflows))
    if isinstance(client, Handrail) and client.has_broker:
        needed |= {(diagnostics.DEFAULT_QUEUE, name) for name in client.workflows}
        queued = (tool.definition for tool in client.tools.values())
        needed |= {(tool.queue, QUEUED_TOOL_PREFIX + tool.name) for tool in queued if tool.queue}
    queues = sorted({queue for queue, _ in needed}.union(*(worker.queues for worker in alive)))
    for queue in queues:
        serving = [worker for worker in alive if queue in worker.queues]
        served = {name for worker in serving for name in worker.workflows}
        unserved = sorted({name for queue_name, name in needed if queue_name == queue} - served)
        if unserved:
            found = f'No live worker on the queue "{queue}" has {", ".join(unserved)}.'
            yield Diagnosis("workers", found, f"Start one whose app does: handrail worker --queues {queue}")
        else:
            yield Diagnosis("workers", f'{len(serving)} on the queue "{queue}".')
    if not queues:
        yield Diagnosis("workers", "None is running, and no run waits for one.")


def _list_live_workers(client: Client) -> list[WorkerRow]:
    executor = client._executor
    # A write transaction synchronizes this process's clock with the database's.
    return run_sync(executor.database.write(lambda db: workers.list_live_workers(db, executor.clock.get_real_time())))


def _check_models(client: Client) -> Iterator[Diagnosis]:
    if not isinstance(client, Handrail):
        yield Diagnosis("models", "Not checked: pass --app to check your agents' credentials.")
        return
    models: dict[ChatModel, None] = {}
    for agent in (workflow for workflow in client.workflows.values() if isinstance(workflow, Agent)):
        model: ChatModel | None = agent.definition.model
        while model:
            models[model], model = None, model.fallback
    findings = {}
    for model in models:
        try:
            if message := run_sync(model.check_credentials()):
                findings[message] = Diagnosis("models", message)
        except HandrailError as error:
            findings[str(error)] = Diagnosis("models", str(error), "Set it where the workers run, or pass api_key=.")
    yield from findings.values()
