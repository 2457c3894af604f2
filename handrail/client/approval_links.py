"""Signed approval links. A link is not stored: its token holds the request, the approver and the expiry time."""

import hashlib
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer

from handrail.client import shared_settings
from handrail.core.errors import LinkExpired, NotFound
from handrail.core.principal import Principal
from handrail.engine.commands.executor import CommandExecutor

DEFAULT_LIFETIME = "3d"


class ApprovalLink(NamedTuple):
    request_id: str
    approver: Principal
    version: str  # The version of the request's arguments.
    expires_at: float


async def sign_link(executor: CommandExecutor, link: ApprovalLink) -> str:
    approver = link.approver
    claims = [link.request_id, approver.id, approver.roles, approver.tenant, link.version, int(link.expires_at)]
    return (await _create_serializer(executor)).dumps(claims)


async def verify_link(executor: CommandExecutor, token: str) -> ApprovalLink:
    try:
        request_id, id, roles, tenant, version, expires_at = (await _create_serializer(executor)).loads(token)
    except BadData:
        raise NotFound("This link is not valid. Check that all of it was copied, or ask for a new one.") from None
    if expires_at <= executor.clock.now():
        raise LinkExpired("This link has expired. Ask for a new one, or sign in to the console.")
    # The token names one request, so an approver without a tenant gains access to no other.
    approver = Principal(id, roles, tenant) if tenant else Principal(id, roles)
    return ApprovalLink(request_id, approver, version, expires_at)


async def _create_serializer(executor: CommandExecutor) -> URLSafeSerializer:
    secret = await shared_settings.get_or_create_secret(executor, shared_settings.LINK_SECRET)
    return URLSafeSerializer(secret, salt="approval", signer_kwargs={"digest_method": hashlib.sha256})
