"""A request for a person's decision."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from handrail.client import approval_links
from handrail.client.context import ClientContext
from handrail.client.feedback import MAX_COMMENT_CHARS
from handrail.client.records import to_datetime
from handrail.client.shared_settings import build_url
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput, NotAllowed
from handrail.core.event_loop import make_sync
from handrail.core.principal import Principal
from handrail.core.values.codec import ANY_CODEC, Codec
from handrail.engine.commands.approvals import (
    RequestRecord,
    build_request_record,
    get_arguments_version,
    get_policy,
    get_status,
)
from handrail.engine.commands.decisions import Decision, decide_if_open
from handrail.engine.input_schemas import get_json_schema, get_previous_value
from handrail.store import requests
from handrail.store.requests import RequestRow
from handrail.store.sql.statements import Connection

_EDIT_CODEC = Codec(Any, is_input=True)


class Request:
    """A request for a person's decision, as it was when it was read or last decided through this object."""

    def __init__(
        self, context: ClientContext, row: RequestRow, run_id: str, workflow: str, principal: str | None
    ) -> None:
        self._context, self._row, self._owner = context, row, Principal.decode(principal)
        self.id, self.kind, self.tool, self.step = row.id, row.kind, row.tool, row.step
        self.run_id, self.workflow, self.tenant = run_id, workflow, row.tenant or None
        self.principal = self._owner.id if self._owner else None
        self.reason = row.note
        self.created_at: datetime = to_datetime(row.created_at)
        self.expires_at: datetime | None = to_datetime(row.expires_at) if row.expires_at else None

    def __repr__(self) -> str:
        return f"<Request {self.id}: {self.kind} {self.tool}, {self.status}>"

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of the tool call, including any edits."""
        arguments: dict[str, Any] = json.loads(self._row.arguments)
        return arguments

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of what a person may supply: edited arguments, an answer or a result."""
        return get_json_schema(self._row.schema)

    @property
    def previous_value(self) -> Any:
        """The answer or result that a worker rejected as invalid, if that opened this request. Otherwise None."""
        return get_previous_value(self._row.schema)

    @property
    def status(self) -> str:
        """One of open, approved, rejected, answered, expired, resolved and withdrawn."""
        return get_status(self._row, self._context.executor.clock.now())

    @property
    def decisions(self) -> list[dict[str, Any]]:
        """The decisions so far, each with its verdict, author and time."""
        keys, votes = ("verdict", "by", "via", "comment", "edited", "counts"), json.loads(self._row.decisions)
        return [{"at": to_datetime(vote["at"]), **{key: vote[key] for key in keys}} for vote in votes]

    @property
    def version(self) -> str:
        """A token that changes when the arguments are edited."""
        return get_arguments_version(self._row)

    def to_record(self) -> RequestRecord:
        """Return the request as JSON values, in the format of the HTTP API and of notices."""
        return build_request_record(self._row, self.run_id, self.workflow, self._context.executor.clock.now())

    def get_denial_reason(self, by: Principal | str, *, consents: bool = True) -> str | None:
        """Return why `by` may not approve, or with `consents=False` may not reject. Return None if they may."""
        person = Principal.of(by)
        if not person.can_access_tenant(self.tenant):
            return f"{person.id} belongs to another tenant than this request."
        try:
            get_policy(self._row, self._context.executor.clock.now()).authorize_decision(
                person, self._owner, consents=consents
            )
        except NotAllowed as error:
            return str(error)
        return None

    async def aurl(self, approver: Principal | str, *, expires: Duration = approval_links.DEFAULT_LIFETIME) -> str:
        """Return a signed link whose holder can decide on the current arguments as `approver`, until it expires."""
        executor = self._context.executor
        expires_at = executor.clock.now() + parse_duration(expires, "expires")
        link = approval_links.ApprovalLink(self.id, Principal.of(approver), self.version, expires_at)
        return await build_url(executor, f"/a/{await approval_links.sign_link(executor, link)}")

    async def aapprove(
        self, *, by: Principal | str, arguments: Mapping[str, Any] | None = None, comment: str | None = None
    ) -> None:
        """Approve the call. The values in `arguments` replace the arguments with the same names."""
        if arguments is not None and not isinstance(arguments, Mapping):
            raise InvalidInput("arguments must map argument names to their new values.")
        await self._submit_verdict("approve", by, comment, None if arguments is None else dict(arguments))

    async def areject(self, *, by: Principal | str, reason: str | None = None) -> None:
        """Reject the request. The workflow or agent receives `reason`."""
        await self._submit_verdict("reject", by, reason, None)

    async def aanswer(self, value: object, *, by: Principal | str, comment: str | None = None) -> None:
        """Answer a question with `value`."""
        await self._submit_verdict("answer", by, comment, value)

    async def aresolve(
        self,
        outcome: Literal["happened", "retry", "failed"],
        *,
        by: Principal | str,
        result: object = None,
        comment: str | None = None,
    ) -> None:
        """Resolve an in-doubt write.

        Args:
            outcome: "happened" if it took effect. Otherwise "retry" to execute it again, or "failed" to fail the call.
            result: With "happened", the value that the tool would have returned.
        """
        if outcome not in ("happened", "retry", "failed"):
            raise InvalidInput(f'The outcome must be "happened", "retry" or "failed"; got {outcome!r}.')
        await self._submit_verdict(outcome, by, comment, result)

    async def asubmit_decision(self, decision: Decision) -> None:
        """Submit a decision that carries the version which the person saw, which may be older than this object."""
        comment = decision.comment
        if comment is not None and (not isinstance(comment, str) or len(comment) > MAX_COMMENT_CHARS):
            raise InvalidInput(f"A comment or reason must be text of at most {MAX_COMMENT_CHARS:,} characters.")
        self._row = await self._context.executor.execute(
            decision.by.id, decide_if_open, self._row.run_pk, self.id, decision
        )

    async def _submit_verdict(self, verdict: str, by: Principal | str, comment: str | None, value: object) -> None:
        encoded = None if value is None else (_EDIT_CODEC if verdict == "approve" else ANY_CODEC).encode(value)
        await self.asubmit_decision(Decision(verdict, Principal.of(by), self.version, comment, encoded))

    url = make_sync(aurl)
    approve = make_sync(aapprove)
    reject = make_sync(areject)
    answer = make_sync(aanswer)
    resolve = make_sync(aresolve)


async def list_open_requests(context: ClientContext, **filters: Any) -> list[Request]:
    rows = await context.executor.read(requests.list_requests, now=context.executor.clock.now(), **filters)
    return [Request(context, *row) for row in rows]


def list_requests_by_id(
    db: Connection, *, id: str = "", id_prefix: str = "", **filters: Any
) -> list[requests.RequestWithRun]:
    matches = requests.list_requests(db, only_open=False, id_prefix=id or id_prefix, **filters)
    return [match for match in matches if id_prefix or match.row.id == id]
