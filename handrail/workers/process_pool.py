"""Keeps a number of forked worker processes running."""

import multiprocessing
import multiprocessing.connection
import time
from collections.abc import Callable

RESTART_DELAY_SECONDS = 0.5


def supervise_processes(
    target: Callable[[], None], process_count: int, should_stop: Callable[[], bool] = lambda: False
) -> None:
    """Run `target` in `process_count` children, and replace each one that exits.

    When `should_stop` returns True or an exception arrives, send SIGTERM to the children and wait for them.
    """
    children: list[multiprocessing.process.BaseProcess] = []
    try:
        while not should_stop():
            children = [child for child in children if child.is_alive()]
            while len(children) < process_count:
                child: multiprocessing.process.BaseProcess = multiprocessing.get_context("fork").Process(target=target)
                child.start()
                children.append(child)
            if multiprocessing.connection.wait([child.sentinel for child in children], RESTART_DELAY_SECONDS):
                time.sleep(RESTART_DELAY_SECONDS)  # This delay keeps a worker that cannot start from spinning.
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
