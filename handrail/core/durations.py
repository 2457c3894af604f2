"""Parses durations: seconds, a timedelta, or text such as "15m" or "1h30m"."""

import re
from datetime import timedelta

from handrail.core.errors import InvalidInput
from handrail.core.text import format_value

Duration = float | timedelta | str

MAX_SECONDS = 100 * 365 * 86400
_SECONDS_PER_UNIT = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")


def parse_duration(duration: Duration, label: str = "A duration") -> float:
    value = _convert_to_seconds(duration)
    if value is None or not 0 <= value <= MAX_SECONDS:
        expected = 'seconds, a timedelta or text such as "30s", "15m" or "2d", from zero to 100 years'
        raise InvalidInput(f"{label} must be {expected}; got {format_value(duration)}.")
    return float(value)


def _convert_to_seconds(duration: object) -> float | None:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return duration
    if not isinstance(duration, str) or len(duration) > 100:
        return None
    text = duration.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        return None
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts)
