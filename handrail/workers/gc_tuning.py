"""With a thousand runs in flight, Python's default thresholds spend a third of the time scanning live objects."""

import gc

BUSY_RUN_COUNT = 50
_RAISED_THRESHOLDS = 200_000, 10, 10
_DEFAULT_THRESHOLDS = (2000, 10, 10), (2000, 10, 0)  # They differ between Python releases.


def raise_gc_thresholds() -> None:
    """Raise the thresholds permanently. Call it only in a process that Handrail owns."""
    gc.freeze()
    gc.set_threshold(*_RAISED_THRESHOLDS)


class GcTuner:
    """Raises the thresholds in the user's process while its worker is busy, unless the user has changed them."""

    def __init__(self) -> None:
        self._saved_thresholds: tuple[int, int, int] | None = None

    def adjust_thresholds(self, run_count: int) -> None:
        if run_count >= BUSY_RUN_COUNT and gc.get_threshold() in _DEFAULT_THRESHOLDS:
            self._saved_thresholds = gc.get_threshold()
            gc.set_threshold(*_RAISED_THRESHOLDS)
        elif not run_count and self._saved_thresholds:
            if gc.get_threshold()[0] == _RAISED_THRESHOLDS[0]:
                gc.set_threshold(*self._saved_thresholds)
            self._saved_thresholds = None
