"""python -m benchmarks.memory [--database-url URL]: recall from one tenant's 100,000 memories.

The stored vectors are random, since embedding them would take most of the time. Queries go through the real local
model, so the figure has all of a recall: embedding, search, and reading the entries.
"""

import argparse
import statistics
import tempfile
import time

import numpy as np
import psutil

from handrail import Embedder, Embeddings, Handrail

ENTRIES, DIMENSIONS, QUERIES = 100_000, 384, 200


class RandomEntries(Embedder):
    name = "benchmark"

    def __init__(self) -> None:
        self.real, self._random = Embeddings("local"), np.random.default_rng(0)

    async def embed(self, texts, *, is_query):
        if is_query:
            return await self.real.embed(texts, is_query=True)
        return self._random.standard_normal((len(texts), DIMENSIONS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="An empty database. Default: a temporary SQLite file.")
    with tempfile.TemporaryDirectory() as directory:
        app = Handrail(parser.parse_args().database_url or f"sqlite:///{directory}/handrail.db")
        # With no threshold, half of all entries are candidates, which is the slow case.
        memory = app.memory("benchmark", embeddings=RandomEntries(), min_similarity=0)

        def time_recall(number: int) -> float:
            started_at = time.perf_counter()
            assert memory.recall(f"Has order {number} been refunded, and when was it sent?")
            return (time.perf_counter() - started_at) * 1000

        memory.add([f"An early fact, {number}." for number in range(20)], source="benchmark")
        time_recall(0)  # loads the model
        memory.add((f"Fact {number} about an order." for number in range(20, ENTRIES)), source="benchmark")
        before = psutil.Process().memory_info().rss
        first, times = time_recall(0), [time_recall(number) for number in range(QUERIES)]
        grown = (psutil.Process().memory_info().rss - before) / 2**20
        print(f"The first recall, which reads the vectors: {first:,.0f} ms, and {grown:,.0f} MiB of memory")
        print(f"Later ones: p50 {statistics.median(times):.1f} ms, p99 {statistics.quantiles(times, n=100)[-1]:.1f} ms")
        app.close()


if __name__ == "__main__":
    main()
