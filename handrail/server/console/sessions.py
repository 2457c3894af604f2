"""The console's session cookie, and its protection against cross-site request forgery (CSRF)."""

import hmac
import secrets

from fastapi import Request, Response

from handrail.client.keys import SESSION_SECONDS
from handrail.core.errors import NotAllowed, NotAuthenticated
from handrail.server.authorization import KeyAccess
from handrail.server.context import get_server_context

COOKIE = "handrail_session"


async def authenticate_session(request: Request) -> KeyAccess:
    if COOKIE not in request.cookies:
        raise NotAuthenticated("Sign in first.")
    context = get_server_context(request)
    return KeyAccess(context, await context.client.keys.get_session_key(request.cookies[COOKIE]))


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int = SESSION_SECONDS) -> None:
    # SameSite is Lax because Strict would omit the cookie when a user follows a link from a chat message.
    public_url = get_server_context(request).settings.public_url or ""
    secure = request.url.scheme == "https" or public_url.startswith("https:")
    path = request.scope.get("root_path") or "/"
    response.set_cookie(name, value, seconds, path=path, secure=secure, httponly=True, samesite="lax")


def get_or_create_cookie(request: Request) -> str:
    """The sign-in form needs a CSRF token before a session exists."""
    return request.cookies.get(COOKIE) or secrets.token_urlsafe(32)


def derive_csrf_token(cookie: str) -> str:
    return hmac.new(cookie.encode(), b"form", "sha256").hexdigest()


async def check_csrf_token(request: Request) -> None:
    cookie = request.cookies.get(COOKIE)
    if cookie and request.headers.get("sec-fetch-site") not in ("cross-site", "same-site"):
        posted_token = (await read_form_fields(request)).get("csrf", "")
        if hmac.compare_digest(posted_token.encode(), derive_csrf_token(cookie).encode()):
            return
    raise NotAllowed("This form is out of date, or came from another site. Go back, reload the page and try again.")


async def read_form_fields(request: Request) -> dict[str, str]:
    form = await request.form(max_files=1, max_part_size=get_server_context(request).settings.max_body_bytes)
    return {name: value for name, value in form.items() if isinstance(value, str)}
