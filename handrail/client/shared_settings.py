"""Settings that all processes share through the database: the server's URL, and secrets generated at first use."""

import base64
import secrets
from urllib.parse import urlsplit

from handrail.core.errors import DefinitionError
from handrail.core.settings import Settings
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import settings as stored_settings
from handrail.store.sql.statements import Connection

DEFAULT_PORT = 8000
LINK_SECRET = "link_secret"
WEBHOOK_SECRET_PREFIX = "webhook_secret:"


async def get_or_create_secret(executor: CommandExecutor, name: str) -> str:
    return await executor.read(stored_settings.get_setting, name) or await generate_secret(
        executor, name, replace=False
    )


async def generate_secret(executor: CommandExecutor, name: str, *, replace: bool = True) -> str:
    value = base64.b64encode(secrets.token_bytes(32)).decode()
    return await executor.database.write(lambda db: stored_settings.save_setting(db, name, value, replace=replace))


async def build_url(executor: CommandExecutor, path: str) -> str:
    return (get_public_url() or await executor.read(_read_stored_url) or f"http://127.0.0.1:{DEFAULT_PORT}") + path


async def store_server_url(executor: CommandExecutor, listening_at: str) -> bool:
    """Store the base URL for the links that other processes build. Return whether this is the first server to do so."""
    configured_url = get_public_url()

    def store_urls(db: Connection) -> bool:
        is_first = not stored_settings.lock_setting(db, "local_url", "")
        stored_settings.save_setting(db, "local_url", listening_at, replace=True)
        # The public URL has its own key, so that a development server does not redirect every link.
        if configured_url:
            stored_settings.save_setting(db, "public_url", configured_url, replace=True)
        return is_first

    return await executor.database.write(store_urls)


def get_public_url() -> str | None:
    url = Settings().public_url
    return url and validate_url("HANDRAIL_PUBLIC_URL", url).rstrip("/")


def validate_url(label: str, url: str) -> str:
    """Return `url` if it is valid. The error omits the value, because a URL can contain a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError, AttributeError, TypeError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise DefinitionError(f"{label} must be an http:// or https:// address, with no user name in it.")
    return url


def _read_stored_url(db: Connection) -> str | None:
    return stored_settings.get_setting(db, "public_url") or stored_settings.get_setting(db, "local_url")
