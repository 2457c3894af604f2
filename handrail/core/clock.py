"""Estimates the database server's time, so that all processes share one clock."""

import time

# This clock cannot be set, and unlike time.monotonic() it keeps running while the machine is suspended.
_MONOTONIC_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_FRESH_SECONDS = 2.0


def get_monotonic_time() -> float:
    return time.clock_gettime(_MONOTONIC_CLOCK)


class Clock:
    """The system clock, as SQLite uses it, until record_database_time() replaces that with the database's time."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._advanced_seconds, self._synchronized_at = 0.0, float("-inf")

    @property
    def is_fresh(self) -> bool:
        return get_monotonic_time() - self._synchronized_at < _FRESH_SECONDS

    def now(self) -> float:
        """Return the time for timers, deadlines and records."""
        return self.get_real_time() + self._advanced_seconds

    def get_real_time(self) -> float:
        """Return the time without the effect of advance(), which must not make heartbeats stale."""
        return time.time() if self._offset is None else get_monotonic_time() + self._offset

    def record_database_time(self, database_time: float, before: float, after: float) -> None:
        """Apply the smallest correction that puts `database_time` between the monotonic times `before` and `after`."""
        offset = time.time() - get_monotonic_time() if self._offset is None else self._offset
        self._offset = min(max(offset, database_time - after), database_time - before)
        self._synchronized_at = after

    def advance(self, seconds: float) -> None:
        """Move now() forward. Only tests call this."""
        self._advanced_seconds += seconds
