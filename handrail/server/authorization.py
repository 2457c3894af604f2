"""What the holder of a key may see and do. The HTTP API and the console access runs only through `KeyAccess`."""

import json
import re
from collections.abc import Collection
from typing import Any

from handrail.client import feedback
from handrail.client.batch import Batch, BatchProgress
from handrail.client.deliveries import Deliveries
from handrail.client.feedback import RatedRun
from handrail.client.keys import ADMIN, APPROVE, DELEGATE, READ, SUBMIT, Key
from handrail.client.pagination import INVALID_CURSOR_MESSAGE, Page, build_page, find_by_id, parse_cursor
from handrail.client.records import RunSummary
from handrail.client.request import Request, list_open_requests, list_requests_by_id
from handrail.client.run import Run
from handrail.client.stats import Stats
from handrail.client.workflow import Startable
from handrail.core.errors import InvalidInput, NotAllowed, NotFound
from handrail.core.principal import Principal, TenantScope, to_tenant_filter
from handrail.core.text import check_name
from handrail.core.values.codec import ANY_CODEC
from handrail.engine.commands.approvals import RequestRecord
from handrail.engine.commands.decisions import Decision
from handrail.server.context import ServerContext
from handrail.statemachine.states import State
from handrail.store import batches, listings, requests, runs
from handrail.store.batches import BatchRow
from handrail.store.runs import RunRow
from handrail.store.sql.statements import Connection

# A request's creation time, step number and id.
_INBOX_CURSOR = re.compile(r"([0-9]{1,12}\.[0-9]{1,20})_([0-9]{1,9})_([0-9a-f]{32})")


class KeyAccess:
    """A record of another tenant raises NotFound, exactly as if it did not exist."""

    def __init__(self, context: ServerContext, key: Key) -> None:
        self.key, self.principal = key, _create_principal(key, key.name, key.roles)
        self._client, self.executor, self.client_context = context.client, context.executor, context.client_context

    def has_scope(self, *scopes: str) -> bool:
        """Return whether the key has any of `scopes`. `admin` implies every scope except `delegate`."""
        return any(scope in self.key.scopes or (ADMIN in self.key.scopes and scope != DELEGATE) for scope in scopes)

    @property
    def is_operator(self) -> bool:
        return self.has_scope(ADMIN) and self.key.all_tenants

    def require_scope(self, *scopes: str) -> None:
        if not self.has_scope(*scopes):
            raise NotAllowed(f"The key {self.key.name} needs the scope {' or '.join(scopes)} for this.")

    def require_operator(self) -> None:
        if not self.is_operator:
            raise NotAllowed("This needs a key with the scope admin for all tenants.")

    def can_control(self, owner_id: str | None) -> bool:
        """A retry or a fork acts with the owner's roles, so a submitter controls only what it started."""
        return self.has_scope(ADMIN) or (self.has_scope(SUBMIT) and owner_id == self.key.name)

    def resolve_principal(self, on_behalf_of: str | None, roles: Collection[str]) -> Principal:
        """A key with the scope `delegate` may act as any person, with a subset of its own roles."""
        if on_behalf_of is None:
            if roles:
                raise InvalidInput("roles requires on_behalf_of. A key's own roles always apply.")
            return self.principal
        self.require_scope(DELEGATE)
        principal = _create_principal(self.key, on_behalf_of, roles)
        if missing := set(principal.roles) - set(self.key.roles):
            raise NotAllowed(f"The key {self.key.name} cannot delegate the role {min(missing)}, which it lacks.")
        return principal

    async def list_workflows(self) -> list[Startable[..., Any]]:
        self.require_scope(SUBMIT, READ)
        return await self._client.alist_workflows()

    async def get_startable(
        self, workflow: str, on_behalf_of: str | None = None, roles: Collection[str] = (), **options: Any
    ) -> Startable[..., Any]:
        self.require_scope(SUBMIT)
        options["principal"] = self.resolve_principal(on_behalf_of, roles)
        return (await self._client.aget_workflow(workflow)).options(**options)

    async def find_run(self, id: str, tenant: str | None, *scopes: str) -> RunRow:
        self.require_scope(*scopes or [READ])
        return await find_by_id(self.executor, "run", runs.list_runs, id, self._get_tenant_filter(tenant), prefix=False)

    async def get_run(self, id: str, tenant: str | None, *scopes: str) -> Run[Any]:
        return Run.from_row(self.client_context, await self.find_run(id, tenant, *scopes))

    async def get_run_to_control(self, id: str, tenant: str | None) -> Run[Any]:
        row = await self.find_run(id, tenant, SUBMIT)
        owner = Principal.decode(await self.executor.read(runs.get_principal, row.pk))
        self._require_control(owner.id if owner else None, "run")
        return Run.from_row(self.client_context, row)

    async def list_runs(
        self,
        tenant: str | None,
        limit: int,
        cursor: str | None,
        state: State | None,
        workflow: str | None,
        id_prefix: str | None,
    ) -> Page[RunSummary]:
        self.require_scope(READ)
        filters: dict[str, Any] = {"tenant": self._get_tenant_filter(tenant), "limit": limit + 1}
        if workflow is not None:
            check_name("A workflow's name", workflow)
        if id_prefix is None:
            filters |= {"state": state, "workflow": workflow}
            rows = await self.executor.read(listings.list_workflow_runs, before=parse_cursor(cursor), **filters)
        elif state or workflow:
            raise InvalidInput("A search by id cannot also filter by state or workflow.")
        else:
            check_name("The start of an id", id_prefix)
            rows = await self.executor.read(
                listings.list_runs_by_prefix, id_prefix, after=parse_cursor(cursor), **filters
            )
        return build_page(rows, limit, RunSummary.from_row, lambda row: row.pk)

    async def list_rated_runs(
        self, tenant: str | None, verdict: str | None, workflow: str | None, limit: int, cursor: str | None
    ) -> Page[RatedRun]:
        self.require_scope(READ)
        filters = verdict, workflow and check_name("A workflow's name", workflow), self._get_tenant_filter(tenant)
        rated_runs, last_pk = await self.executor.read(feedback.list_rated_runs, *filters, limit, parse_cursor(cursor))
        return Page(rated_runs, None if last_pk is None else str(last_pk))

    async def get_stats(self, by: str, tenant: str | None, **filters: Any) -> Stats:
        self.require_scope(READ)
        return await self._client.astats(by, tenant=self._get_tenant_scope(tenant), **filters)

    async def list_open_requests(self, tenant: str | None, limit: int, cursor: str | None) -> Page[Request]:
        self.require_scope(APPROVE, READ)
        tenant, after, now = self._get_tenant_filter(tenant), None, self.executor.clock.now()
        if cursor is not None:
            if not (parts := _INBOX_CURSOR.fullmatch(cursor)):
                raise InvalidInput(INVALID_CURSOR_MESSAGE)
            after = float(parts[1]), int(parts[2]), parts[3]
        return build_page(
            await self.executor.read(requests.list_requests, now=now, limit=limit + 1, tenant=tenant, after=after),
            limit,
            to_item=lambda match: Request(self.client_context, *match),
            get_cursor=lambda match: f"{float(match.row.created_at)!r}_{match.row.step}_{match.row.id}",
        )

    async def list_run_requests(self, run: RunRow, limit: int) -> list[RequestRecord]:
        open_requests = await list_open_requests(self.client_context, limit=limit, run_pk=run.pk)
        return [request.to_record() for request in open_requests]

    async def count_open_requests(self, limit: int) -> int:
        if not self.has_scope(APPROVE, READ):
            return 0
        now = self.executor.clock.now()
        return await self.executor.read(requests.count_open_requests, self._get_tenant_filter(None), limit, now=now)

    async def get_request(self, id: str) -> Request:
        self.require_scope(APPROVE, READ)
        row = await find_by_id(self.executor, "request", list_requests_by_id, id, self._get_tenant_filter(None), False)
        return Request(self.client_context, *row)

    async def decide_request(
        self,
        id: str,
        verdict: str,
        *,
        version: str | None,
        comment: str | None = None,
        value: object = None,
        on_behalf_of: str | None = None,
        roles: Collection[str] = (),
    ) -> Request:
        self.require_scope(APPROVE)
        principal, request = self.resolve_principal(on_behalf_of, roles), await self.get_request(id)
        via = None if on_behalf_of is None else f"key:{self.key.name}"
        await request.asubmit_decision(build_remote_decision(verdict, principal, version, comment, value, via))
        return request

    async def find_batch(self, id: str, tenant: str | None, scope: str = READ) -> BatchRow:
        self.require_scope(scope)
        return await find_by_id(
            self.executor, "batch", batches.list_batches, id, self._get_tenant_filter(tenant), False
        )

    async def get_batch(self, id: str, tenant: str | None) -> Batch[Any]:
        return Batch(self.client_context, await self.find_batch(id, tenant))

    async def get_batch_to_control(self, id: str, tenant: str | None) -> Batch[Any]:
        row = await self.find_batch(id, tenant, SUBMIT)
        self._require_control(get_batch_owner_id(row), "batch")
        return Batch(self.client_context, row)

    async def list_batches(self, tenant: str | None, limit: int, cursor: str | None) -> Page[BatchProgress]:
        def read_page(db: Connection, tenant: str | None, now: float) -> Page[BatchProgress]:
            rows = batches.list_batches(db, limit=limit + 1, before=parse_cursor(cursor), tenant=tenant)
            page = build_page(rows, limit, lambda row: row, lambda row: row.pk)
            visible_pks = [row.pk for row in page.items if row.state in tuple(State)]
            return Page([BatchProgress.from_database(db, pk, now) for pk in visible_pks], page.next)

        self.require_scope(READ)
        return await self.executor.read(read_page, self._get_tenant_filter(tenant), self.executor.clock.now())

    @property
    def deliveries(self) -> Deliveries:
        self.require_operator()
        return self._client.deliveries

    def _require_control(self, owner_id: str | None, kind: str) -> None:
        if not self.can_control(owner_id):
            raise NotAllowed(f"The key {self.key.name} did not start this {kind}, so it needs the scope admin.")

    def _get_tenant_scope(self, parameter: str | None) -> TenantScope:
        """`parameter` is the request's `tenant`. If absent it selects the key's scope, and if empty, no tenant."""
        if parameter is None:
            return self.key.tenant_scope
        tenant = check_name("A tenant", parameter) if parameter else None
        if not self.key.all_tenants and tenant != self.key.tenant:
            visible = f"the tenant {self.key.tenant}" if self.key.tenant else "what has no tenant"
            raise NotFound(f"The key {self.key.name} sees only {visible}.")
        return tenant

    def _get_tenant_filter(self, parameter: str | None) -> str | None:
        return to_tenant_filter(self._get_tenant_scope(parameter))


def _create_principal(key: Key, id: str, roles: Collection[str]) -> Principal:
    return Principal(id, roles) if key.all_tenants else Principal(id, roles, key.tenant)


def get_batch_owner_id(batch: BatchRow) -> str | None:
    owner = Principal.decode(json.loads(batch.template)["origin"]["principal"])
    return owner.id if owner else None


def build_remote_decision(
    verdict: str, by: Principal, version: str | None, comment: str | None, value: object, via: str | None
) -> Decision:
    """Build a decision that is safe to repeat, because a lost response or a second click sends it again."""
    if verdict == "approve" and not isinstance(value, dict | None):
        raise InvalidInput("arguments must map argument names to their new values.")
    return Decision(
        verdict, by, version, comment, None if value is None else ANY_CODEC.encode(value), via, may_repeat=True
    )
