"""Approval requests: their policies, their public records, and opening and closing them under the run's lock."""

import hashlib
import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from typing_extensions import TypedDict

from handrail.core.errors import NotAllowed
from handrail.core.principal import Principal
from handrail.core.text import format_iso_timestamp
from handrail.engine.commands.transaction import Transaction
from handrail.engine.input_schemas import get_json_schema, get_previous_value
from handrail.engine.steps import DecisionRequired
from handrail.store import requests
from handrail.store.deliveries import CLOSED, REQUESTED
from handrail.store.requests import EXPIRED, OPEN, RequestRow
from handrail.store.runs import RunSpec
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepRow


@dataclass(frozen=True)
class ApprovalPolicy:
    """Who may decide a request. It is stored as JSON with the request, so deciding needs no user code."""

    approvers: Collection[str] = ()
    quorum: int = 1
    allow_edit: bool = True
    allow_self: bool = False
    escalate_after: float | None = None
    escalate_to: Collection[str] = ()

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> ApprovalPolicy:
        return cls(**json.loads(text))

    def is_escalated(self, age: float) -> bool:
        return self.escalate_after is not None and age >= self.escalate_after

    def apply_escalation(self, age: float) -> ApprovalPolicy:
        """Return the policy for a request of `age` seconds. A late worker thus delays only the escalation notice."""
        approvers = tuple(dict.fromkeys([*self.approvers, *self.escalate_to]))
        return replace(self, approvers=approvers) if self.approvers and self.is_escalated(age) else self

    def authorize_decision(
        self, by: Principal, owner: Principal | None, *, consents: bool, is_delegated: bool = False
    ) -> None:
        """Raise NotAllowed unless `by` may decide. The run's `owner` can always reject; consent needs `allow_self`."""
        if owner and owner.id == by.id:
            if not consents:
                return
            if not self.allow_self:
                raise NotAllowed(f"{by.id} is the principal of this run, so someone else must decide.")
        if self.approvers and not any(_matches_approver(approver, by, is_delegated) for approver in self.approvers):
            message = f"{by.id} may not decide this request; it is for {', '.join(self.approvers)}."
            if f"role:{by.id}" in self.approvers:
                message += f' A user\'s id never matches a role. To name a user in approvers, write "user:{by.id}".'
            raise NotAllowed(message)


def _matches_approver(approver: str, person: Principal, is_delegated: bool) -> bool:
    match approver.partition(":"):
        case "role", ":", role:
            return role in person.roles
        case "user", ":", id:
            return id == person.id
    # Only a policy that version 0.1 stored has a name with no prefix. It may mean a user, whose open requests must
    # stay decidable, but not by a delegate, who can claim any id.
    return approver in person.roles or (approver == person.id and not is_delegated)


def get_rejected_tools(db: Connection, spec: RunSpec, run_pk: int, until: float) -> list[str]:
    """Return the tools with a rejected or expired request in the run tree that `spec` and `run_pk` belong to."""
    rejected = requests.get_rejected_tools(db, spec.root_pk or run_pk, until)
    return sorted({*rejected, *(spec.get_context_value("rejected_tools") or ())})


class Vote(TypedDict):
    verdict: str
    by: str
    via: str | None
    at: str
    comment: str | None
    edited: bool
    counts: bool


class RequestRecord(TypedDict):
    id: str
    run_id: str
    workflow: str
    tenant: str | None
    kind: str
    tool: str
    status: str
    reason: str
    arguments: dict[str, Any]
    version: str
    schema: dict[str, Any]
    previous_value: Any
    approvers: list[str]
    quorum: int
    allow_edit: bool
    escalated: bool
    decisions: list[Vote]
    created_at: str
    expires_at: str | None


def is_open(request: RequestRow, now: float) -> bool:
    return request.status == OPEN and (request.expires_at is None or request.expires_at > now)


def get_status(request: RequestRow, now: float) -> str:
    return EXPIRED if request.status == OPEN and not is_open(request, now) else request.status


def get_arguments_version(request: RequestRow) -> str:
    return hashlib.sha256(request.arguments.encode()).hexdigest()[:32]


def get_policy(request: RequestRow, now: float) -> ApprovalPolicy:
    return ApprovalPolicy.decode(request.policy).apply_escalation(_get_age(request, now))


def build_request_record(request: RequestRow, run_id: str, workflow: str, now: float) -> RequestRecord:
    policy = get_policy(request, now)
    return RequestRecord(
        id=request.id,
        run_id=run_id,
        workflow=workflow,
        tenant=request.tenant or None,
        kind=request.kind,
        tool=request.tool,
        status=get_status(request, now),
        reason=request.note,
        arguments=json.loads(request.arguments),
        version=get_arguments_version(request),
        schema=get_json_schema(request.schema),
        previous_value=get_previous_value(request.schema),
        approvers=list(policy.approvers),
        quorum=policy.quorum,
        allow_edit=policy.allow_edit,
        escalated=policy.is_escalated(_get_age(request, now)),
        decisions=[_decode_vote(vote) for vote in json.loads(request.decisions)],
        created_at=format_iso_timestamp(request.created_at),
        expires_at=format_iso_timestamp(request.expires_at) if request.expires_at else None,
    )


def _get_age(request: RequestRow, now: float) -> float:
    return min(request.closed_at or now, request.expires_at or now) - request.created_at


def _decode_vote(stored: dict[str, Any]) -> Any:
    return {name: stored[name] for name in Vote.__annotations__} | {"at": format_iso_timestamp(stored["at"])}


def build_request(row: StepRow, required: DecisionRequired, note: str, now: float, root_pk: int | None) -> RequestRow:
    return RequestRow(
        id=uuid.uuid4().hex,
        run_pk=row.run_pk,
        step=row.number,
        kind=required.kind,
        tool=row.name,
        note=note,
        arguments=row.input or "{}",
        schema=required.schema,
        created_at=now,
        policy=required.policy,
        expires_at=None if required.expires_in is None else now + required.expires_in,
        root_pk=root_pk,
    )


def open_requests(transaction: Transaction, new_requests: Sequence[RequestRow]) -> None:
    owners = transaction.lock_runs(request.run_pk for request in new_requests)
    for request in new_requests:
        delay = ApprovalPolicy.decode(request.policy).escalate_after
        request.escalate_at = None if delay is None else request.created_at + delay
        request.tenant = owners[request.run_pk].tenant
    for request in requests.insert_new_requests(transaction.db, new_requests):
        record_request_event(transaction, request, "requested", why=request.note)
        transaction.queue_notice(REQUESTED, request)


def withdraw_requests(transaction: Transaction, steps_by_run: Mapping[int, Collection[int]]) -> None:
    """Close the open requests of steps that no longer need a decision."""
    step_keys = {(run_pk, step) for run_pk, steps in steps_by_run.items() for step in steps}
    still_open = requests.list_open_requests(transaction.db, list(steps_by_run))
    close_requests(transaction, [row for row in still_open if (row.run_pk, row.step) in step_keys], "withdrawn")


def close_requests(transaction: Transaction, rows: Sequence[RequestRow], status: str, **detail: object) -> None:
    """A request past its `expires_at` may already have been read as expired, so it closes as that despite `status`."""
    for request in rows:
        request.escalate_at = None
        if is_open(request, transaction.now):
            request.status, request.closed_at = status, transaction.now
            record_request_event(transaction, request, status, **detail)
        else:
            request.status, request.closed_at = EXPIRED, request.expires_at
            record_request_event(transaction, request, EXPIRED)
        transaction.queue_notice(CLOSED, request)
    requests.save_requests(transaction.db, rows)


def record_request_event(transaction: Transaction, request: RequestRow, action: str, **detail: object) -> None:
    subject = {"request": request.id, "kind": request.kind, "step": request.step, "tool": request.tool}
    present_detail = {key: value for key, value in detail.items() if value is not None}
    arguments = json.loads(request.arguments)
    transaction.record_event(
        request.run_pk, f"approval.{action}", {**subject, "arguments": arguments, **present_detail}
    )
