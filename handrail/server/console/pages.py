"""What the console's pages share: the templates, the navigation, and the route class that requires a session."""

import re
import uuid
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import jinja2
from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from handrail.agents.step_display import format_usage, summarize_step
from handrail.client.keys import APPROVE, READ, SUBMIT
from handrail.core.errors import NotAuthenticated
from handrail.core.text import format_compact_json, format_duration, remove_advice, shorten_id, truncate_text
from handrail.models.base import Reply
from handrail.server.api.routing import OpenRoute, RouteHandler
from handrail.server.authorization import KeyAccess
from handrail.server.console import sessions, values
from handrail.server.middleware import build_path

MAX_COUNT = 1000
_FLASH_COOKIE = "handrail_said"
_STATE_LABELS = {
    "waiting_for_approval": "needs a person",
    "awaiting_approval": "needs a person",
    "awaiting_tool": "calling",
}


class NavigationSection(NamedTuple):
    label: str
    path: str
    is_visible_to: Callable[[KeyAccess], bool]


SECTIONS = [
    NavigationSection("Inbox", "", lambda access: access.has_scope(APPROVE, READ)),
    NavigationSection("Runs", "runs", lambda access: access.has_scope(READ)),
    NavigationSection("Start", "start", lambda access: access.has_scope(SUBMIT) and not access.has_scope(READ)),
    NavigationSection("Batches", "batches", lambda access: access.has_scope(READ)),
    NavigationSection("Stats", "stats", lambda access: access.has_scope(READ)),
    NavigationSection("Evaluations", "evaluations", lambda access: access.is_operator),
    NavigationSection("System", "system", lambda access: access.is_operator),
    NavigationSection("Notices", "notices", lambda access: access.is_operator),
]

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=values.escape_invisible,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    text=values.render_text,
    value=values.render_value,
    excerpt=values.render_excerpt,
    timestamp=values.render_timestamp,
    has_invisible_characters=values.has_invisible_characters,
    compact=format_compact_json,
    short_id=shorten_id,
    duration=format_duration,
    step_summary=summarize_step,
    usage_line=format_usage,
    state_label=lambda state: _STATE_LABELS.get(state, str(state).replace("_", " ")),
    number="{:,}".format,
    reply=lambda step: Reply(step.output["message"]),
    person=lambda approver: re.sub("^role:(.*)", r"anyone in \1", approver.removeprefix("user:")),
    without_advice=remove_advice,
)


def render_page(request: Request, template: str, status: int = 200, /, **variables: Any) -> Response:
    access: KeyAccess | None = getattr(request.state, "access", None)
    # A background refresh must not consume the flash message that another page is about to show.
    flash_message = "" if "x-refresh" in request.headers else unquote(request.cookies.get(_FLASH_COOKIE, ""))
    defaults: dict[str, Any] = {
        "build_path": partial(build_path, request),
        "access": access,
        "sections": [section for section in SECTIONS if access and section.is_visible_to(access)],
        "open_request_count": getattr(request.state, "open_request_count", 0),
        "csrf": sessions.derive_csrf_token(request.cookies.get(sessions.COOKIE, "")),
        # This token becomes the id of what a form starts, so a second click starts nothing.
        "idempotency_key": uuid.uuid4().hex,
        "flash_message": flash_message,
        "error_message": None,
        "posted": {},
        "max_count": MAX_COUNT,
    }
    response = HTMLResponse(_templates.get_template(template).render(defaults | variables), status)
    if flash_message:
        sessions.set_cookie(request, response, _FLASH_COOKIE, "", 0)
    return response


def redirect_to(request: Request, path: str, flash_message: str = "") -> Response:
    """Redirect to `path`. The next page shows `flash_message` once."""
    response = RedirectResponse(path, HTTPStatus.SEE_OTHER)
    if flash_message:
        sessions.set_cookie(request, response, _FLASH_COOKIE, quote(truncate_text(flash_message, 300), safe=""), 60)
    return response


def render_error_page(request: Request, status: int, detail: str) -> Response:
    titles = {403: "Not allowed", 404: "Not found", 410: "This link no longer works"}
    return render_page(request, "error.html", status, title=titles.get(status, "That did not work"), detail=detail)


class SessionRoute(OpenRoute):
    async def authorize_request(self, request: Request) -> None:
        access = request.state.access = await sessions.authenticate_session(request)
        request.state.open_request_count = await access.count_open_requests(MAX_COUNT)
        if self.is_upload:
            access.require_scope(SUBMIT)
        if request.method == "POST":
            await sessions.check_csrf_token(request)

    def get_route_handler(self) -> RouteHandler:
        handle = super().get_route_handler()

        async def handle_or_redirect(request: Request) -> Response:
            try:
                return await handle(request)
            except NotAuthenticated:
                current_path = request.scope["path"] + (f"?{request.url.query}" if request.url.query else "")
                next_path = current_path if request.method == "GET" else None
                return redirect_to(request, build_path(request, "login", next=next_path))

        return handle_or_redirect


def create_console_router() -> APIRouter:
    return APIRouter(route_class=SessionRoute)
