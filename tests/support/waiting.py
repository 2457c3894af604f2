import threading
import time
from concurrent.futures import ThreadPoolExecutor


def wait_until(probe, timeout=40, every=0.01):
    """Call `probe` until it returns a truthy value, and return that value."""
    started_at = time.monotonic()
    while not (result := probe()):
        elapsed = time.monotonic() - started_at
        assert elapsed < timeout, f"still {result!r} after {timeout} s"
        time.sleep(max(every, min(elapsed / 20, 0.1)))  # Backing off leaves the CPU to the awaited work.
    return result


def run_concurrently(*actions):
    """Start the actions simultaneously on threads, and return each one's result or exception."""
    barrier = threading.Barrier(len(actions))

    def call_action(action):
        barrier.wait()
        try:
            return action()
        except Exception as error:
            return error

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(call_action, actions))
