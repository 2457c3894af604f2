"""`BaseClient`: queries on the stored workflows, runs, batches, requests, sessions and memories."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from handrail.client import feedback, stats
from handrail.client.batch import Batch
from handrail.client.context import ClientContext
from handrail.client.deliveries import Deliveries
from handrail.client.feedback import RatedRun
from handrail.client.keys import Keys
from handrail.client.pagination import find_by_id
from handrail.client.records import MemoryEntry, Pruned, RunSummary
from handrail.client.request import Request, list_open_requests, list_requests_by_id
from handrail.client.run import Run
from handrail.client.session import Session
from handrail.client.skipped_ticks import SkippedTicks
from handrail.client.stats import Stats
from handrail.client.workflow import Startable
from handrail.core.durations import Duration, parse_duration
from handrail.core.error_codec import encode_failure
from handrail.core.errors import InvalidInput, ToolError, UnknownWorkflow
from handrail.core.event_loop import iterate_sync, make_sync, run_sync
from handrail.core.principal import ALL_TENANTS, TenantScope, to_tenant_filter
from handrail.core.text import check_name, to_single_line
from handrail.core.values.codec import ANY_CODEC, get_schema_codec
from handrail.core.values.signature import Contract
from handrail.engine.commands import control
from handrail.engine.commands.maintenance import prune_history
from handrail.engine.steps import FAILURE, RESULT
from handrail.statemachine.states import State
from handrail.store import batches, memories, pruning, runs, sessions, workers
from handrail.store.runs import RunRow


class BaseClient:
    """A `tenant` argument is a tenant's name, None for records without a tenant, or `ALL_TENANTS`.

    With `prefix=True`, an `id` argument may be a unique prefix. To page, pass the last item of a listing as `before`.
    """

    def __init__(self, context: ClientContext) -> None:
        self._context, self._executor = context, context.executor
        self.keys, self.deliveries = Keys(context.executor), Deliveries(context.executor)
        self.skipped_ticks = SkippedTicks(context.executor)

    async def aget_workflow(self, name: str) -> Startable[..., Any]:
        """Return the workflow that a worker has published under `name`."""
        published = await self._executor.read(workers.get_published_workflows)
        if name not in published:
            raise build_unknown_workflow_error(name, published, "Workers publish their workflows when they start.")
        return self._create_startable(published[name])

    async def alist_workflows(self) -> list[Startable[..., Any]]:
        """Return the workflows that can be started, sorted by name."""
        return [
            self._create_startable(row)
            for row in sorted((await self._executor.read(workers.get_published_workflows)).values())
        ]

    async def aget_run(self, id: str, *, tenant: TenantScope = ALL_TENANTS, prefix: bool = False) -> Run[Any]:
        """Return the run with `id`, or raise `NotFound`."""
        return Run.from_row(self._context, await self._find_by_id("run", runs.list_runs, id, tenant, prefix))

    async def aruns(
        self,
        *,
        state: str | None = None,
        workflow: str | None = None,
        tenant: TenantScope = ALL_TENANTS,
        limit: int | None = None,
        before: Run[Any] | None = None,
    ) -> list[Run[Any]]:
        """Return handles on the matching runs, newest first."""
        rows = await self._list_run_rows(state, workflow, tenant, limit, before)
        return [Run.from_row(self._context, row) for row in rows]

    async def asummaries(
        self,
        *,
        state: str | None = None,
        workflow: str | None = None,
        tenant: TenantScope = ALL_TENANTS,
        limit: int | None = 50,
    ) -> list[RunSummary]:
        """Return the matching runs as records that include their states, newest first, in one query."""
        return [RunSummary.from_row(row) for row in await self._list_run_rows(state, workflow, tenant, limit, None)]

    async def aapprovals(self, *, tenant: TenantScope = ALL_TENANTS, limit: int | None = None) -> list[Request]:
        """Return the open requests of all runs, oldest first."""
        return await list_open_requests(self._context, limit=limit, tenant=to_tenant_filter(tenant))

    async def aget_request(self, id: str, *, tenant: TenantScope = ALL_TENANTS, prefix: bool = False) -> Request:
        """Return the open or closed request with `id`, or raise `NotFound`."""
        advice = " To list them, run: handrail approvals"
        row = await self._find_by_id("request", list_requests_by_id, id, tenant, prefix, advice)
        return Request(self._context, *row)

    async def aget_batch(self, id: str, *, tenant: TenantScope = ALL_TENANTS, prefix: bool = False) -> Batch[Any]:
        """Return the batch with `id`, or raise `NotFound`."""
        return Batch(self._context, await self._find_by_id("batch", batches.list_batches, id, tenant, prefix))

    async def abatches(
        self, *, tenant: TenantScope = ALL_TENANTS, limit: int | None = None, before: Batch[Any] | None = None
    ) -> list[Batch[Any]]:
        """Return the batches, newest first."""
        rows = await self._list_rows(batches.list_batches, tenant, limit=limit, before=before._pk if before else None)
        return [Batch(self._context, row) for row in rows if row.state in tuple(State)]

    async def aget_session(self, id: str, *, tenant: TenantScope = ALL_TENANTS, prefix: bool = False) -> Session:
        """Return the session with `id`, or raise `NotFound`."""
        query = partial(sessions.list_sessions, now=self._executor.clock.now())
        return Session(self._executor, await self._find_by_id("session", query, id, tenant, prefix))

    async def asessions(
        self, *, tenant: TenantScope = ALL_TENANTS, limit: int | None = 50, before: Session | None = None
    ) -> list[Session]:
        """Return the sessions, newest first."""
        now, cursor = self._executor.clock.now(), before._pk if before else None
        rows = await self._list_rows(sessions.list_sessions, tenant, now=now, limit=limit, before=cursor)
        return [Session(self._executor, row) for row in rows]

    async def amemories(
        self,
        *,
        memory: str | None = None,
        tenant: TenantScope = ALL_TENANTS,
        principal: str | None = None,
        limit: int | None = 50,
        before: str | None = None,
    ) -> list[MemoryEntry]:
        """Return entries of long-term memory, newest first. `before` is the id of the previous page's last entry."""
        rows = await self._list_rows(
            memories.list_entries, tenant, limit=limit, before=before, memory=memory, owner=principal
        )
        return [MemoryEntry.from_row(row) for row in rows]

    async def aforget(self, id: str, *, tenant: TenantScope = ALL_TENANTS, prefix: bool = False) -> MemoryEntry:
        """Delete the memory entry with `id`, and return it."""
        row = await self._find_by_id("memory entry", memories.list_entries, id, tenant, prefix)
        await self._executor.database.write(partial(memories.delete_entries, ids=[row.id]))
        return MemoryEntry.from_row(row)

    async def acomplete(self, token: str, *, result: object = None, error: str | None = None) -> bool:
        """Complete the deferred call of `token` with `result`, or report with `error` that it did not take effect.

        Return False if the call already has an outcome, or if its run no longer waits for it.
        """
        if error is not None and result is not None:
            raise InvalidInput("Give a result or an error, not both.")
        kind, body = (
            (RESULT, ANY_CODEC.encode(result)) if error is None else (FAILURE, encode_failure(ToolError(str(error))))
        )
        return await self._executor.execute("callback", control.complete_call, token, kind, body)

    async def aprune(self, older_than: Duration, *, dry_run: bool = False) -> Pruned:
        """Delete runs and batches that finished `older_than` ago, except families with open runs or in-doubt writes."""
        before = self._executor.clock.now() - parse_duration(older_than, "older_than")
        return Pruned(
            *await (
                self._executor.read(pruning.count_prunable, before)
                if dry_run
                else prune_history(self._executor, before)
            )
        )

    async def astats(
        self,
        by: str = "workflow",
        *,
        since: Duration = "30d",
        tenant: TenantScope = ALL_TENANTS,
        workflow: str | None = None,
        model: str | None = None,
        tools: bool = True,
    ) -> Stats:
        """Return the service levels of the runs that started within `since`, and the health of their tools.

        Args:
            by: Group the runs by "workflow", "model" or "day".
            tools: False skips the measurement of tool health.
        """
        return await stats.compute_stats(self._executor, by, since, to_tenant_filter(tenant), workflow, model, tools)

    async def aset_targets(self, workflow: str | None = None, **levels: Any) -> dict[str, float]:
        """Set service level targets for `workflow`, or for all, and return those in effect. None removes a target."""
        name = None if workflow is None else check_name("A workflow's name", workflow)
        return await self._executor.database.write(partial(stats.update_targets, workflow=name, changes=levels))

    async def arated_runs(
        self, verdict: str | None = None, *, workflow: str | None = None, tenant: TenantScope = ALL_TENANTS
    ) -> AsyncIterator[RatedRun]:
        """Yield the runs that have feedback, newest first. `verdict` selects "right" or "wrong"."""
        before, tenant_filter = None, to_tenant_filter(tenant)
        while True:
            page, before = await self._executor.read(
                feedback.list_rated_runs, verdict, workflow, tenant_filter, 50, before
            )
            for rated_run in page:
                yield rated_run
            if before is None:
                return

    def rated_runs(
        self, verdict: str | None = None, *, workflow: str | None = None, tenant: TenantScope = ALL_TENANTS
    ) -> Iterator[RatedRun]:
        return iterate_sync(self.arated_runs(verdict, workflow=workflow, tenant=tenant))

    def _create_startable(self, row: workers.WorkflowRow) -> Startable[..., Any]:
        return Startable(
            self._context, row.name, Contract(get_schema_codec(row.schema), ANY_CODEC, json.loads(row.positional))
        )

    async def _find_by_id[T](
        self, kind: str, query: Callable[..., list[T]], id: str, tenant: TenantScope, prefix: bool, advice: str = ""
    ) -> T:
        hint = f" in {self._executor.database}.{advice}"
        return await find_by_id(self._executor, kind, query, id, to_tenant_filter(tenant), prefix, hint)

    async def _list_rows[T](self, query: Callable[..., list[T]], tenant: TenantScope, **filters: Any) -> list[T]:
        return await self._executor.read(query, tenant=to_tenant_filter(tenant), **filters)

    async def _list_run_rows(
        self, state: str | None, workflow: str | None, tenant: TenantScope, limit: int | None, before: Run[Any] | None
    ) -> list[RunRow]:
        if state is not None and state not in tuple(State):
            raise InvalidInput(f'"{to_single_line(state, 40)}" is not a state; choose from {", ".join(State)}.')
        cursor = before._pk if before else None
        return await self._list_rows(runs.list_runs, tenant, limit=limit, before=cursor, state=state, workflow=workflow)

    def get_workflow(self, name: str) -> Startable[..., Any]:
        return run_sync(self.aget_workflow(name))

    get_run = make_sync(aget_run)
    runs = make_sync(aruns)
    summaries = make_sync(asummaries)
    approvals = make_sync(aapprovals)
    get_request = make_sync(aget_request)
    get_batch = make_sync(aget_batch)
    batches = make_sync(abatches)
    get_session = make_sync(aget_session)
    sessions = make_sync(asessions)
    memories = make_sync(amemories)
    forget = make_sync(aforget)
    complete = make_sync(acomplete)
    prune = make_sync(aprune)
    stats = make_sync(astats)
    set_targets = make_sync(aset_targets)


def build_unknown_workflow_error(name: str, known: Iterable[str], advice: str = "") -> UnknownWorkflow:
    choices = ", ".join(sorted(known)) or "none"
    return UnknownWorkflow(f'There is no workflow "{to_single_line(name, 80)}". Known: {choices}. {advice}'.strip())
