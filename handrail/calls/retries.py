"""Classifies the error of a failed attempt, and schedules the next attempt."""

import random
import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

from handrail.core.error_codec import encode_failure
from handrail.core.errors import ToolError, Unavailable
from handrail.core.text import format_timestamp
from handrail.engine.steps import ActiveStep, Wait

FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.5, 60.0
MAX_RETRY_AFTER_SECONDS = 86400.0
MAX_RETRY_AFTER_ATTEMPTS = 50  # Up to this attempt, a failure with Retry-After does not count against `retries`.
# HTTP clients and SDKs share no base classes, so their errors are recognized by class name.
_TRANSIENT_NAME = re.compile("Timeout|Connect|NetworkError|ProtocolError|URLError|gaierror|Transient")


def is_transient(error: BaseException) -> bool:
    """Return whether `error` indicates a fault of the remote service, and not of this call."""
    if isinstance(error, ToolError) and not isinstance(error, Unavailable):
        return False
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status := status or getattr(error, "status", None), int):
        return status >= 500 or status == 408
    return isinstance(error, Unavailable) or any(_TRANSIENT_NAME.search(cls.__name__) for cls in type(error).__mro__)


def count_failure(step: ActiveStep, error: BaseException, *, is_outage: bool = False, is_billed: bool = False) -> None:
    """A failure during an outage does not count against `retries`, unless the attempt was billed."""
    has_retry_after = get_retry_after(error) is not None and step.row.attempts < MAX_RETRY_AFTER_ATTEMPTS
    step.row.failures += is_billed or not (is_outage or has_retry_after)
    step.row.error = encode_failure(error)


def schedule_retry(step: ActiveStep, error: BaseException | None = None) -> Wait:
    row, exponent = step.row, min(max(step.row.failures - 1, 0), 20)
    delay = min(FIRST_DELAY_SECONDS * 2**exponent, MAX_DELAY_SECONDS) * random.uniform(0.5, 1)
    retry_at = step.now() + ((error and get_retry_after(error)) or delay)
    return Wait(retry_at, f"Attempt {row.attempts} of {row.name} failed; the next is at {format_timestamp(retry_at)}")


def get_retry_after(error: BaseException) -> float | None:
    """Read the delay from Unavailable, a model's error, or an HTTP client's error that has a 429 response."""
    seconds, response = getattr(error, "retry_after", None), getattr(error, "response", None)
    if seconds is None and getattr(response, "status_code", None) == 429:
        seconds = parse_retry_after(getattr(response, "headers", {}).get("retry-after"))
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if isinstance(seconds, int | float) and seconds >= 0 else None


def parse_retry_after(header: str | None) -> float | None:
    """Return the delay in seconds. `header` is a number of seconds or an HTTP date."""
    text = header or ""
    try:
        if text.replace(".", "", 1).isdecimal():
            delay = float(text)
        else:
            date = parsedate_to_datetime(text)
            delay = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except ValueError, OverflowError:
        return None
    return min(max(delay, 0.0), MAX_RETRY_AFTER_SECONDS)
