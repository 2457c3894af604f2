"""Classifies a remote system's failure: either the call was not executed, or its outcome is unknown."""

from collections.abc import Iterable
from http import HTTPStatus

from handrail.calls.retries import parse_retry_after
from handrail.core.errors import StepFailed, ToolError, Unavailable
from handrail.core.text import to_single_line

# Shorter values, such as "true" or "v2", are not credentials, and hiding them would garble messages.
_MIN_SECRET_CHARS = 6
# Timeout middleware sends 408 while the handler runs. Proxies and gRPC gateways send unregistered codes, such as 460
# and 499, for a request that they had already forwarded.
_NOT_EXECUTED = frozenset(status for status in HTTPStatus if status.is_client_error) - {HTTPStatus.REQUEST_TIMEOUT}


class RemoteFailure(StepFailed):
    """The remote system may have executed the call: a read is retried, and a write is in doubt."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


def classify_status(message: str, status: int, retry_after: str | None, *, writes: bool = True) -> Exception:
    """Return the error for `status`. A write gets ToolError or Unavailable only if it was certainly not executed."""
    if status == HTTPStatus.TOO_MANY_REQUESTS or (status == HTTPStatus.REQUEST_TIMEOUT and not writes):
        return Unavailable(message, retry_after=parse_retry_after(retry_after))
    is_rejected = status in _NOT_EXECUTED if writes else 400 <= status < 500
    return ToolError(message) if is_rejected else RemoteFailure(message, status)


def redact_message(text: str, secrets: Iterable[str]) -> str:
    """Remove `secrets` from a remote message and truncate it. Servers often echo a token that they reject."""
    parts = {part for secret in secrets for part in (secret, *secret.split()[1:]) if len(part) >= _MIN_SECRET_CHARS}
    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(part, "[hidden]")
    return to_single_line(text, 1000)
