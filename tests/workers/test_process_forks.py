"""os.fork() in a process that has used Handrail, for the parent and for the child."""

import asyncio
import contextlib
import gc
import importlib
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import threading
import weakref

import psutil
import pytest
import redis

from handrail import Handrail, Model
from handrail.core import forking
from handrail.core.errors import DatabaseUnavailable
from handrail.store.sql import database as database_module
from tests.support.provider import Provider, chat_reply
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def call_in_child(function):
    """Return the result of `function` in a forked child, or the exception that it raised."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_outcome():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    child = context.Process(target=send_outcome)
    child.start()
    try:
        assert receiver.poll(60), "The child hung."
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def define_echo(app):
    @app.tool(effect="read")
    def get_number(number: int) -> int:
        return number

    @app.workflow
    async def echo_number(number: int) -> int:
        return await get_number(number)

    return echo_number


def list_open_files(path):
    return [file.path for file in psutil.Process().open_files() if file.path.startswith(path)]


@contextlib.contextmanager
def release_when_fork_waits(function_name):
    """Yield an event that is set once this thread waits in `function_name` of a fork hook."""
    thread_id, event = threading.get_ident(), threading.Event()

    def set_event():
        wait_until(lambda: event.is_set() or sys._current_frames()[thread_id].f_code.co_name == function_name)
        event.set()

    threading.Thread(target=set_event).start()
    try:
        yield event
    finally:
        event.set()


def test_fork_waits_for_a_sqlite_transaction_and_the_child_inherits_no_connection(sqlite_app):
    echo_number, database = define_echo(sqlite_app), sqlite_app._executor.database
    assert echo_number.run(1) == 1
    has_begun = threading.Event()
    with release_when_fork_waits("_acquire_all") as may_commit:

        def hold_transaction(_):
            database.close()  # this connection now belongs to a disposed pool
            has_begun.set()
            may_commit.wait()

        threading.Thread(target=database.write_now, args=[hold_transaction]).start()
        has_begun.wait()
        assert call_in_child(lambda: (list_open_files(database.url.database), echo_number.run(2))) == ([], 2)
    assert echo_number.run(3) == 3
    with contextlib.closing(sqlite3.connect(database.url.database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_child_refuses_sqlite_if_the_fork_could_not_wait(sqlite_app):
    sqlite_app.runs()
    error = sqlite_app._executor.database.write_now(lambda _: call_in_child(sqlite_app.runs))
    assert isinstance(error, DatabaseUnavailable)
    assert "forked during a SQLite transaction" in str(error)
    assert sqlite_app.runs() == []


def test_fork_does_not_wait_for_a_writer_that_the_forking_thread_blocks(sqlite_app, monkeypatch):
    """The user's own transaction holds the file's lock, so Handrail's cannot begin before the fork is over."""
    echo_number, database = define_echo(sqlite_app), sqlite_app._executor.database
    sqlite_app.runs()
    is_waiting, is_lock_timeout = threading.Event(), database.dialect.is_lock_timeout
    monkeypatch.setattr(database.dialect, "is_lock_timeout", lambda error: is_waiting.set() or is_lock_timeout(error))
    with contextlib.closing(sqlite3.connect(database.url.database)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        (writer := threading.Thread(target=echo_number.start, args=[1])).start()
        assert is_waiting.wait(20)
        assert call_in_child(lambda: len(database_module._inherited_sqlite_connections)) == 0
    writer.join()
    assert len(sqlite_app.runs()) == 1


def test_child_neither_executes_nor_releases_the_runs_of_its_parent(app, tmp_path):
    echo_number, is_paying, may_finish = define_echo(app), threading.Event(), threading.Event()

    @app.tool(effect="write", approval=False)
    def send_payment() -> None:
        with (tmp_path / "payments").open("a") as file:
            print(os.getpid(), file=file)
        is_paying.set()
        may_finish.wait()

    @app.workflow
    async def settle_order() -> None:
        await send_payment()

    with app.worker() as worker:
        run = settle_order.start()
        assert is_paying.wait(40)

        def use_and_close():
            inherited_listeners = list(app._executor.listeners)
            result = echo_number.run(2)
            worker.__exit__()
            app.close()
            return inherited_listeners, result

        try:
            assert call_in_child(use_and_close) == ([], 2)
        finally:
            may_finish.set()
        assert run.wait(40) == "done"
    assert (tmp_path / "payments").read_text().split() == [str(os.getpid())]


@pytest.mark.parametrize("is_async", [False, True], ids=["def", "async def"])
def test_tool_forks_a_child_that_executes_its_own_run(app, is_async):
    echo_number = define_echo(app)

    def fork_child() -> int:
        return call_in_child(lambda: echo_number.run(7))

    async def fork_child_on_loop() -> int:
        return fork_child()

    tool = app.tool(effect="read")(fork_child_on_loop if is_async else fork_child)

    @app.workflow
    async def call_forking_tool() -> int:
        return await tool()

    assert call_forking_tool.run() == 7


@pytest.mark.parametrize(
    ("is_async", "child_action", "expected_exit_code"),
    [(False, "return", 0), (False, "exit", 3), (True, "return", 0), (True, "exit", 3), (True, "await", 1)],
)
def test_child_that_leaves_a_tool_exits_without_continuing_the_run(
    sqlite_app, tmp_path, is_async, child_action, expected_exit_code
):
    def fork_and_return() -> int:
        if pid := os.fork():
            return psutil.Process(pid).wait(40)
        return sys.exit(3) if child_action == "exit" else 0

    async def fork_and_return_on_loop() -> int:
        exit_code = fork_and_return()
        if child_action == "await":
            await asyncio.sleep(0)
        return exit_code

    tool = sqlite_app.tool(effect="read", retries=0)(fork_and_return_on_loop if is_async else fork_and_return)

    @sqlite_app.tool(effect="write", approval=False)
    async def send_payment() -> None:
        (tmp_path / f"paid-by-{os.getpid()}").touch()

    @sqlite_app.workflow
    async def fork_then_pay() -> int:
        exit_code = await tool()
        await send_payment()
        return exit_code

    assert fork_then_pay.run() == expected_exit_code
    assert [path.name for path in tmp_path.glob("paid-by-*")] == [f"paid-by-{os.getpid()}"]


def test_fork_waits_for_an_import_on_a_handrail_thread(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import sys\nsys.pause_import()\nVALUE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    is_importing = threading.Event()
    with release_when_fork_waits("_wait_for_imports") as may_finish:
        monkeypatch.setattr(sys, "pause_import", lambda: is_importing.set() or may_finish.wait(), raising=False)
        threading.Thread(target=importlib.import_module, args=["slow_module"], name="handrail-tool").start()
        assert is_importing.wait(40)
        assert call_in_child(lambda: importlib.import_module("slow_module").VALUE) == 1
    del sys.modules["slow_module"]


def test_registered_lock_is_unlocked_in_the_child():
    lock = forking.release_after_fork(threading.Lock())
    with lock:
        assert (call_in_child(lock.locked), lock.locked()) == (False, True)


def test_child_does_not_finalize_what_it_resets():
    class ConnectionCache:
        def reset_after_fork(self):
            self.connection = None

    cache = ConnectionCache()
    cache.connection = threading.Event()
    forking.register_fork_reset(cache)
    reference = weakref.ref(cache.connection)

    def collect_garbage():
        gc.collect()
        return cache.connection, reference() is not None

    assert call_in_child(collect_garbage) == (None, True)


def test_child_does_not_use_the_model_connection_of_its_parent(sqlite_app):
    with Provider(chat_reply("first"), chat_reply("second"), chat_reply("third")) as provider:
        model = Model("openai-chat:gpt-4o", base_url=provider.url, api_key="key")
        agent = sqlite_app.agent("assistant", model=model)
        assert agent.run("Hello") == "first"
        assert call_in_child(lambda: (len(model._clients), agent.run("Hello"))) == (0, "second")
        assert agent.run("Hello") == "third"


PRELOADING_SERVER = """
import os, sys
from handrail import Handrail

def open_resources():
    try:
        yield
    finally:
        os.write(1, b"parent closed " if opened_by_parent else b"child closed ")

opened_by_parent = True
app = Handrail(sys.argv[1], lifespan=open_resources)

@app.workflow
async def echo(number: int) -> int:
    return number

with app.worker():
    echo.run(1)
    if not (pid := os.fork()):
        opened_by_parent = False
        sys.exit(echo.run(0))
    assert os.waitpid(pid, 0)[1] == 0
    echo.run(2)
"""


def test_child_that_exits_normally_closes_only_its_own_lifespan(database_url):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELOADING_SERVER, database_url]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "child closed parent closed ", "")


def test_child_publishes_wake_ups_after_its_parent_has(sqlite_url, redis_server):
    app = Handrail(sqlite_url, redis_server.url)
    echo_number, broker = define_echo(app), redis.Redis.from_url(redis_server.url)

    def wait_for_messages(count):
        return wait_until(lambda: broker.llen("handrail:handrail") == count)

    echo_number.start(1)
    wait_for_messages(1)
    assert call_in_child(lambda: echo_number.start(2) and wait_for_messages(2)) is True
    echo_number.start(3)
    wait_for_messages(3)
    app.close()


def test_commits_of_a_child_survive_when_the_parent_closes_its_own_sqlite_connection(sqlite_app):
    """The user's engine shares the file, and has an idle connection at the fork."""
    echo_number, context = define_echo(sqlite_app), multiprocessing.get_context("fork")
    echo_number.start(0)
    user_connection = sqlite3.connect(sqlite_app._executor.database.url.database)
    user_connection.execute("SELECT count(*) FROM handrail_runs").fetchall()
    barrier = context.Barrier(2, timeout=40)

    def start_runs():
        echo_number.start(1)
        barrier.wait()
        barrier.wait()
        echo_number.start(2)

    (child := context.Process(target=start_runs)).start()
    barrier.wait()
    user_connection.close()
    barrier.wait()
    child.join(40)
    assert (child.exitcode, len(sqlite_app.runs())) == (0, 3)
