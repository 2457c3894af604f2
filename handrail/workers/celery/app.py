"""The Celery app that carries wake-ups. Its messages contain only ids and names."""

import contextlib
import ssl
from typing import Any

from celery import Celery, bootsteps
from celery.app.utils import filter_hidden_settings
from kombu.utils.url import maybe_sanitize_url, parse_url
from redis.sentinel import MasterNotFoundError

from handrail.client.diagnostics import DEFAULT_QUEUE
from handrail.workers.celery.broker_url import VERIFIED_TLS, parse_broker_url

WAKE_TASK, REPORT_TASK = "handrail.wake", "handrail.report"
_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 2}


def create_celery(broker_url: str) -> Any:
    settings = parse_broker_url(broker_url)
    transport_options = {"global_keyprefix": "handrail:", **_TIMEOUTS, **settings["broker_transport_options"]}
    if "sentinel_kwargs" in transport_options:
        transport_options["sentinel_kwargs"] |= _TIMEOUTS
    celery = Celery("handrail", set_as_current=False, fixups=[])
    celery.conf.update(
        settings,
        # These take precedence over a CELERY_BROKER_URL that is meant for another app.
        broker_read_url=settings["broker_url"],
        broker_write_url=settings["broker_url"],
        broker_transport_options=transport_options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_default_queue=DEFAULT_QUEUE,
        task_ignore_result=True,
        # Early acknowledgment stops Redis from redelivering. Lost work is recovered from the database.
        task_acks_late=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_send_task_events=True,
    )
    celery.steps["consumer"].add(_RedactBrokerStatistics)
    return celery


class _RedactBrokerStatistics(bootsteps.StartStopStep):  # type: ignore[misc]
    """Replaces the `broker` entry of a worker's statistics, in which Flower would show Sentinel and TLS passwords."""

    requires = ("celery.worker.consumer.connection:Connection",)

    def info(self, consumer: Any) -> dict[str, Any]:
        if not consumer.connection:
            return {}
        statistics = filter_hidden_settings(consumer.connection.info())
        return {"broker": statistics | {"alternates": [maybe_sanitize_url(url) for url in statistics["alternates"]]}}


def get_tls_options(celery: Any) -> Any:
    """Return the app's TLS options. For a rediss:// URL with none, Kombu would accept any certificate."""
    broker_urls = celery.conf.broker_write_url or ""
    first_url = broker_urls.split(";")[0] if isinstance(broker_urls, str) else broker_urls[0]
    if not first_url.startswith("rediss://"):
        return celery.conf.broker_use_ssl
    options = parse_url(first_url).get("ssl") or celery.conf.broker_use_ssl
    return options if options and isinstance(options, dict) else dict(VERIFIED_TLS)


def connect_to_broker(celery: Any) -> Any:
    """Return an open connection, after one attempt."""
    connection = celery.connection_for_write(ssl=get_tls_options(celery))
    try:
        return connection.ensure_connection(max_retries=0)
    except BaseException:
        with contextlib.suppress(Exception):
            connection.collect()
        raise


def declare_queue(celery: Any, name: str) -> Any:
    """Return the queue `name`, adding it to the app even if `task_create_missing_queues` is False."""
    queues = celery.amqp.queues
    try:
        return queues[name]
    except KeyError:
        return queues.add(queues.new_missing(name))


def describe_broker_error(error: BaseException) -> str:
    """Name the cause without the exception's message, which may quote the password."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = cause.verify_message.rstrip(".")
            return f"its certificate was rejected: {reason}; name a private CA with ?ssl_ca_certs=PATH"
        if isinstance(cause, MasterNotFoundError):
            return "no Sentinel returned a master; check master_name, sentinel_password and ssl_ca_certs"
        cause = cause.__cause__ or cause.__context__
    return type(error.__cause__ or error).__name__
