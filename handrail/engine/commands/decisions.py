"""The command that decides a request, whichever interface the decision came through."""

import json
import uuid
from dataclasses import dataclass, field
from typing import Any

from handrail.core.errors import InvalidInput, NotAllowed, RequestChanged, RequestClosed, WrongState
from handrail.core.principal import Principal
from handrail.core.values.codec import ANY_CODEC
from handrail.core.values.digest import compute_digest
from handrail.engine.commands import approvals
from handrail.engine.commands.approvals import ApprovalPolicy, get_arguments_version, get_policy, is_open
from handrail.engine.commands.propagation import finalize_cancelled_runs
from handrail.engine.commands.transaction import Transaction
from handrail.engine.input_schemas import apply_edits, check_value
from handrail.engine.steps import DECISION_MESSAGE, DecisionKind, DecisionMessage, RequestKind
from handrail.statemachine.states import State
from handrail.store import requests, runs
from handrail.store.deliveries import ESCALATED, REQUESTED
from handrail.store.requests import EXPIRED, OPEN, RequestRow
from handrail.store.runs import RunRow

_DECISIONS_BY_REQUEST_KIND: dict[str, tuple[str, ...]] = {
    RequestKind.TOOL: (DecisionKind.APPROVE, DecisionKind.REJECT),
    RequestKind.LIMIT: (DecisionKind.APPROVE, DecisionKind.REJECT),
    RequestKind.IN_DOUBT: (DecisionKind.HAPPENED, DecisionKind.RETRY, DecisionKind.FAILED),
    RequestKind.QUESTION: (DecisionKind.ANSWER, DecisionKind.REJECT),
}
_STATUS_BY_DECISION = {"approve": "approved", "reject": "rejected", "answer": "answered", "expire": EXPIRED}
_NEEDS_QUORUM = (DecisionKind.APPROVE, DecisionKind.RETRY)  # These decisions let a call execute.


@dataclass
class Decision:
    verdict: str
    by: Principal
    seen_version: (
        str | None
    )  # This is the version of the arguments that the person read. None means the original version.
    comment: str | None = None
    value: str | None = None  # This is the edited arguments, the answer, or the result of a write that happened.
    via: str | None = None  # This names the approval link or API key that acted for the person.
    may_repeat: bool = False  # If true, repeating the decision after the request has closed is not an error.
    # The token distinguishes a resend, after a commit's response was lost, from a second decision.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def is_delegated(self) -> bool:
        return (self.via or "").startswith("key:")


def decide_if_open(transaction: Transaction, run_pk: int, request_id: str, decision: Decision) -> RequestRow:
    transaction.lock_run(run_pk, decision.by)
    request = requests.get_request(transaction.db, request_id)
    earlier_votes: list[dict[str, Any]] = json.loads(request.decisions)
    if any(vote["token"] == decision.token for vote in earlier_votes):
        return request
    if (decision.may_repeat or is_open(request, transaction.now)) and _is_repeated(request, earlier_votes, decision):
        return request
    policy = get_policy(request, transaction.now)
    _check_decision(transaction, request, policy, decision)

    edited = decision.verdict == DecisionKind.APPROVE and _edit_arguments(request, policy, decision.value)
    if edited:
        earlier_votes = [{**vote, "counts": False} for vote in earlier_votes]
    vote = {"verdict": decision.verdict, "by": decision.by.id, "at": transaction.now, "comment": decision.comment}
    vote |= {"via": decision.via, "edited": edited, "counts": True}
    votes = [*earlier_votes, {**vote, "token": decision.token, "value": _digest_value(decision)}]
    request.decisions = json.dumps(votes)
    detail = {"verdict": decision.verdict, "comment": decision.comment, "edited": edited or None, "via": decision.via}

    voter_ids = dict.fromkeys(vote["by"] for vote in votes if vote["counts"] and vote["verdict"] == decision.verdict)
    if decision.verdict in _NEEDS_QUORUM and len(voter_ids) < policy.quorum:
        requests.save_requests(transaction.db, [request])
        approvals.record_request_event(transaction, request, "voted", **detail)
        if edited:  # The other approvers' links are bound to the old arguments.
            transaction.queue_notice(REQUESTED, request)
        return request
    value = request.arguments if decision.verdict == DecisionKind.APPROVE else decision.value
    by, edited = ", ".join(voter_ids), any(vote["edited"] for vote in votes)
    message = DecisionMessage(verdict=decision.verdict, by=by, comment=decision.comment, value=value, edited=edited)
    _close_with_decision(transaction, request, message, **detail)
    return request


def expire_requests(transaction: Transaction, *, limit: int = 500) -> int:
    """Expire the requests that are past their `expires_at`. Return the number of runs affected."""
    pks = requests.find_runs_with_expired_requests(transaction.db, transaction.now, limit)
    transaction.lock_runs(pks)
    for request in requests.list_open_requests(transaction.db, pks):
        if not is_open(request, transaction.now):
            _close_with_decision(transaction, request, DecisionMessage(DecisionKind.EXPIRE, by=transaction.actor))
    return len(pks)


def escalate_requests(transaction: Transaction, *, limit: int = 500) -> int:
    """Escalate the requests that are past their `escalate_at`. Return the number of runs affected."""
    pks = requests.find_runs_to_escalate(transaction.db, transaction.now, limit)
    transaction.lock_runs(pks)
    open_rows = requests.list_open_requests(transaction.db, pks)
    due = [row for row in open_rows if row.escalate_at is not None and row.escalate_at <= transaction.now]
    for request in due:
        request.escalate_at = None
        if is_open(request, transaction.now):
            escalate_to = ApprovalPolicy.decode(request.policy).escalate_to
            approvals.record_request_event(transaction, request, "escalated", to=escalate_to)
            transaction.queue_notice(ESCALATED, request)
    requests.save_requests(transaction.db, due)
    return len(pks)


def _close_with_decision(
    transaction: Transaction, request: RequestRow, message: DecisionMessage, **detail: Any
) -> None:
    run = transaction.lock_run(request.run_pk)
    approvals.close_requests(transaction, [request], _STATUS_BY_DECISION.get(message.verdict, "resolved"), **detail)
    transaction.post_message(run, DECISION_MESSAGE, message.encode(), step=request.step)
    transaction.wake_run(run)
    finalize_cancelled_runs(transaction, run)


def _is_repeated(request: RequestRow, earlier_votes: list[dict[str, Any]], decision: Decision) -> bool:
    """Return whether this person has an identical vote that still counts."""
    identity = decision.by.id, decision.verdict
    own_votes = [vote for vote in earlier_votes if vote["counts"] and (vote["by"], vote["verdict"]) == identity]
    if own_votes and decision.verdict == DecisionKind.APPROVE:
        try:
            return ANY_CODEC.is_equivalent(
                apply_edits(request.schema, request.arguments, decision.value), request.arguments
            )
        except InvalidInput:
            return False
    return any(vote["value"] == _digest_value(decision) for vote in own_votes)


def _digest_value(decision: Decision) -> str:
    return compute_digest(json.loads(decision.value or "null"))


def _check_decision(transaction: Transaction, request: RequestRow, policy: ApprovalPolicy, decision: Decision) -> None:
    run, verdict, value = transaction.lock_run(request.run_pk), decision.verdict, decision.value or "null"
    if not is_open(request, transaction.now):
        raise RequestClosed(f"Request {request.id} is closed: {_describe_closure(run, request)}.")
    if verdict not in _DECISIONS_BY_REQUEST_KIND[request.kind]:
        choices = ", ".join(_DECISIONS_BY_REQUEST_KIND[request.kind])
        raise InvalidInput(f'A request of the kind "{request.kind}" takes one of {choices}; got {verdict!r}.')
    owner = Principal.decode(runs.get_principal(transaction.db, run.pk))
    policy.authorize_decision(
        decision.by, owner, consents=verdict != DecisionKind.REJECT, is_delegated=decision.is_delegated
    )
    was_edited = any(vote["edited"] for vote in json.loads(request.decisions))
    is_stale = was_edited if decision.seen_version is None else decision.seen_version != get_arguments_version(request)
    if verdict == DecisionKind.APPROVE and is_stale:
        raise RequestChanged(f"The arguments of request {request.id} were edited after you read it. Read it again.")
    if verdict == DecisionKind.RETRY and run.state == State.CANCELLED:
        raise WrongState(f'Run {run.id} is cancelled, so nothing can run again. Resolve as "happened" or "failed".')
    if verdict == DecisionKind.HAPPENED:
        check_value(request.schema, value, f"The run needs the result that {request.tool} would have returned")
    elif verdict == DecisionKind.ANSWER:
        check_value(request.schema, value, "The answer does not fit the question")
    elif decision.value is not None and verdict != DecisionKind.APPROVE:
        raise InvalidInput('Only the outcome "happened" takes a result.')


def _describe_closure(run: RunRow, request: RequestRow) -> str:
    if request.status == "withdrawn":
        is_cancelled = run.state == State.CANCELLED or run.cancelling
        return "its run was cancelled" if is_cancelled else "its run no longer needs a decision"
    if request.status in (OPEN, EXPIRED):
        return "it expired"
    return f"it was {request.status} by {json.loads(request.decisions)[-1]['by']}"


def _edit_arguments(request: RequestRow, policy: ApprovalPolicy, changes: str | None) -> bool:
    """Apply `changes` to the request's arguments. Return whether the arguments changed."""
    may_edit = policy.allow_edit and request.kind == RequestKind.TOOL
    try:
        arguments = apply_edits(request.schema, request.arguments, changes)
        if ANY_CODEC.is_equivalent(arguments, request.arguments):
            return False
    except InvalidInput as error:
        if may_edit:
            raise InvalidInput(f"The edited arguments do not fit {request.tool}: {error}") from None
    if not may_edit:
        raise NotAllowed(f"The arguments of {request.tool} may not be edited. Approve them as they are, or reject.")
    request.arguments = arguments
    return True
