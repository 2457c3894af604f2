"""API keys, and the console's login links and sessions. A secret is shown once and stored as its digest."""

import hashlib
import json
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from handrail.client import shared_settings
from handrail.client.records import to_datetime
from handrail.core.batcher import Batcher
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput, LinkExpired, NotAuthenticated, NotFound
from handrail.core.event_loop import make_sync
from handrail.core.principal import ALL_TENANTS, Principal, TenantScope, normalize_names, to_tenant_filter
from handrail.core.text import check_name
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import keys
from handrail.store.keys import LOGIN, SESSION, KeyRow

SUBMIT, READ, APPROVE, ADMIN, DELEGATE = SCOPES = "submit", "read", "approve", "admin", "delegate"
SESSION_SECONDS = 7 * 86400
_UNKNOWN_KEY_MESSAGE = "This key is unknown, or has been revoked."
_LINK_USED_MESSAGE = "This sign-in link has been used, or has expired. Ask for a new one."


@dataclass(frozen=True)
class Key:
    """An API key. Its name is the principal id of every caller that uses it."""

    name: str
    scopes: tuple[str, ...]
    roles: tuple[str, ...]
    tenant: str | None
    created_at: datetime
    revoked_at: datetime | None
    all_tenants: bool  # If false, the key is limited to `tenant`, also when that is None.

    @classmethod
    def from_row(cls, row: KeyRow) -> Key:
        scopes, roles = tuple(json.loads(row.scopes)), tuple(json.loads(row.roles))
        revoked_at = to_datetime(row.revoked_at) if row.revoked_at else None
        return cls(
            row.name, scopes, roles, row.tenant or None, to_datetime(row.created_at), revoked_at, row.tenant is None
        )

    @property
    def tenant_scope(self) -> TenantScope:
        """The value of a `tenant` argument that selects all that this key may see."""
        return ALL_TENANTS if self.all_tenants else self.tenant


class Keys:
    """The API keys, available as `app.keys`."""

    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        # Concurrent look-ups share a query. A cache would keep a revoked key valid.
        self._lookups: Batcher[str, Key] = Batcher(self._find_keys)

    async def acreate(
        self, name: str, scopes: Collection[str], *, roles: Collection[str] = (), tenant: TenantScope = ALL_TENANTS
    ) -> str:
        """Create a key, and return its secret, which cannot be read again.

        Args:
            scopes: One or more of "submit", "read", "approve", "admin" and "delegate".
            tenant: The only tenant that the key may access. None restricts it to records without a tenant.
        """
        principal, scopes = Principal(check_name("A key's name", name), roles), normalize_names("A scope", scopes)
        if not scopes or not set(scopes) <= set(SCOPES):
            raise InvalidInput(f"scopes must be one or more of {', '.join(SCOPES)}, got {list(scopes)}.")
        secret = f"hr_{secrets.token_urlsafe(32)}"
        if tenant == "":
            raise InvalidInput('tenant must be a name, None for no tenant, or ALL_TENANTS, got "".')
        tenant_filter, now = to_tenant_filter(tenant), self._executor.clock.now()
        row = KeyRow(_hash_secret(secret), name, tenant_filter, json.dumps(scopes), json.dumps(principal.roles), now)
        if not await self._executor.database.write(lambda db: keys.insert_key_if_name_is_free(db, row)):
            raise InvalidInput(f"There is already a key {name}. To replace it, first run: handrail keys revoke {name}")
        return secret

    async def aall(self) -> list[Key]:
        """Return all keys, including revoked ones."""
        return [Key.from_row(row) for row in await self._executor.read(keys.list_keys)]

    async def arevoke(self, name: str) -> None:
        """Revoke a key, together with its console sessions and login links."""
        check_name("A key's name", name)
        if not await self._executor.database.write(lambda db: keys.revoke_key(db, name, self._executor.clock.now())):
            raise _build_unknown_key_error(name)

    async def arevoke_links(self) -> None:
        """Invalidate every approval link that has been issued."""
        await shared_settings.generate_secret(self._executor, shared_settings.LINK_SECRET)

    async def alogin_url(self, name: str, *, expires: Duration = "1d") -> str:
        """Return a single-use link that signs a browser in to the console as the key `name`."""
        if (row := await self._executor.read(keys.find_key_by_name, check_name("A key's name", name))) is None:
            raise _build_unknown_key_error(name)
        token = await self._create_ticket(LOGIN, row.digest, expires)
        return await shared_settings.build_url(self._executor, f"/login/{token}")

    async def authenticate_secret(self, secret: str) -> Key:
        return await self._lookups.submit_item(_hash_secret(secret), 0)

    async def open_session(self, secret: str) -> str:
        await self.authenticate_secret(secret)
        return await self._create_ticket(SESSION, _hash_secret(secret), SESSION_SECONDS)

    async def get_login_key(self, token: str) -> Key:
        """Return the key of a login link without consuming the link."""
        if row := await self._executor.read(
            keys.find_key_by_ticket, _hash_secret(token), LOGIN, self._executor.clock.now()
        ):
            return Key.from_row(row)
        raise LinkExpired(_LINK_USED_MESSAGE)

    async def redeem_login(self, token: str) -> str:
        session, now = secrets.token_urlsafe(32), self._executor.clock.now()
        digests = _hash_secret(token), _hash_secret(session)
        if not await self._executor.database.write(
            lambda db: keys.redeem_login_ticket(db, *digests, now, now + SESSION_SECONDS)
        ):
            raise LinkExpired(_LINK_USED_MESSAGE)
        return session

    async def get_session_key(self, session: str) -> Key:
        if row := await self._executor.read(
            keys.find_key_by_ticket, _hash_secret(session), SESSION, self._executor.clock.now()
        ):
            return Key.from_row(row)
        raise NotAuthenticated("Sign in first.")

    async def close_session(self, session: str) -> None:
        await self._executor.database.write(lambda db: keys.delete_ticket(db, _hash_secret(session)))

    async def _create_ticket(self, kind: str, key_digest: str, lifetime: Duration) -> str:
        secret, expires_at = secrets.token_urlsafe(32), self._executor.clock.now() + parse_duration(lifetime, "expires")
        digest = _hash_secret(secret)
        await self._executor.database.write(lambda db: keys.insert_ticket(db, digest, kind, key_digest, expires_at))
        return secret

    async def _find_keys(self, digests: list[str]) -> Sequence[Key | Exception]:
        rows = await self._executor.read(keys.get_active_keys, list(set(digests)))
        keys_by_digest = {row.digest: Key.from_row(row) for row in rows}
        return [keys_by_digest.get(digest) or NotAuthenticated(_UNKNOWN_KEY_MESSAGE) for digest in digests]

    create = make_sync(acreate)
    all = make_sync(aall)
    revoke = make_sync(arevoke)
    revoke_links = make_sync(arevoke_links)
    login_url = make_sync(alogin_url)


def _hash_secret(secret: str) -> str:
    """The secrets are 256 random bits, so a slow hash function would add no security."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _build_unknown_key_error(name: str) -> NotFound:
    return NotFound(f"There is no key {name}. To list them, run: handrail keys list")
