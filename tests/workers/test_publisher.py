"""The lifetime of a client's publishing thread."""

import gc
import threading

import pytest
import redis

from handrail import Handrail
from tests.support.waiting import wait_until


def start_run(database_url, broker_url):
    app = Handrail(database_url, broker_url)

    @app.workflow
    async def do_nothing() -> None: ...

    do_nothing.start()
    return app


def list_publishing_threads():
    return {thread for thread in threading.enumerate() if thread.name == "handrail-publish"}


@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "dropped"])
def test_thread_sends_its_last_message_then_disconnects_and_exits(sqlite_url, redis_server, is_closed):
    broker, earlier_threads = redis.Redis.from_url(redis_server.url), list_publishing_threads()
    app = start_run(sqlite_url, redis_server.url)
    [thread] = list_publishing_threads() - earlier_threads
    if is_closed:
        app.close()
    else:
        del app

    def has_exited():
        gc.collect()
        return not thread.is_alive()

    wait_until(has_exited, every=0.05)
    assert broker.llen("handrail:handrail") == 1
    wait_until(lambda: len(broker.client_list()) == 1)


def test_closed_client_publishes_again(sqlite_url, redis_server):
    app = start_run(sqlite_url, redis_server.url)
    app.close()
    app.workflows["do_nothing"].start()
    wait_until(lambda: redis.Redis.from_url(redis_server.url).llen("handrail:handrail") == 2)
    app.close()
