"""Searches the vectors of one memory namespace in this process, so that neither database needs an extension."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from handrail.core.errors import ModelError
from handrail.core.forking import release_after_fork

# An entry of any age keeps this share of its score, so age breaks near ties but never hides an exact match.
MIN_AGE_FACTOR = 0.5


def normalize_vectors(name: str, embedded: Any, count: int) -> Any:
    vectors = np.asarray(embedded, np.float32)
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size or not np.isfinite(vectors).all():
        raise ModelError(f"{name} did not give one finite vector for each text.")
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def pack_vector(vector: Any) -> bytes:
    return bytes(vector.astype("<f2").tobytes())


class VectorIndex:
    """New entries always have higher numbers, so an update reads only those above `last_number`."""

    def __init__(self, dimensions: int) -> None:
        self.last_number = self._count = 0
        self._vectors = np.empty((0, dimensions), np.float32)
        self._numbers, self._times = np.empty(0, np.int64), np.empty(0, np.float64)
        self._lock = release_after_fork(threading.Lock())

    @property
    def byte_count(self) -> int:
        return int(self._vectors[: self._count].nbytes)

    def add_entries(self, rows: Sequence[Sequence[Any]], through: int) -> None:
        """Append the new `rows`, each a number, a time and a vector, and advance at least to `through`."""
        with self._lock:
            if rows := [row for row in rows if row[0] > self.last_number]:
                start, end = self._count, self._count + len(rows)
                if end > len(self._numbers):
                    arrays = self._vectors, self._numbers, self._times
                    self._vectors, self._numbers, self._times = (_grow_array(array, start, 2 * end) for array in arrays)
                self._numbers[start:end], self._times[start:end], packed = zip(*rows, strict=True)
                self._vectors[start:end] = np.frombuffer(b"".join(packed), "<f2").reshape(len(rows), -1)
                self._count = end
            self.last_number = max(self.last_number, through, rows[-1][0] if rows else 0)

    def remove_entries(self, numbers: list[int]) -> None:
        with self._lock:
            self._times[np.searchsorted(self._numbers[: self._count], numbers)] = np.nan

    def find_nearest(
        self, query: Any, max_results: int, cutoff: float, now: float, half_life: float | None
    ) -> dict[int, float]:
        """Return the scores of the `max_results` nearest entries by entry number, highest first."""
        with self._lock:
            vectors, numbers, times = (array[: self._count] for array in (self._vectors, self._numbers, self._times))
        similarity = vectors @ query
        matches = np.flatnonzero((similarity >= cutoff) & ~np.isnan(times))
        scores = similarity[matches].astype(np.float64)
        if half_life:
            scores *= MIN_AGE_FACTOR + (1 - MIN_AGE_FACTOR) * np.exp2(-np.maximum(now - times[matches], 0) / half_life)
        best = (
            np.argpartition(-scores, max_results)[:max_results] if len(scores) > max_results else np.arange(len(scores))
        )
        return {int(numbers[matches[index]]): float(scores[index]) for index in best[np.argsort(-scores[best])]}


def _grow_array(array: Any, used: int, size: int) -> Any:
    """Return a larger copy of `array`. Pages that are never written take no memory."""
    larger = np.empty((size, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger
