"""The inbox of open requests, and the page on which a request is decided, after signing in or from a signed link."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response
from starlette.requests import Request as HttpRequest

from handrail.client import approval_links
from handrail.client.keys import APPROVE, READ
from handrail.client.pagination import find_by_id, list_steps
from handrail.client.request import Request
from handrail.client.run import Run
from handrail.core import errors
from handrail.core.error_status import get_error_status
from handrail.core.errors import HandrailError, InvalidInput, NotAllowed, NotFound, RequestChanged
from handrail.core.principal import ALL_TENANTS, Principal
from handrail.engine.steps import RequestKind
from handrail.server.api.routing import Caller, OpenRoute
from handrail.server.authorization import KeyAccess, build_remote_decision
from handrail.server.console import sessions, values
from handrail.server.console.forms import ABSENT, FormField, build_arguments_form, build_form
from handrail.server.console.pages import create_console_router, redirect_to, render_page
from handrail.server.context import get_server_context
from handrail.server.middleware import PathSegment, build_path
from handrail.store import runs

# These errors are shown on the request's page, where the person can correct the decision.
DECISION_ERRORS = (InvalidInput, NotAllowed, RequestChanged, errors.RequestClosed, errors.WrongState)
MAX_EARLIER_STEPS = 20
REQUESTS_PER_PAGE = 50
MAX_ARGUMENT_CHARS = 600  # The inbox truncates longer arguments.

router = create_console_router()
# A link's token is the credential, so its routes read no cookie. GET only shows the request, and POST decides it.
link_router = APIRouter(route_class=OpenRoute)


def build_decision_form(request: Request) -> FormField:
    if request.kind == RequestKind.TOOL:
        return build_arguments_form(request.schema, request.arguments)
    label = "Your answer" if request.kind == RequestKind.QUESTION else "If it happened, what it returned"
    return build_form(request.schema, label, ABSENT if request.previous_value is None else request.previous_value)


def read_decision(request: Request, posted: Mapping[str, str]) -> tuple[str, str | None, Any]:
    """Return the verdict, the comment and the value that the form submitted."""
    verdict, value = posted.get("decision", ""), None
    if verdict == "approve" and request.kind == RequestKind.TOOL:
        value = build_decision_form(request).get_changes(posted) or None
    elif verdict in ("answer", "happened"):
        value = build_decision_form(request).read_value(posted)
    return verdict, posted.get("comment", "").strip() or None, None if value is ABSENT else value


def get_confirmation(request: Request) -> str:
    return "Your vote is counted. More are needed." if request.status == "open" else "Your decision is recorded."


async def render_request_page(
    http: HttpRequest,
    request: Request,
    person: Principal,
    *,
    may_decide: bool = True,
    may_read: bool = False,
    error: HandrailError | None = None,
    posted: Mapping[str, str] | None = None,
) -> Response:
    """The preceding steps are shown only to a person who may read runs or may decide this request."""
    context, record = get_server_context(http), request.to_record()
    may_reject = may_decide and record["status"] == "open" and not request.get_denial_reason(person, consents=False)
    run, earlier_steps = None, []
    if may_read or may_reject:
        row = await find_by_id(
            context.executor, "run", runs.list_runs, request.run_id, request.tenant or "", prefix=False
        )
        run = await Run.from_row(context.client_context, row).adetails()
        after = max(request.step - MAX_EARLIER_STEPS - 1, 0)
        steps = (await list_steps(context.executor, row.pk, MAX_EARLIER_STEPS, str(after))).items
        earlier_steps = [step for step in steps if step.number < request.step]
    form, posted = build_decision_form(request), posted if posted and posted.get("version") == request.version else {}
    return render_page(
        http,
        "request.html",
        get_error_status(error).http if error else 200,
        request=record,
        principal=request.principal,
        person=person.id,
        description=context.describe_tool(request.tool),
        denial_reason=request.get_denial_reason(person)
        if may_decide
        else "Your key may read requests, but not decide them.",
        may_reject=may_reject,
        may_read=may_read,
        form=form,
        is_edited=form.is_modified(posted),
        run=run,
        earlier_steps=earlier_steps,
        error_message=str(error) if error else None,
        posted=posted,
    )


@link_router.get("/a/{token}")
async def show_linked_request(http: HttpRequest, token: str) -> Response:
    link, request = await _resolve_link(http, token)
    return await render_request_page(http, request, link.approver)


@link_router.post("/a/{token}")
async def decide_linked_request(http: HttpRequest, token: str) -> Response:
    (link, request), posted = await _resolve_link(http, token), await sessions.read_form_fields(http)
    try:
        verdict, comment, value = read_decision(request, posted)
        decision = build_remote_decision(verdict, link.approver, link.version, comment, value, "link")
        await request.asubmit_decision(decision)
    except DECISION_ERRORS as error:
        link, request = await _resolve_link(http, token)
        return await render_request_page(http, request, link.approver, error=error, posted=posted)
    return redirect_to(http, build_path(http, "a", token), get_confirmation(request))


async def _resolve_link(http: HttpRequest, token: str) -> tuple[approval_links.ApprovalLink, Request]:
    context = get_server_context(http)
    link = await approval_links.verify_link(context.executor, token)
    try:
        request = await context.client.aget_request(link.request_id, tenant=link.approver.tenant or ALL_TENANTS)
    except NotFound:
        raise NotFound("The request of this link is no longer stored.") from None
    editors = [vote["by"] for vote in request.decisions if vote["edited"]]
    if request.status == "open" and link.version != request.version and editors[-1:] != [link.approver.id]:
        raise RequestChanged("This request was edited after the link was made. Use a newer link, or the console.")
    return link, request


@router.get("/")
async def show_inbox(http: HttpRequest, access: Caller, cursor: str | None = None) -> Response:
    if not access.has_scope(APPROVE, READ):
        return redirect_to(http, build_path(http, "start"))
    page = await access.list_open_requests(None, REQUESTS_PER_PAGE, cursor)
    return render_page(http, "inbox.html", rows=[_build_row(access, request) for request in page.items], next=page.next)


@router.post("/decisions")
async def decide_selection(http: HttpRequest, access: Caller) -> Response:
    """Decide each selected request separately, on the version that the inbox showed."""
    access.require_scope(APPROVE)
    posted = await sessions.read_form_fields(http)
    versions = {name.removeprefix("r."): version for name, version in posted.items() if name.startswith("r.")}
    verdict, comment = posted.get("decision"), posted.get("comment", "").strip() or None
    if verdict not in ("approve", "reject") or not 0 < len(versions) <= REQUESTS_PER_PAGE:
        raise InvalidInput(f"Select 1 to {REQUESTS_PER_PAGE} requests, then approve or reject them.")
    statuses, error_messages = [], []
    for id, version in versions.items():
        try:
            statuses.append((await access.decide_request(id, verdict, version=version, comment=comment)).status)
        except (*DECISION_ERRORS, NotFound) as error:
            error_messages.append(str(error))
    messages = [f"{status.capitalize()} {statuses.count(status)}." for status in set(statuses) - {"open"}]
    messages += [f"Your vote is counted on {statuses.count('open')}."] * ("open" in statuses)
    messages += [f"Not decided: {len(error_messages)}. {first}" for first in error_messages[:1]]
    return redirect_to(http, build_path(http), " ".join(messages))


@router.get("/requests/{id}")
async def show_request(http: HttpRequest, access: Caller, id: PathSegment) -> Response:
    return await _render_request(http, access, id)


@router.post("/requests/{id}")
async def decide_request(http: HttpRequest, access: Caller, id: PathSegment) -> Response:
    posted, request = await sessions.read_form_fields(http), await access.get_request(id)
    try:
        verdict, comment, value = read_decision(request, posted)
        request = await access.decide_request(id, verdict, version=posted.get("version"), comment=comment, value=value)
    except DECISION_ERRORS as error:
        return await _render_request(http, access, id, error, posted)
    return redirect_to(http, build_path(http, "requests", id), get_confirmation(request))


async def _render_request(
    http: HttpRequest,
    access: KeyAccess,
    id: str,
    error: HandrailError | None = None,
    posted: Mapping[str, str] | None = None,
) -> Response:
    request = await access.get_request(id)
    scopes = {"may_decide": access.has_scope(APPROVE), "may_read": access.has_scope(READ)}
    return await render_request_page(http, request, access.principal, **scopes, error=error, posted=posted)


def _build_row(access: KeyAccess, request: Request) -> dict[str, Any]:
    record = request.to_record()
    is_shown_in_full = values.fits_within(record["arguments"], MAX_ARGUMENT_CHARS)
    has_voted = any(vote["by"] == access.key.name and vote["counts"] for vote in record["decisions"])
    can_decide = access.has_scope(APPROVE) and not has_voted and not request.get_denial_reason(access.principal)
    # A request can be approved from the inbox only if the inbox shows all of its arguments.
    is_readable = is_shown_in_full and not values.has_invisible_characters(record["arguments"])
    return {
        "request": record,
        "can_decide": can_decide,
        "has_voted": has_voted,
        "is_shown_in_full": is_shown_in_full,
        "selectable": can_decide and is_readable and request.kind in (RequestKind.TOOL, RequestKind.LIMIT),
    }
