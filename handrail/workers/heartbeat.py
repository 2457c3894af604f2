"""Records a worker's heartbeat, timestamped by the database's clock."""

from handrail.calls.limits.wait_queue import mark_all_queues_due
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import workers
from handrail.store.sql.statements import Connection
from handrail.store.workers import MAX_GAP_SECONDS, WorkerRow
from handrail.workers.config import WorkerOptions
from handrail.workers.supervisor import HEARTBEAT_MESSAGE, RESPONSIVE_MESSAGE, WorkerSupervisor

HEARTBEAT_SECONDS = 1.0


class Heartbeat:
    def __init__(self, executor: CommandExecutor, worker: WorkerRow, options: WorkerOptions) -> None:
        self._executor, self._worker, self._options = executor, worker, options
        self._supervisor: WorkerSupervisor | None = None
        self._sent_at = float("-inf")

    @property
    def is_recent(self) -> bool:
        # A jump of the database's clock in either direction also counts as a gap, since it distorts heartbeat ages.
        return abs(self._executor.clock.get_real_time() - self._sent_at) < MAX_GAP_SECONDS

    async def send_heartbeat(self) -> bool:
        """Return whether a gap preceded this heartbeat."""
        database = self._executor.database

        def store_heartbeat(db: Connection) -> None:
            if not self.is_recent:
                workers.reset_future_heartbeats(db, database.clock.get_real_time())
            workers.save_heartbeat(db, self._worker, database.clock.get_real_time())

        await database.write(store_heartbeat)
        follows_gap, self._sent_at = not self.is_recent, database.clock.get_real_time()
        if self._supervisor and self._supervisor.is_alive:
            self._supervisor.send_message(HEARTBEAT_MESSAGE)
        elif self._options.has_supervisor:
            url = database.url.render_as_string(hide_password=False)
            self._supervisor = WorkerSupervisor(url, self._worker, may_kill=self._options.owns_process)
        return follows_gap

    def report_responsive(self) -> None:
        """Report, from any thread, that the process is not permanently blocked, even if the database is down."""
        if self._supervisor:
            self._supervisor.send_message(RESPONSIVE_MESSAGE)

    async def deregister_worker(self) -> None:
        if self._supervisor:
            self._supervisor.stop_process()
        await self._executor.database.write(lambda db: workers.delete_worker(db, self._worker.id))
        await self._executor.execute(
            self._worker.id, mark_all_queues_due
        )  # The worker's concurrency slots are now free.
