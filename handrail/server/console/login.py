"""Signing in, with a one-time link or a key, and signing out."""

import re
from typing import Any

from fastapi import APIRouter, Request, Response

from handrail.core.errors import NotAuthenticated
from handrail.server.api.routing import OpenRoute
from handrail.server.console import sessions
from handrail.server.console.pages import redirect_to, render_page
from handrail.server.context import get_server_context
from handrail.server.middleware import build_path

router = APIRouter(route_class=OpenRoute)

_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/login")
async def show_key_form(request: Request) -> Response:
    return _render_login_form(request, link_key=None)


@router.post("/login")
async def sign_in_with_key(request: Request, next: str = "") -> Response:
    await sessions.check_csrf_token(request)
    secret = (await sessions.read_form_fields(request)).get("key", "").strip()
    try:
        session = await get_server_context(request).client.keys.open_session(secret)
    except NotAuthenticated as error:
        return _render_login_form(request, 401, link_key=None, error_message=str(error))
    return _redirect_with_session(request, session, next if _LOCAL_PATH.fullmatch(next) else build_path(request))


@router.get("/login/{token}")
async def show_link_form(request: Request, token: str) -> Response:
    """Only the POST consumes the link, because mail scanners and chat previews fetch it first."""
    return _render_login_form(request, link_key=await get_server_context(request).client.keys.get_login_key(token))


@router.post("/login/{token}")
async def sign_in_with_link(request: Request, token: str) -> Response:
    await sessions.check_csrf_token(request)
    session = await get_server_context(request).client.keys.redeem_login(token)
    return _redirect_with_session(request, session, build_path(request))


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    await sessions.check_csrf_token(request)
    await get_server_context(request).client.keys.close_session(request.cookies[sessions.COOKIE])
    return redirect_to(request, build_path(request, "login"), "You are signed out.")


def _render_login_form(request: Request, status: int = 200, **variables: Any) -> Response:
    cookie = sessions.get_or_create_cookie(request)
    response = render_page(request, "login.html", status, csrf=sessions.derive_csrf_token(cookie), **variables)
    sessions.set_cookie(request, response, sessions.COOKIE, cookie)
    return response


def _redirect_with_session(request: Request, session: str, path: str) -> Response:
    response = redirect_to(request, path)
    sessions.set_cookie(request, response, sessions.COOKIE, session)
    return response
