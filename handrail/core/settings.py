"""Declares every HANDRAIL_* environment variable. It avoids pydantic_settings, which would slow `handrail --help`."""

import os
from contextlib import suppress
from functools import cached_property

from handrail.core.errors import DefinitionError


def _declare_text[T](variable: str, default: T) -> cached_property[str | T]:
    return cached_property(lambda _: os.environ.get(variable) or default)


def _declare_flag(variable: str) -> cached_property[bool]:
    return cached_property(lambda _: os.environ.get(variable, "").lower() in ("1", "true"))


def _declare_integer(variable: str, default: int) -> cached_property[int]:
    def read_integer(_: object) -> int:
        text = os.environ.get(variable)
        with suppress(ValueError):
            if (value := int(text or default)) > 0:
                return value
        raise DefinitionError(f"{variable} must be a positive integer, got {text!r}.")

    return cached_property(read_integer)


class Settings:
    """An instance reads each variable on first access. An empty variable counts as unset.

    Create the instance where it is used, because CLI options set variables after import.
    """

    app = _declare_text("HANDRAIL_APP", None)
    database_url = _declare_text("HANDRAIL_DATABASE_URL", "sqlite:///handrail.db")
    broker_url = _declare_text("HANDRAIL_BROKER_URL", None)
    public_url = _declare_text("HANDRAIL_PUBLIC_URL", None)
    log_format = _declare_text("HANDRAIL_LOG_FORMAT", "text")
    log_exceptions = _declare_flag("HANDRAIL_LOG_EXCEPTIONS")
    trace_payloads = _declare_flag("HANDRAIL_TRACE_PAYLOADS")
    flower_url = _declare_text("HANDRAIL_FLOWER_URL", None)
    flower_password = _declare_text("HANDRAIL_FLOWER_PASSWORD", None)
    max_body_bytes = _declare_integer("HANDRAIL_MAX_BODY_BYTES", 2 * 2**20)
    max_upload_bytes = _declare_integer("HANDRAIL_MAX_UPLOAD_BYTES", 256 * 2**20)
    max_streams = _declare_integer("HANDRAIL_MAX_STREAMS", 1000)
