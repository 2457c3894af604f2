"""Commands that list and decide approval requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli.options import ByOption, Commands, JsonOption, LimitOption, TenantOption, load_client, parse_json
from handrail.cli.runs import warn_if_no_worker
from handrail.cli.terminal import print_json, print_result
from handrail.core.principal import parse_tenant_option
from handrail.core.text import format_compact_json

if TYPE_CHECKING:
    from handrail import Principal, Request

commands = Commands()

RequestArgument = Annotated[str, typer.Argument(metavar="ID", help="A request's id, from `handrail approvals`.")]
RolesOption = Annotated[list[str] | None, typer.Option("--role", help="A role that you act in; may be repeated.")]
CommentOption = Annotated[str | None, typer.Option(help="A comment for the audit trail.")]


@commands.command("approvals")
def list_requests(limit: LimitOption = 200, tenant: TenantOption = None, as_json: JsonOption = False) -> None:
    """List the open requests, oldest first."""
    from handrail.cli import views

    requests = load_client().approvals(tenant=parse_tenant_option(tenant), limit=limit + 1)
    if as_json:
        return print_json([dict(request.to_record()) for request in requests[:limit]])
    return views.print_requests(requests, limit)


@commands.command("approve")
def approve_request(
    id: RequestArgument,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="Arguments to change in the call.")] = None,
    comment: CommentOption = None,
    by: ByOption = None,
    role: RolesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Approve a request."""
    edits = None if arguments is None else parse_json("--arguments", arguments)
    with _open_decision(id, by, role, as_json) as (request, actor):
        request.approve(by=actor, arguments=edits, comment=comment)


@commands.command("reject")
def reject_request(
    id: RequestArgument,
    reason: Annotated[str | None, typer.Option(help="Passed to the workflow or the model.")] = None,
    by: ByOption = None,
    role: RolesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reject a request."""
    with _open_decision(id, by, role, as_json) as (request, actor):
        request.reject(by=actor, reason=reason)


@commands.command("answer")
def answer_question(
    id: RequestArgument,
    value: Annotated[str, typer.Argument(metavar="JSON")],
    comment: CommentOption = None,
    by: ByOption = None,
    role: RolesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a workflow's question."""
    parsed_value = parse_json("The answer", value)
    with _open_decision(id, by, role, as_json) as (request, actor):
        request.answer(parsed_value, by=actor, comment=comment)


@commands.command("resolve")
def resolve_write(
    id: RequestArgument,
    outcome: Annotated[str, typer.Argument(metavar="happened|retry|failed")],
    result: Annotated[str, typer.Option(metavar="JSON", help="The tool's result, if it happened.")] = "null",
    comment: CommentOption = None,
    by: ByOption = None,
    role: RolesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the outcome of an in-doubt write."""
    resolution: Any = outcome  # Request.resolve() validates it.
    value = parse_json("--result", result)
    with _open_decision(id, by, role, as_json) as (request, actor):
        request.resolve(resolution, by=actor, result=value, comment=comment)


@contextmanager
def _open_decision(
    id: str, by: str | None, roles: list[str] | None, as_json: bool
) -> Iterator[tuple[Request, Principal]]:
    """Yield the request and the actor who decides it, then print the request's new status."""
    from handrail import Principal
    from handrail.client.context import resolve_actor

    client = load_client()
    request = client.get_request(id, prefix=True)
    yield request, Principal(resolve_actor(by).id, roles or ())
    status = "Your vote is counted; more are needed" if request.status == "open" else request.status.capitalize()
    print_result(
        dict(request.to_record()), f"{status}: {request.tool} {format_compact_json(request.arguments, 500)}", as_json
    )
    warn_if_no_worker(client.get_run(request.run_id, tenant=request.tenant or ""))
