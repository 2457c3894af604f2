"""Caches the results of read tools in the database, so that all workers share them."""

from handrail.core.batcher import Batcher
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import cache


class ResultCache:
    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        self._reads: Batcher[str, str | None] = Batcher(self._read_entries)
        self._writes: Batcher[tuple[str, str, float], None] = Batcher(self._write_entries)

    async def get_result(self, key: str) -> str | None:
        return await self._reads.submit_item(key, 0)

    async def put_result(self, key: str, output: str, lifetime: float) -> None:
        await self._writes.submit_item((key, output, self._executor.clock.now() + lifetime), len(output))

    async def _read_entries(self, keys: list[str]) -> list[str | None]:
        executor = self._executor
        return await executor.retry_while_unavailable(
            lambda: executor.read(cache.get_cached_outputs, keys, executor.clock.now())
        )

    async def _write_entries(self, entries: list[tuple[str, str, float]]) -> list[None]:
        await self._executor.retry_while_unavailable(
            lambda: self._executor.database.write(lambda db: cache.save_entries(db, entries))
        )
        return [None] * len(entries)
