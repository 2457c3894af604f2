"""A program that makes an app or a client for each job must not grow."""

import gc
import threading

import pytest

from handrail import Client, Handrail
from handrail.core import threads
from tests.support.waiting import wait_until


def use_client(url):
    client = Client(url, "")
    client.keys.create("dana", ["read"]), client.runs()
    return client


def use_app(url):
    app = Handrail(url)

    @app.workflow
    async def return_one() -> int:
        return 1

    assert return_one.run() == 1
    return app


@pytest.mark.parametrize("create_client", [use_client, use_app])
def test_its_database_threads_end_once_it_is_closed_and_dropped(database_url, monkeypatch, create_client):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.05)
    before = set(threading.enumerate())
    client = create_client(database_url)
    started = [
        thread for thread in set(threading.enumerate()) - before if thread.name in ("handrail-read", "handrail-write")
    ]
    assert started
    client.close()
    del client

    def have_exited():
        gc.collect()
        return not any(thread.is_alive() for thread in started)

    wait_until(have_exited, every=0.5)
