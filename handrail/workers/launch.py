"""Entry points that turn this process into a worker or a Flower server.

Configures logging in a process that the `handrail` command started.
"""

import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from handrail.core.errors import DefinitionError, InvalidInput
from handrail.core.settings import Settings
from handrail.engine.log_context import JsonLogFormatter
from handrail.workers.gc_tuning import raise_gc_thresholds
from handrail.workers.process_pool import supervise_processes


def run_celery_worker(celery: Any, queues: Sequence[str], processes: int) -> int:
    import billiard

    from handrail.workers.celery.app import declare_queue, get_tls_options

    billiard.set_start_method("fork", force=True)  # macOS defaults to "spawn".
    celery.conf.broker_use_ssl = get_tls_options(celery)
    celery.loader.init_worker()  # This imports the modules of the user's own tasks.
    has_user_tasks = any(not name.startswith(("celery.", "handrail.")) for name in celery.tasks)
    for queue in queues:
        declare_queue(celery, queue)
    worker = celery.Worker(
        hostname=f"handrail-{os.getpid()}@{socket.gethostname()}",
        queues=list(queues),
        handrail_processes=processes,
        # Only the user's own tasks enter the pool.
        pool_cls="prefork" if processes > 1 and has_user_tasks else "threads",
        concurrency=processes,
        prefetch_multiplier=16,
        without_mingle=True,
        without_gossip=True,
        redirect_stdouts=False,
        quiet=True,
    )
    raise_gc_thresholds()
    worker.start()
    return int(worker.exitcode or 0)


def run_local_workers(create_worker: Callable[[], AbstractContextManager[Any]], processes: int) -> None:
    def run_worker() -> None:
        exit_on_signal()
        with create_worker():
            while True:
                time.sleep(3600)

    raise_gc_thresholds()
    if processes == 1:
        return run_worker()
    exit_on_signal()
    return supervise_processes(run_worker, processes)


def exit_on_signal() -> None:
    def handle_signal(*_: object) -> None:
        # During the shutdown, a second Ctrl-C kills the process and a second SIGTERM is ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(0)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)


def run_flower(celery: Any, host: str, port: int, password: str, on_listening: Callable[[], None]) -> None:
    from flower.app import Flower
    from flower.options import options
    from flower.urls import settings

    from handrail.workers.celery.app import get_tls_options

    celery.conf.broker_use_ssl = get_tls_options(celery)
    _patch_flower_sentinel_client(celery)
    # By default, Flower listens on every interface, requires no login and can stop workers.
    options.address, options.port, options.read_only = host, port, True
    options.basic_auth = [f"handrail:{password}"]
    options.tasks_columns = "name,uuid,state,received,runtime,worker"
    flower = Flower(capp=celery, options=options, **{**settings, "cookie_secret": options.cookie_secret})
    try:
        flower.start_http_server()
    except OSError as error:
        raise InvalidInput(f"Flower cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
    exit_on_signal()
    on_listening()
    try:
        flower.start()
    finally:
        flower.stop()


def _patch_flower_sentinel_client(celery: Any) -> None:
    """Replace Flower's client, which asks only the first Sentinel and always reads queue lengths from database 0."""
    from flower.utils import broker
    from kombu.utils.url import parse_url
    from redis.asyncio.sentinel import Sentinel

    nodes = [parse_url(url) for url in celery.connection_for_read().alt]

    class SentinelBroker(broker.RedisSentinel):  # type: ignore[misc]
        def _get_redis_client(self, *arguments: Any) -> Any:
            first = super()._get_redis_client(*arguments).connection_pool.sentinel_manager
            addresses = [(node["hostname"], node["port"] or 26379) for node in nodes] or [(self.host, self.port)]
            sentinel = Sentinel(addresses, sentinel_kwargs=first.sentinel_kwargs, **first.connection_kwargs)
            return sentinel.master_for(self.master_name, db=self.vhost)

    broker.RedisSentinel = SentinelBroker


def set_up_logging(*, for_celery: bool = False) -> None:
    log_format = Settings().log_format
    if log_format not in ("text", "json"):
        raise DefinitionError(f'HANDRAIL_LOG_FORMAT must be "text" or "json", got {log_format!r}.')
    if not for_celery:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        _set_json_formatter(logging.getLogger())
        if for_celery:  # Celery replaces the handlers when it starts.
            from celery.signals import after_setup_logger

            after_setup_logger.connect(_set_json_formatter)


def _set_json_formatter(logger: logging.Logger, **_: Any) -> None:
    for handler in logger.handlers:
        handler.setFormatter(JsonLogFormatter())
